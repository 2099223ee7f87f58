"""Builds and runs the programs in clients/eureka, one for each real client.

A member takes a service URL and a port. It registers as `member-1` of MEMBER at that port, with
the metadata `colour=green`, and renews and fetches every second. Whenever they change, it prints
"sees" and the ports of the instances of STOCK that are up. On SIGTERM it deregisters.

Each is told its own address and data centre, so that none asks DNS or a cloud's metadata service.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from eureka.server import JAVA_OPTS
from harness import peers
from harness.server import free_port
from harness.waiting import PATIENCE_SECONDS, wait_until

SOURCES = peers.CLIENTS / "eureka"


def build_spring(output: Path) -> list[str]:
    classpath = f"{peers.install('eureka-spring')}/lib/*:{output}:{SOURCES}"
    source = SOURCES / "Member.java"
    subprocess.run(["javac", "-proc:none", "-cp", classpath, "-d", output, source], check=True)
    without_dns = "-Djdk.net.hosts.file=/etc/hosts"
    return ["java", *JAVA_OPTS, without_dns, "-cp", classpath, "member.Member"]


def build_python(_output: Path) -> list[str]:
    return [str(peers.install("eureka-python") / "bin/python"), str(SOURCES / "member.py")]


def build_node(_output: Path) -> list[str]:
    modules = peers.install("eureka-node") / "node_modules"
    return ["env", f"NODE_PATH={modules}", "node", str(SOURCES / "member.js")]


class Member:
    def __init__(self, command: Sequence[str], service_url: str, directory: Path) -> None:
        self.port = free_port()
        self._log = directory / "member.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, service_url, str(self.port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"no_proxy": "*", "NO_PROXY": "*"},
            )

    def reports(self) -> list[list[int]]:
        """Each set of ports that it has seen, oldest first."""
        assert self._process.poll() is None, f"the member exited:\n{self.output()}"
        lines = re.findall(r"^sees(.*)\n", self.output(), re.MULTILINE)
        return [[int(port) for port in line.split()] for line in lines]

    def wait_to_see(self, *ports: int) -> None:
        wait_until(lambda: self.reports()[-1:] == [list(ports)], f"the member sees {list(ports)}")

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def output(self) -> str:
        return self._log.read_text(errors="replace")
