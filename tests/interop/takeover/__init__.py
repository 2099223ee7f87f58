"""Fills data directories, so that one server can take them over from another.

`session` talks to a server, `tree` reads all that it holds, `history` and `load` write to it,
`files` looks at its directory, and `ensemble` runs three. `fixtures` saves small directories for
`make test`.
"""
