"""One HTTP port, served by Paddock or by Spring Cloud's Eureka server."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from eureka.api import Api
from harness import peers
from harness.process import PADDOCK, Process
from harness.server import HOST, free_port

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
        self._process = Process(directory / "server.log")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        print(self._process.log_tail())
        self.stop()

    def start(self) -> None:
        """Returns once the server is serving."""
        self._process.launch(self._real_command() if self.real else self._paddock_command())
        self._process.wait_until(self._is_serving, f"{self.name} serves")

    def stop(self) -> None:
        """Checks that Paddock ends cleanly on SIGTERM. The real server has nothing to save."""
        if self.real:
            self.kill()
        elif status := self._process.terminate():
            raise self._process.failure(status)

    def kill(self) -> None:
        self._process.kill()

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
        try:
            return self.get("apps").status == 200
        except ConnectionError:
            return False
