"""Writes that go on while a server takes snapshots, or is killed."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from random import Random

from harness.server import Server
from harness.waiting import wait_until
from takeover.files import is_fuzzy, listed
from takeover.session import Session
from wire.codes import Mode
from wire.requests import OPEN_ACL, Acl, Request, create, delete, multi, set_acl, set_data

BATCH = 100


def plant(server: Server, nodes: int) -> list[str]:
    """Creates about that many nodes, and returns the parents among them."""
    parents = [f"/churn/{n}" for n in range(nodes // 10)]
    children = [f"{parent}/{n}" for parent in parents for n in range(9)]
    with Session(server) as session:
        session.run(*map(create, ["/churn", *parents, *children]))
        session.end()
    return parents


def churn(server: Server, parents: list[str], until: Callable[[], object]) -> None:
    """Deletes, re-creates and changes nodes all over a planted tree."""
    random = Random(0)

    def change() -> Request:
        parent = random.choice(parents)
        child = f"{parent}/{random.randrange(10)}"
        # An ACL that is new during a snapshot is missing from that snapshot's table.
        acl = [*OPEN_ACL, Acl(1, "digest", f"{random.randrange(10**6)}:x")]
        family = [f"{parent}/family", f"{parent}/family/child"]
        return random.choice(
            [
                create(child, random.randbytes(4), acl=acl),
                create(child, None, Mode.EPHEMERAL),
                delete(child),
                set_data(child, random.randbytes(4)),
                set_acl(child, acl),
                multi(delete(child), create(child)),
                multi(*map(create, family)),
                multi(*map(delete, reversed(family))),
            ]
        )

    def load() -> object:
        with Session(server) as session:
            session.call(*(change() for _ in range(max(BATCH, 2 * len(parents)))))
            session.end()
        return until()

    wait_until(load, "the load has had its effect")


def kill_under_load(server: Server, batches: int = 5) -> set[str]:
    """Kills the server with writes in flight, and returns the paths that it acknowledged."""
    numbers = count()
    acknowledged = set()
    with Session(server) as session:

        def send() -> None:
            session.send([create(f"/load-{next(numbers)}") for _ in range(BATCH)])

        send()
        for _ in range(batches):
            send()
            acknowledged |= {session.receive().body.string() or "" for _ in range(BATCH)}
        send()
        server.kill()
    return acknowledged


def churn_until_fuzzy(server: Server, nodes: int, snapshots: int) -> list[Path]:
    """Returns that many snapshots that the churn has made fuzzy, newest first."""
    fuzzy: list[Path] = []
    parents = plant(server, nodes)
    seen = set(listed("snapshot", server.data_directory))

    def has_enough() -> bool:
        # The newest may still be being written.
        for snapshot in listed("snapshot", server.data_directory)[:-1]:
            if snapshot not in seen and is_fuzzy(snapshot):
                fuzzy.insert(0, snapshot)
            seen.add(snapshot)
        return len(fuzzy) >= snapshots

    churn(server, parents, until=has_enough)
    return fuzzy[:snapshots]
