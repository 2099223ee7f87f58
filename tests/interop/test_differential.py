"""The server under test answers random requests exactly as Apache ZooKeeper does."""

from contextlib import closing

import pytest

from differential.lockstep import Lockstep
from differential.workload import MAX_TIMEOUT_MS, MIN_TIMEOUT_MS, Workload
from harness.logins import SUPER_PROPERTY
from harness.server import Product

# A shorter run may miss a rare outcome by chance.
REQUESTS_FOR_FULL_COVERAGE = 50_000

SETTINGS = {
    "forceSync": "no",
    "minSessionTimeout": str(MIN_TIMEOUT_MS),
    "maxSessionTimeout": str(MAX_TIMEOUT_MS),
}
PROPERTIES = {
    **SUPER_PROPERTY,
    "znode.container.checkIntervalMs": str(2**31 - 1),
}


@pytest.fixture
def compare(product, start_server, start_ensemble, pytestconfig):
    seed = pytestconfig.getoption("seed")

    def start_follower(product, **options):
        return start_ensemble(product, **options).follower()

    def compare(requests, properties, in_ensemble=False):
        start = start_follower if in_ensemble else start_server
        options = {"settings": SETTINGS, "properties": PROPERTIES | properties}
        oracle = start(Product.ZOOKEEPER, **options)
        subject = start(product, **options)
        with closing(Lockstep(oracle, subject)) as lockstep:
            try:
                Workload(lockstep, seed, in_ensemble=in_ensemble).run(requests)
            except Exception as error:
                print(lockstep.recent_traffic())
                error.add_note(f"after {lockstep.requests_sent} requests with --seed {seed}")
                raise
        return lockstep.coverage

    return compare


def test_with_ttl_nodes_enabled(compare, pytestconfig):
    requests = pytestconfig.getoption("requests")
    coverage = compare(requests, {"zookeeper.extendedTypesEnabled": "true"})
    if requests >= REQUESTS_FOR_FULL_COVERAGE:
        assert coverage.missed() == []


def test_with_ttl_nodes_disabled(compare, pytestconfig):
    coverage = compare(pytestconfig.getoption("requests") // 10, {})
    assert ("created", "TTL") in coverage.missed()


def test_through_followers(compare, pytestconfig):
    compare(pytestconfig.getoption("requests") // 100, {}, in_ensemble=True)
