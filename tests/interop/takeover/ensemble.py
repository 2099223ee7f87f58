"""Three ZooKeepers on loopback, taken through what leaves its mark on a member's directory."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from harness.server import HOST, Product, Server, free_port
from harness.waiting import wait_until
from takeover.history import Member, write_every_transaction
from takeover.session import PROPERTIES, Session
from takeover.tree import Tree, read_tree
from wire.codes import Op
from wire.requests import Request

SETTINGS = {"initLimit": "60", "syncLimit": "60", "reconfigEnabled": "true", "forceSync": "no"}


class Remains(NamedTuple):
    """Two killed servers, each with the tree that it served and the settings of a single server."""

    leader: tuple[Server, Tree]
    follower: tuple[Server, Tree]
    members: list[Member]


def run_ensemble(directory: Path) -> Remains:
    servers = [_server(directory / str(number), number) for number in (1, 2, 3)]
    alone = [server.settings for server in servers]
    lines = {
        f"server.{number}": f"{HOST}:{free_port()}:{free_port()};{server.address}"
        for number, server in enumerate(servers, start=1)
    }
    with ExitStack() as cleanup:
        for server in servers:
            server.settings = server.settings | SETTINGS | lines
            server.launch()
            cleanup.callback(server.kill)
        # The first leader misses the next epoch, and comes back as a follower.
        follower = _wait_for_leader(servers)
        members = [write_every_transaction(follower, "/first-epoch")]

        follower.kill()
        others = [server for server in servers if server is not follower]
        wait_until(lambda: any(map(_leads, others)), "another server leads")
        leader = _wait_for_leader(others)
        members.append(write_every_transaction(leader, "/missed"))
        follower.start()
        assert re.search(r"zk_snap_count\t[1-9]", leader.ask("mntr")), "no snapshot was sent"

        (leaving,) = (number for number, s in enumerate(servers, 1) if s not in (leader, follower))
        _remove(leader, leaving)
        members.append(write_every_transaction(follower, "/reconfigured"))
        remains = Remains((leader, read_tree(leader)), (follower, read_tree(follower)), members)

    for server, settings in zip(servers, alone, strict=True):
        server.settings = settings
    return remains


def _server(directory: Path, number: int) -> Server:
    properties = PROPERTIES | {"zookeeper.forceSnapshotSync": "true"}
    server = Server(Product.ZOOKEEPER, directory, properties=properties)
    server.data_directory.mkdir(parents=True)
    (server.data_directory / "myid").write_text(f"{number}\n")
    return server


def _leads(server: Server) -> bool:
    return "Mode: leader" in server.ask("srvr")


def _wait_for_leader(servers: list[Server]) -> Server:
    for server in servers:
        server.wait_until_serving()
    (leader,) = filter(_leads, servers)
    return leader


def _remove(leader: Server, number: int) -> None:
    with Session(leader) as session:
        session.run(
            Request(Op.RECONFIG, joining=None, leaving=str(number), members=None, config_version=-1)
        )
        session.end()
