"""A program that runs beside a test, with whatever it starts."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.logs import tail_of


class Background:
    def __init__(self, command: Sequence[str | Path], log: Path, **options: Any) -> None:
        self._log = log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                **options,
            )

    def check(self) -> None:
        status = self._process.poll()
        assert status is None, f"exited with {status}\n{self.log_tail()}"

    def kill(self) -> None:
        """Sends SIGKILL, so that its session is left to expire."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def log_tail(self, lines: int = 30) -> str:
        return tail_of(self._log, lines)
