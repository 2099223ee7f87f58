"""What clients see of an ensemble: its membership, changes to that, and read-only mode."""

import subprocess

import pytest
from kazoo import exceptions
from kazoo.protocol.states import KeeperState

from harness import peers
from harness.logins import SUPER_LOGIN
from harness.server import Product
from harness.waiting import PATIENCE_SECONDS, wait_until
from takeover.session import PROPERTIES

CONFIG = "/zookeeper/config"
RECONFIG = {"reconfigEnabled": "true", "standaloneEnabled": "false"}
SUPER = [("digest", SUPER_LOGIN)]


def line(peer, role="participant"):
    return f"server.{peer.number}={peer.line(role)}"


def assert_config(reply, lines):
    """Returns the version, which is the zxid of the change."""
    text, stat = reply
    assert text.decode() == "\n".join([*lines, f"version={stat.mzxid:x}"])
    assert (stat.version, stat.dataLength) == (-1, len(text))
    return stat.mzxid


def reconfig(client, joining=None, leaving=None, members=None, version=-1):
    return client.reconfig(joining, leaving, members, version)


def test_reconfig_refusals(start_ensemble, connect, product):
    ensemble = start_ensemble(product, settings=RECONFIG, properties=PROPERTIES)
    follower = ensemble.follower()
    lines = [line(peer) for peer in ensemble.peers]
    admin = connect(follower, auth_data=SUPER)
    before = admin.get(CONFIG)
    *listed, version = before[0].decode().split("\n")
    assert listed == lines
    assert version.startswith("version=")

    absent = [line(ensemble.add("participant")) for _ in range(3)]
    bad = exceptions.BadArgumentsError
    # ZooKeeper's answer to an exception that it did not expect.
    unforeseen = exceptions.MarshallingError if product is Product.ZOOKEEPER else bad
    refusals = [
        (exceptions.BadVersionError, {"leaving": "1", "version": 12345}),
        (exceptions.NewConfigNoQuorumError, {"joining": ",".join(absent)}),
        (exceptions.NewConfigNoQuorumError, {"members": ",".join([lines[0], *absent[:2]])}),
        (bad, {"leaving": "1,2,3"}),
        (unforeseen, {"leaving": "one"}),
        (bad, {"joining": "server.4"}),
        (bad, {"joining": "server.4=127.0.0.1"}),
        (bad, {"joining": absent[0].replace("participant", "onlooker")}),
        (unforeseen, {"members": lines[0].replace("participant", "observer")}),
    ]
    outcomes = []
    for _, change in refusals:
        try:
            outcomes.append((reconfig(admin, **change), change))
        except exceptions.ZookeeperError as error:
            outcomes.append((type(error), change))
    assert outcomes == refusals
    with pytest.raises(exceptions.NoAuthError):
        reconfig(connect(follower), leaving="1")
    assert admin.get(CONFIG) == before


def test_curator_follows_a_reconfig_to_a_new_member(start_ensemble, connect, product, tmp_path):
    curator = peers.build_java(tmp_path, "follower/Follower")
    ensemble = start_ensemble(product, settings=RECONFIG, properties=PROPERTIES)
    leader = ensemble.leader()
    stayers = ensemble.without(leader)
    old = [line(peer) for peer in ensemble.peers]
    admin = connect(stayers[0], auth_data=SUPER)

    def await_curator(members):
        expected = sorted(peer.address for peer in members)

        def follows():
            view = admin.retry(admin.get, "/view")[0]
            return sorted(view.decode().split(",")) == expected

        wait_until(follows, "Curator has the new connect string")

    admin.create("/view")
    # It is told only of the member that will leave.
    with subprocess.Popen([*curator, leader.address]) as process:
        try:
            await_curator(ensemble.peers)
            session = admin.exists("/curator").ephemeralOwner

            joiner = ensemble.add("observer")
            joiner.launch()
            changes = []
            admin.get(CONFIG, watch=changes.append)
            reply = reconfig(admin, joining=line(joiner, "observer"))
            version = assert_config(reply, [*old, line(joiner, "observer")])
            wait_until(lambda: changes, "the watch fires")
            wait_until(lambda: joiner.mode() == "observer", "the new member observes")
            assert connect(joiner).exists("/curator")

            reply = reconfig(admin, joining=line(joiner), version=version)
            assert_config(reply, [*old, line(joiner)])
            wait_until(lambda: joiner.mode() == "follower", "the new member votes")
            await_curator(ensemble.peers)

            # The answer may be lost with the leader.
            remaining = [*stayers, joiner]
            admin.reconfig_async(None, str(leader.number), None, -1).wait(PATIENCE_SECONDS)
            await_curator(remaining)
            assert_config(admin.retry(admin.get, CONFIG), map(line, remaining))

            # What is left is a quorum only if the new member's vote counts.
            leader.kill()
            stayers[1].kill()
            ensemble.leader(among=[stayers[0], joiner])
            admin.retry(admin.set, "/view", b"")
            await_curator(remaining)
            assert admin.retry(admin.exists, "/curator").ephemeralOwner == session
        finally:
            process.kill()


def test_read_only_mode(start_ensemble, connect, product):
    # ZooKeeper opens no session in this mode unless sessions may be local.
    local = {"localSessionsEnabled": "true", "localSessionsUpgradingEnabled": "true"}
    ensemble = start_ensemble(
        product,
        settings=local if product is Product.ZOOKEEPER else {},
        properties={"readonlymode.enabled": "true"},
    )
    survivor = ensemble.follower()
    strict = connect(survivor)
    strict.create("/kept", b"data")

    others = ensemble.without(survivor)
    for peer in others:
        peer.kill()
    wait_until(lambda: survivor.mode() == "read-only", "the survivor is read-only")
    assert survivor.ask("isro") == "ro"
    wait_until(lambda: not strict.connected, "the client that needs writes is dropped")

    lenient = connect(survivor, read_only=True)
    assert lenient.client_state == KeeperState.CONNECTED_RO
    assert lenient.get("/kept")[0] == b"data"
    for write in [lambda: lenient.set("/kept", b"lost"), lambda: lenient.sync("/")]:
        with pytest.raises(exceptions.NotReadOnlyCallError):
            write()
    assert not strict.connected

    others[0].launch()
    for client in [strict, lenient]:
        wait_until(lambda c=client: c.client_state == KeeperState.CONNECTED, "writes are back")
    assert survivor.ask("isro") == "rw"
    assert lenient.retry(lenient.set, "/kept", b"new").version == 1
