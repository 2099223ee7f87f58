"""What a kazoo client keeps when its server goes down and comes back."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from queue import Queue
from threading import Event

import pytest
from kazoo.client import KazooState
from kazoo.exceptions import ConnectionLoss

from harness.server import HOST, Server
from harness.waiting import PATIENCE_SECONDS, wait_until
from wire import jute
from wire.codes import Mode
from wire.connection import Connection, Credentials
from wire.requests import create


@pytest.fixture
def server(product, start_server):
    return start_server(product)


def restart(server, client, end=Server.kill):
    """Returns once the client has resumed its session."""
    states = Queue()
    client.add_listener(states.put)
    end(server)
    assert states.get(timeout=PATIENCE_SECONDS) == KazooState.SUSPENDED
    server.start()
    assert states.get(timeout=PATIENCE_SECONDS) == KazooState.CONNECTED


@pytest.mark.parametrize("end", [Server.kill, Server.stop])
def test_a_session_and_its_ephemerals_survive(server, connect, end):
    client = connect(server)
    session = client.client_id
    client.create("/member", b"here", ephemeral=True)
    before = client.get("/member")

    restart(server, client, end)
    assert client.client_id == session
    assert client.get("/member") == before

    client.stop()
    assert connect(server).exists("/member") is None


def test_watches_carry_on_across_a_reconnect(server, connect):
    client = connect(server)
    client.create("/config", b"before")
    values, listings = [], []
    client.DataWatch("/config", lambda data, stat: values.append(data))
    client.ChildrenWatch("/config", listings.append)

    restart(server, client)
    writer = connect(server)
    # The first round may be seen by the read that restores a watch; the second needs an event.
    for name in ["a", "b"]:
        writer.set("/config", name.encode())
        writer.create(f"/config/{name}")
        wait_until(lambda name=name: values[-1] == name.encode(), "the data watch fires")
        wait_until(lambda name=name: name in listings[-1], "the child watch fires")
    assert values == [b"before", b"a", b"b"]


def test_kills_under_load_lose_no_acknowledged_write(server, connect):
    client = connect(server)
    acknowledged = []
    done = Event()

    def write():
        numbers = count()
        while not done.is_set():
            batch = [client.create_async(f"/n{next(numbers)}") for _ in range(32)]
            for result in batch:
                with suppress(ConnectionLoss):
                    acknowledged.append(result.get(timeout=PATIENCE_SECONDS))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for _ in range(3):
                goal = len(acknowledged) + 300
                wait_until(lambda goal=goal: len(acknowledged) > goal, "writes are flowing")
                restart(server, client)
        finally:
            done.set()
        writer.result()
    assert set(acknowledged) <= {f"/{name}" for name in client.get_children("/")}


def test_a_session_that_nobody_resumes_expires(server, connect):
    # A real client would either resume its session or close it.
    with closing(Connection(HOST, server.port, PATIENCE_SECONDS)) as vanishing:
        vanishing.shake_hands(Credentials(), timeout_ms=5000, last_zxid=0, read_only_byte=b"")
        vanishing.send([create("/member", mode=Mode.EPHEMERAL).frame(xid=1)])
        assert vanishing.receive().endswith(jute.string("/member"))
        server.kill()

    server.start()
    observer = connect(server)
    wait_until(lambda: observer.exists("/member") is None, "the session expires")
    # The root starts at -1, so this is one creation and one deletion.
    assert observer.exists("/").cversion == 1
