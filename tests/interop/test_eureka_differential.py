"""The server under test answers random requests as Spring Cloud's Eureka server does."""

from collections import defaultdict

import pytest

from eureka.lockstep import Lockstep
from eureka.server import EurekaServer
from eureka.workload import OUTCOMES, Workload
from harness.server import Product

# --requests is sized for ZooKeeper's protocol, which is this much cheaper than Eureka's.
COST_OF_A_REQUEST = 40
# A shorter run may miss a rare outcome by chance.
REQUESTS_FOR_FULL_COVERAGE = 2_000

# However long the run, no change leaves the delta on one server before the other.
SETTINGS = {"eureka.server.retention-time-in-m-s-in-delta-queue": str(24 * 3600 * 1000)}


@pytest.fixture
def lockstep(product, tmp_path_factory):
    real = product is not Product.PADDOCK
    oracle = EurekaServer(tmp_path_factory.mktemp("oracle"), real=True, settings=SETTINGS)
    subject = EurekaServer(tmp_path_factory.mktemp("subject"), real=real, settings=SETTINGS)
    with subject, oracle:
        yield Lockstep(oracle, subject)


def test_random_requests(lockstep, pytestconfig):
    seed = pytestconfig.getoption("seed")
    requests = pytestconfig.getoption("requests") // COST_OF_A_REQUEST
    workload = Workload(seed)

    outcomes = defaultdict(set)
    for number in range(requests):
        kind, request = workload.next()
        try:
            outcomes[kind].add(lockstep.step(request))
        except Exception as error:
            print(*lockstep.history, sep="\n")
            error.add_note(f"at request {number} with --seed {seed}")
            raise

    if requests >= REQUESTS_FOR_FULL_COVERAGE:
        assert outcomes == OUTCOMES
