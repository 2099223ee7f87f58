"""A stopped ZooKeeper ensemble starts again as a Paddock ensemble, and is later handed back."""

import re
import subprocess

import pytest
from kazoo.exceptions import NoAuthError

from harness.process import PADDOCK
from harness.server import Product
from takeover.history import (
    assert_closing_removes_the_ephemeral,
    assert_resumes,
    write_every_transaction,
)
from takeover.session import PROPERTIES
from takeover.tree import assert_serves, read_tree

# Each product writes this afresh when an ensemble forms.
CONFIG = ["/zookeeper/config"]


def leave_one_behind(ensemble, lagging, root):
    """Returns a session that is still open, and the tree. Every member ends up killed."""
    lagging.kill()
    leader = ensemble.leader(among=ensemble.without(lagging))
    session = write_every_transaction(leader, root)
    tree = read_tree(leader)
    ensemble.kill()
    return session, tree


def restart_as(ensemble, product, tree):
    for peer in ensemble.peers:
        peer.product = product
    ensemble.start()
    for peer in ensemble.peers:
        assert_serves(peer, tree, apart_from=CONFIG)


def hand_back(peer, *flags):
    command = [PADDOCK, "inspect", "hand-back", "--data-dir", peer.data_directory, *flags]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def term_and_index(peer):
    report = hand_back(peer)
    return [int(re.search(rf"{name}\W+(\d+)", report)[1]) for name in ["term", "index"]]


def assert_zookeeper_fails_on(peer):
    peer.product = Product.ZOOKEEPER
    for settings in [peer.settings_alone, peer.settings]:
        peer.settings = settings
        peer.launch()
        assert peer.wait_for_exit() != 0


def test_there_and_back(start_ensemble, connect, product):
    ensemble = start_ensemble(Product.ZOOKEEPER, properties=PROPERTIES)
    first = write_every_transaction(ensemble.follower(), "/first")
    # The highest id would win a tie, so it must lose on its data.
    lagging = ensemble.peers[-1]
    missed, tree = leave_one_behind(ensemble, lagging, "/missed")

    for peer in ensemble.peers:
        peer.properties["snapCount"] = "30"
    restart_as(ensemble, product, tree)
    assert_resumes(lagging, first)
    assert_resumes(lagging, missed)
    assert_closing_removes_the_ephemeral(lagging, missed)
    stranger = connect(lagging)
    with pytest.raises(NoAuthError):
        stranger.get("/missed/guarded")
    stranger.add_auth("digest", "ann:secret")
    assert stranger.set("/missed/guarded", b"ann's").mzxid > max(n.pzxid for n in tree.values())
    stranger.stop()

    lagging = ensemble.peers[0]
    _, tree = leave_one_behind(ensemble, lagging, "/paddocks")
    if product is Product.PADDOCK:
        newest = max(ensemble.peers, key=term_and_index)
        assert newest is not lagging
        assert_zookeeper_fails_on(newest)
        for peer in ensemble.peers:
            hand_back(peer, "--apply")
    restart_as(ensemble, Product.ZOOKEEPER, tree)
    assert_resumes(lagging, first)
    write_every_transaction(lagging, "/back")
