"""The logs of the programs that the tests run."""

from pathlib import Path


def tail_of(log: Path, lines: int) -> str:
    """Empty but for its heading if the program was never started."""
    tail = log.read_text(errors="replace").splitlines()[-lines:] if log.exists() else []
    return "\n".join([f"--- the end of {log}", *tail])
