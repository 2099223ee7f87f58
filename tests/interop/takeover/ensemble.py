"""Three ZooKeepers on loopback, taken through what leaves its mark on a member's directory."""

import re
from pathlib import Path
from typing import NamedTuple

from harness.ensemble import Ensemble
from harness.server import Product, Server
from takeover.history import Member, write_every_transaction
from takeover.session import PROPERTIES, Session
from takeover.tree import Tree, read_tree
from wire.codes import Op
from wire.requests import Request

SETTINGS = {"reconfigEnabled": "true", "forceSync": "no"}


class Remains(NamedTuple):
    """Two killed servers, each with the tree that it served and the settings of a single server."""

    leader: tuple[Server, Tree]
    follower: tuple[Server, Tree]
    members: list[Member]


def run_ensemble(directory: Path) -> Remains:
    properties = PROPERTIES | {"zookeeper.forceSnapshotSync": "true"}
    ensemble = Ensemble(Product.ZOOKEEPER, directory, settings=SETTINGS, properties=properties)
    try:
        ensemble.start()
        # The first leader misses the next epoch, and comes back as a follower.
        follower = ensemble.leader()
        members = [write_every_transaction(follower, "/first-epoch")]

        follower.kill()
        leader = ensemble.leader(among=ensemble.without(follower))
        members.append(write_every_transaction(leader, "/missed"))
        follower.start()
        assert re.search(r"zk_snap_count\t[1-9]", leader.ask("mntr")), "no snapshot was sent"

        (leaving,) = ensemble.without(leader, follower)
        _remove(leader, leaving.number)
        members.append(write_every_transaction(follower, "/reconfigured"))
        remains = Remains((leader, read_tree(leader)), (follower, read_tree(follower)), members)
    finally:
        ensemble.kill()

    for peer in ensemble.peers:
        peer.settings = peer.settings_alone
    return remains


def _remove(leader: Server, number: int) -> None:
    with Session(leader) as session:
        session.run(
            Request(Op.RECONFIG, joining=None, leaving=str(number), members=None, config_version=-1)
        )
        session.end()
