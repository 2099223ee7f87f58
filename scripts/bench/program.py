"""A process that the benchmark starts, watches and kills."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil

MIB = 1 << 20
PATIENCE_SECONDS = 180


class BenchError(Exception):
    pass


class Program:
    def __init__(self, command: list[str], directory: Path) -> None:
        self.command = command
        self.directory = directory
        self._log = directory / "output.log"
        self.start()

    def start(self) -> None:
        with self._log.open("a") as log:
            self._child = subprocess.Popen(self.command, stdout=log, stderr=log)
        self.process = psutil.Process(self._child.pid)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def wait_until(self, is_ready: Callable[[], object], interval_seconds: float = 0.1) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_ready():
            if self._child.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{self.command[0]} is not serving:\n{self.log()}")
            time.sleep(interval_seconds)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def resident_mib(self) -> float:
        return self.process.memory_info().rss / MIB

    def cpu_percent(self, seconds: float) -> float:
        """Of one core, over the next so many seconds."""
        return self.process.cpu_percent(seconds)

    def snapshots(self) -> set[Path]:
        return set(self.directory.glob("version-2/snapshot.*"))

    def logs(self) -> set[Path]:
        return set(self.directory.glob("version-2/log.*"))
