"""Types the commands of docs/getting-started.md into real terminals, and checks what they print.

Each `console` block of the page names its terminal on its first line. Only the ports differ from
what a reader types, so that the test can run beside others.
"""

import os
import pty
import re
import select
import subprocess
import termios
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from harness.peers import ROOT
from harness.process import PADDOCK, isolated_environment
from harness.server import HOST, free_port
from harness.waiting import PATIENCE_SECONDS, wait_until

PAGE = ROOT / "docs/getting-started.md"
PROMPT = r"(?:\$|paddock>) "
CTRL_C = "^C"
# What is typed: a line after a prompt, with its continuation lines, or Ctrl-C.
TYPED = re.compile(rf"^(?:{PROMPT}|(?=\^C$))((?:.*\\\n)*.*)\n", re.MULTILINE)
# Lines that depend on timing, which the page leaves out: bash's reports on background jobs, and the
# shell's note that it is still trying to connect.
NOTICE = re.compile(r"^(\[\d+\]|paddock: connect .*; trying for ).*\n", re.MULTILINE)


@dataclass
class Step:
    terminal: str
    typed: str
    shown: str


class Terminal:
    """An interactive bash. Closing it hangs up on whatever still runs there."""

    def __init__(self, directory: Path):
        self.screen, device = pty.openpty()
        modes = termios.tcgetattr(device)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(device, termios.TCSANOW, modes)
        environment = isolated_environment() | {"HOME": str(directory), "TERM": "dumb"}
        environment |= {"PS1": "$ ", "PS2": "", "PATH": f"{directory}:{environment['PATH']}"}
        self.bash = subprocess.Popen(
            ["bash", "--norc", "--noediting", "-i"],
            stdin=device,
            stdout=device,
            stderr=device,
            cwd=directory,
            env=environment,
            start_new_session=True,
        )
        os.close(device)
        self.expect(PROMPT)

    def type(self, text: str):
        os.write(self.screen, b"\x03" if text == CTRL_C else f"{text}\n".encode())

    def expect(self, pattern: str):
        """Waits until all that has been printed since the last call matches."""
        printed = ""

        def matches():
            nonlocal printed
            while select.select([self.screen], [], [], 0)[0]:
                printed += os.read(self.screen, 4096).decode().replace("\r", "")
            return re.fullmatch(pattern, NOTICE.sub("", printed))

        try:
            wait_until(matches, f"the terminal shows {pattern!r}")
        finally:
            print(printed, end="")

    def close(self):
        os.close(self.screen)
        self.bash.wait(PATIENCE_SECONDS)


def with_free_ports(page: str) -> str:
    """Spells out the default ports, and then replaces each port by a free one."""
    ports = defaultdict(free_port)
    page = page.replace(
        "$ paddock serve\n", f"$ paddock serve --port {ports['2181']} --http-port {ports['8761']}\n"
    )
    page = re.sub(r"\$ paddock shell(?! --server)", rf"\g<0> --server {HOST}:2181", page)
    # On a busy machine, the members may need longer to start than the shell waits by default.
    page = page.replace("$ paddock shell", f"$ paddock shell --connect-timeout {PATIENCE_SECONDS}s")
    return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[port[0]]), page)


def read_steps(page: str) -> list[Step]:
    steps = []
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        heading, *parts = TYPED.split(block)
        assert re.fullmatch(r"# terminal \d\n", heading), block
        steps += [Step(heading, *pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return steps


def to_pattern(shown: str) -> str:
    """A `...` stands for any text within a line or, on a line of its own, for any lines."""
    return "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    )


def test_the_commands_print_what_the_page_shows(tmp_path):
    (tmp_path / "paddock").symlink_to(PADDOCK)
    steps = read_steps(with_free_ports(PAGE.read_text()))
    assert steps

    with ExitStack() as cleanup:
        terminals = defaultdict(lambda: cleanup.enter_context(closing(Terminal(tmp_path))))
        for index, step in enumerate(steps):
            terminal = terminals[step.terminal]
            later = [it.typed for it in steps[index + 1 :] if it.terminal == step.terminal]
            # A command that runs until it is interrupted prints no prompt, and may go on logging.
            ending = "(?s:.*)" if later[:1] == [CTRL_C] else PROMPT
            print(step.typed)
            terminal.type(step.typed)
            terminal.expect(to_pattern(step.shown) + ending)
