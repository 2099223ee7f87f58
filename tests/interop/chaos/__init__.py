"""Puts a running ensemble through faults while clients use it.

`link` is a TCP proxy that can fail, `network` puts one between each two members, `faults` lists
what is done to the ensemble, and `clients` runs the programs that use it and keep the evidence.
"""
