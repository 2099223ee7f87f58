"""Writes the fixtures that are in ZooKeeper's formats. Run it through scripts/fixtures.sh."""

import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.peers import ROOT
from harness.server import Product, Server
from takeover.ensemble import run_ensemble
from takeover.files import listed, remove_snapshots_after, zxid_of
from takeover.history import Member, send_undecodable_request, write_every_transaction
from takeover.load import churn_until_fuzzy
from takeover.session import PROPERTIES
from takeover.tree import Node, Tree, read_tree

FIXTURES = ROOT / "tests/fixtures"
PADDING_BYTES = 64

Outcome = tuple[Tree, Member]


def two_lives(
    scratch: Path,
    product: Product = Product.ZOOKEEPER,
    release: str | None = None,
    properties: Mapping[str, str] | None = None,
) -> Outcome:
    server = Server(product, scratch, None, {**PROPERTIES, **(properties or {})}, release)
    return _live_twice(server)


def separate_logs(scratch: Path) -> Outcome:
    settings = {"dataLogDir": str(scratch / "logs")}
    properties = PROPERTIES | {"zookeeper.closeSessionTxn.enabled": "false"}
    return _live_twice(Server(Product.ZOOKEEPER, scratch, settings, properties))


def fuzzy(scratch: Path) -> Outcome:
    server = Server(Product.ZOOKEEPER, scratch, {"snapCount": "100", "forceSync": "no"}, PROPERTIES)
    with ExitStack() as cleanup:
        server.start()
        cleanup.callback(server.kill)
        member = write_every_transaction(server, "/first")
        (snapshot,) = churn_until_fuzzy(server, nodes=100, snapshots=1)
        tree = read_tree(server)

    remove_snapshots_after(snapshot)
    logs = listed("log", server.data_directory)
    covered = [log for log in logs if zxid_of(log) <= zxid_of(snapshot)]
    for file in listed("snapshot", server.data_directory)[:-1] + covered[:-1]:
        file.unlink()
    return tree, member


def follower(scratch: Path) -> Outcome:
    remains = run_ensemble(scratch)
    server, tree = remains.follower
    server.data_directory.rename(scratch / "data")
    return tree, remains.members[0]


RECIPES: dict[str, Callable[[Path], Outcome]] = {
    "zookeeper-3.4": partial(two_lives, release="3.4.14"),
    "zookeeper-3.9": two_lives,
    "gzip": partial(two_lives, properties={"zookeeper.snapshot.compression.method": "gz"}),
    "snappy": partial(two_lives, properties={"zookeeper.snapshot.compression.method": "snappy"}),
    "separate-logs": separate_logs,
    "fuzzy": fuzzy,
    "follower": follower,
    "paddock-0.1": partial(two_lives, product=Product.PADDOCK, properties={"snapCount": "50"}),
}


def _live_twice(server: Server) -> Outcome:
    """ZooKeeper takes a snapshot as it starts, so one life is in that and the other in the log."""
    with ExitStack() as cleanup:
        cleanup.callback(server.kill)
        server.start()
        member = write_every_transaction(server, "/first")
        server.kill()
        server.start()
        write_every_transaction(server, "/second")
        send_undecodable_request(server, member)
        return read_tree(server), member


def _line(path: str, node: Node) -> str:
    data = "null" if node.data is None else f"0x{node.data.hex()}"
    return "\t".join(map(str, [path, data, *node[1:]])) + "\n"


def save(name: str) -> None:
    fixture = FIXTURES / name
    with TemporaryDirectory() as scratch:
        tree, (credentials, path) = RECIPES[name](Path(scratch))
        shutil.rmtree(fixture, ignore_errors=True)
        for part in ["data", "logs"]:
            if Path(scratch, part).exists():
                shutil.copytree(Path(scratch, part), fixture / part)
    for log in fixture.glob("*/version-2/log.*"):
        content = log.read_bytes()
        log.write_bytes(content[: len(content.rstrip(b"\0")) + PADDING_BYTES])
    lines = (_line(path, node) for path, node in sorted(tree.items()))
    (fixture / "tree.tsv").write_text("".join(lines), encoding="utf-8")
    session = f"{credentials.session_id:x}\t{credentials.password.hex()}\t{path}\n"
    (fixture / "session.tsv").write_text(session)


if __name__ == "__main__":
    # What a released Paddock wrote must go on opening, so it is replaced only by name.
    names = sys.argv[1:] or [name for name in RECIPES if not name.startswith("paddock")]
    if not RECIPES.keys() >= set(names):
        sys.exit(f"usage: scripts/fixtures.sh [{' | '.join(RECIPES)}]...")
    for name in names:
        save(name)
