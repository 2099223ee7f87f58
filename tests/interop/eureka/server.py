"""One HTTP port, served by Paddock or by Spring Cloud's Eureka server."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from eureka.api import Api
from harness import peers
from harness.logs import tail_of
from harness.server import HOST, PADDOCK, free_port
from harness.waiting import PATIENCE_SECONDS, wait_until

JAVA_OPTS = [*peers.LIGHT_JVM, "-Xmx256m"]

# As in scripts/eureka.sh. Given Spring's file, Paddock takes Spring's defaults too.
DEFAULT_SETTINGS = {
    "spring.application.name": "eureka",
    "eureka.client.register-with-eureka": "false",
}
# Without its two caches the real server shows a write in the next read, as Paddock does.
UNCACHED = {
    "eureka.server.use-read-only-response-cache": "false",
    "eureka.server.response-cache-auto-expiration-in-seconds": "0",
}


class EurekaServer(Api):
    """`settings` are Spring properties, which both servers read. Every start uses the same port."""

    def __init__(
        self, directory: Path, *, real: bool, settings: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(free_port())
        self.real = real
        self.name = "Eureka" if real else "Paddock"
        self.url = f"http://{HOST}:{self.port}/eureka/"
        self.settings = {**DEFAULT_SETTINGS, **(settings or {})}
        self.data_directory = directory / "data"
        self._config = directory / "application.properties"
        self._log = directory / "server.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        print(self.log_tail())
        self.stop()

    def start(self) -> None:
        """Returns once the server is serving."""
        assert self._process is None, "already running"
        command = self._real_command() if self.real else self._paddock_command()
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_serving, f"{self.name} serves")
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Checks that Paddock ends cleanly on SIGTERM. The real server has nothing to save."""
        try:
            if self._process is not None and not self.real:
                self._process.terminate()
                if status := self._process.wait(PATIENCE_SECONDS):
                    raise self._failure(status)
        finally:
            self.kill()

    def kill(self) -> None:
        """Sends SIGKILL."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def log_tail(self, lines: int = 20) -> str:
        return tail_of(self._log, lines)

    def _real_command(self) -> list[str]:
        # Installing may take longer than a start is allowed to.
        peers.install("eureka")
        script = str(peers.ROOT / "scripts/eureka.sh")
        arguments = [f"--{key}={value}" for key, value in (UNCACHED | self.settings).items()]
        return ["env", f"JAVA_OPTS={' '.join(JAVA_OPTS)}", script, str(self.port), *arguments]

    def _paddock_command(self) -> list[str]:
        self._config.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        address = ["--http-bind", HOST, "--http-port", str(self.port)]
        files = ["--data-dir", str(self.data_directory), "--eureka-config", str(self._config)]
        return [PADDOCK, "serve", "--no-zookeeper", *address, *files]

    def _is_serving(self) -> bool:
        assert self._process is not None
        if (status := self._process.poll()) is not None:
            raise self._failure(status)
        try:
            return self.get("apps").status == 200
        except ConnectionError:
            return False

    def _failure(self, status: int) -> RuntimeError:
        return RuntimeError(f"{self.name} exited with {status}\n{self.log_tail()}")
