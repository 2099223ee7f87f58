"""The C, Go and Node clients, each playing a member of a group.

A member creates an ephemeral node that holds "hello", watches it, and prints its session id.
When the watch fires it prints the node's new data and version, and closes its session.
"""

import select
import subprocess

import pytest

from harness import peers
from harness.waiting import PATIENCE_SECONDS, wait_until

BUILDERS = {"c": peers.build_c, "go": peers.build_go, "node": peers.build_node}


@pytest.fixture(params=BUILDERS)
def member(request, server, path, tmp_path):
    command = [*BUILDERS[request.param](tmp_path), server.address, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


def next_line(process):
    readable, _, _ = select.select([process.stdout], [], [], PATIENCE_SECONDS)
    assert readable, "the member printed nothing"
    return process.stdout.readline().strip()


def test_a_session_with_an_ephemeral_and_a_watch(member, server, connect, path):
    session_id = int(next_line(member).removeprefix("session "), 16)
    observer = connect(server)
    data, stat = observer.get(path)
    assert (data, stat.ephemeralOwner) == (b"hello", session_id)

    observer.set(path, b"goodbye")
    assert next_line(member) == "changed to goodbye at version 1"
    assert member.wait(PATIENCE_SECONDS) == 0
    wait_until(lambda: observer.exists(path) is None, "the close removes the ephemeral")
