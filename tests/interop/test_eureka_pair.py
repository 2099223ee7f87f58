"""The server under test and a real Eureka server, each the other's peer."""

import shutil
import time

import pytest

from eureka.api import instance
from eureka.documents import XML
from eureka.server import EurekaServer
from harness.server import Product
from harness.skipping import skip
from harness.waiting import PATIENCE_SECONDS, wait_until

SETTINGS = {
    "eureka.client.register-with-eureka": "true",
    "eureka.client.fetch-registry": "true",
    "eureka.instance.lease-renewal-interval-in-seconds": "2",
    # The first to start has nobody to copy from.
    "eureka.server.wait-time-in-ms-when-sync-empty": "0",
    # Spring's 200 ms is too short for a busy machine, and a batch sent twice may undo a later one.
    "eureka.server.peer-node-connect-timeout-ms": str(PATIENCE_SECONDS * 1000),
    "eureka.server.peer-node-read-timeout-ms": str(PATIENCE_SECONDS * 1000),
}
LONG_LEASE = {"durationInSecs": 3600}
EARLY = instance("EARLY", "early-1", metadata={"a_b": "<é>"}, leaseInfo=LONG_LEASE)


@pytest.fixture(scope="module")
def pair(product, tmp_path_factory):
    ours = EurekaServer(tmp_path_factory.mktemp("ours"), real=product is not Product.PADDOCK)
    real = EurekaServer(tmp_path_factory.mktemp("real"), real=True)
    # The real server tells peers apart by host name alone.
    real.url = real.url.replace("127.0.0.1", "localhost")
    for server, host, peer in [(ours, "127.0.0.1", real), (real, "localhost", ours)]:
        server.settings |= SETTINGS | {
            "eureka.instance.hostname": host,
            "eureka.client.service-url.defaultZone": peer.url,
        }
    with ours:
        ours.register(EARLY, replicated=True)
        with real:
            yield ours, real


@pytest.fixture(params=["to_real", "from_real"])
def route(request, pair):
    """The server that a client writes to, and its peer."""
    return pair if request.param == "to_real" else pair[::-1]


@pytest.fixture
def record(request):
    """An instance that no other test uses."""
    fields = {"vipAddress": "shop", "metadata": {"a/b": "<é>"}, "leaseInfo": LONG_LEASE}
    return instance("SHOP", request.node.name, lastDirtyTimestamp="10", **fields)


def copy_on(server, record):
    """The server's copy, without what each server keeps for itself."""
    found = server.find(record)
    if found:
        del found["lastUpdatedTimestamp"], found["actionType"]
        found["leaseInfo"] = {
            key: value for key, value in found["leaseInfo"].items() if "Secs" in key
        }
    return found


def converge(servers, record, **expected):
    """Waits until both hold the same copy, and it has the expected fields."""

    def agree():
        first, second = (copy_on(server, record) for server in servers)
        return first and first == second and first == first | expected

    try:
        wait_until(agree, f"both servers hold {expected}")
    finally:
        print(*(f"{server.name}: {copy_on(server, record)}" for server in servers), sep="\n")


def test_the_real_server_copies_the_registry_at_start(pair):
    converge(pair, EARLY, metadata=EARLY["metadata"])


def test_each_shows_the_other_as_an_available_replica(route):
    server, peer = route

    def available():
        (status,) = server.get("status", accept=XML).document().values()
        return status["applicationStats"]["available-replicas"]

    wait_until(lambda: available() == f"{peer.url},", f"{peer.name} is available")


def test_the_life_of_an_instance(route, record):
    source, peer = route
    source.register(record)
    converge(route, record, status="UP", metadata=record["metadata"])

    source.override(record, "OUT_OF_SERVICE")
    converge(route, record, status="OUT_OF_SERVICE", overriddenStatus="OUT_OF_SERVICE")
    source.remove_override(record)
    converge(route, record, status="UP", overriddenStatus="UNKNOWN")

    source.update_metadata(record, colour="green")
    converge(route, record, metadata=record["metadata"] | {"colour": "green"})

    source.cancel(record)
    wait_until(lambda: not peer.find(record), "the peer drops the instance")


def test_a_heartbeat_renews_the_lease_on_the_peer(route, record):
    source, peer = route
    for server in route:
        server.register(record, replicated=True)

    def lease(event):
        return peer.find(record)["leaseInfo"][f"{event}Timestamp"]

    registered = lease("registration")
    wait_until(lambda: time.time() * 1000 > registered + 1, "a renewal would show")
    source.renew(record)
    wait_until(lambda: lease("lastRenewal") > registered, "the peer renews the lease")
    assert lease("registration") == registered


def test_a_heartbeat_restores_what_the_peer_missed(route, record):
    source, _ = route
    source.register(record, replicated=True)
    source.renew(record)
    converge(route, record, status="UP")


@pytest.mark.parametrize("newer_on", ["source", "peer"])
def test_a_heartbeat_spreads_the_newer_copy(route, record, newer_on):
    source, _ = route
    ahead, behind = route if newer_on == "source" else route[::-1]
    changes = {
        "lastDirtyTimestamp": "11",
        "overriddenStatus": "OUT_OF_SERVICE",
        "vipAddress": "new",
    }
    ahead.register(record | changes, replicated=True)
    behind.register(record, replicated=True)
    source.renew(record)
    converge(route, record, status="OUT_OF_SERVICE", **changes)


def test_a_new_server_copies_the_registry_before_it_lists(pair, record):
    ours, real = pair
    if ours.real:
        skip("the real server lists while it copies")
    real.register(record | {"overriddenStatus": "OUT_OF_SERVICE"}, replicated=True)

    ours.kill()
    shutil.rmtree(ours.data_directory)
    ours.start()
    assert copy_on(ours, record) == copy_on(real, record) != {}
