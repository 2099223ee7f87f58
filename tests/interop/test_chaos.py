"""Under faults, an ensemble stays linearizable and Curator's recipes stay exclusive.

The seed fixes the faults and their lengths, though not how the processes interleave.
"""

import json
import subprocess
import time
from contextlib import ExitStack, closing
from random import Random

import pytest

from chaos.clients import Clients
from chaos.faults import Faults
from chaos.network import Network
from harness import peers
from harness.server import Product

SETTINGS = {"snapCount": "200", "initLimit": "10", "syncLimit": "4"}
WRITES_BETWEEN_FAULTS = 20
TURNS_BETWEEN_FAULTS = 3

# Some end before a member notices, and some after it has stopped serving.
SHORTEST_SECONDS, LONGEST_SECONDS = 0.2, 3.0
# These last until the sessions that they cut off have expired, and the locks have moved on.
LASTING = {"isolate leader, silent"}
LEFT_TO_LONG_RUNS = {
    "kill follower",
    "pause follower",
    "isolate follower, reset",
    "cut one link, silent",
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, long_runs = map(metafunc.config.getoption, ["seed", "chaos_runs"])
        runs = [(seed, 3 if seed % 2 else 5, True) for seed in range(first, first + long_runs)]
        metafunc.parametrize(("seed", "size", "is_long"), runs or [(first, 3, False)])


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return peers.build_go(tmp_path_factory.mktemp("go"), "./history")


@pytest.fixture(scope="module")
def contenders(tmp_path_factory):
    return peers.build_java(tmp_path_factory.mktemp("java"), "contenders/Contenders")


@pytest.fixture
def network():
    with closing(Network()) as network:
        yield network


def schedule(names, random, is_long):
    """Each fault's name, its least length, and whether it is lasting."""
    names = 2 * names if is_long else [name for name in names if name not in LEFT_TO_LONG_RUNS]
    return [
        (
            name,
            random.uniform(SHORTEST_SECONDS, LONGEST_SECONDS),
            random.random() < 0.4 if is_long else name in LASTING,
        )
        for name in random.sample(names, len(names))
    ]


def check(history, file, operations):
    file.write_text("".join(f"{json.dumps(operation)}\n" for operation in operations))
    return subprocess.run([*history, "check", file], capture_output=True, text=True)


def test_faults(
    network, start_ensemble, product, history, contenders, tmp_path, seed, size, is_long
):
    ensemble = start_ensemble(product, size=size, settings=SETTINGS, route=network.route)
    addresses = [peer.address for peer in ensemble.peers]
    random = Random(seed)
    faults = Faults(ensemble, network, random).by_name()
    file = tmp_path / "history.jsonl"

    with ExitStack() as cleanup:
        writers = Clients("the Go clients", [*history, "record", file, *addresses])
        cleanup.callback(writers.close)
        holders = Clients("Curator's clients", [*contenders, *addresses])
        cleanup.callback(holders.close)

        def await_health():
            ensemble.leader()
            writers.await_progress(WRITES_BETWEEN_FAULTS)
            holders.await_progress(TURNS_BETWEEN_FAULTS)

        await_health()
        for name, seconds, is_lasting in schedule(list(faults), random, is_long):
            print(f"{time.strftime('%T')} {name}; {ensemble.leader()} leads", flush=True)
            with faults[name]():
                end = time.monotonic() + seconds
                writers.await_progress(WRITES_BETWEEN_FAULTS, on_at_least=size // 2 + 1)
                if is_lasting:
                    # More turns than there are contenders, so that none is still in the queue.
                    holders.await_progress(2 * size)
                time.sleep(max(0, end - time.monotonic()))
            await_health()
        holders.finish()
        writers.finish()

    operations = [json.loads(line) for line in file.read_text().splitlines()]
    if product is Product.ZOOKEEPER:
        # Its leader answers a sync alone, even for a moment after another has taken over.
        operations = [each | {"kind": each["kind"].removeprefix("synced ")} for each in operations]
    verdict = check(history, tmp_path / "checked.jsonl", operations)
    print(verdict.stdout)
    assert verdict.returncode == 0, verdict.stderr
    doctored = check(history, tmp_path / "doctored.jsonl", with_a_stale_read(operations))
    assert "not linearizable" in doctored.stderr
    snapshots = [len(list(peer.data_directory.rglob("snapshot*"))) for peer in ensemble.peers]
    assert max(snapshots) > 1, "no snapshot was taken"


def with_a_stale_read(operations):
    """Adds a new session that, after a sync, misses one acknowledged write."""
    older, newer = (
        next(each for each in operations if (each["node"], each["version"]) == ("/n0", version))
        for version in (20, 21)
    )
    late = newer["return"] + 1
    stale = {"kind": "synced read", "client": 99, "session": 99, "call": late, "return": late + 1}
    return [*operations, older | stale]


def step(kind, value, version, outcome="done", **rest):
    fields = {"kind": kind, "value": value, "version": version, "outcome": outcome}
    return {"node": "/n0", "session": 1, "zxid": version, **fields, **rest}


FIRST, SECOND = step("write", "a", 1), step("write", "b", 2)
IN_DOUBT = step("write", "b", 0, "unknown")


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([FIRST, SECOND, step("read", "a", 1, session=2)], None),
        ([FIRST, IN_DOUBT, step("synced read", "a", 1)], None),
        ([FIRST, IN_DOUBT, step("synced read", "a", 1), step("synced read", "b", 2)], None),
        ([FIRST, IN_DOUBT, step("write", "c", 3)], None),
        ([FIRST, step("write", "c", 3)], "not linearizable"),
        ([FIRST, step("synced read", "b", 2), IN_DOUBT], "not linearizable"),
        ([FIRST, SECOND, step("synced read", "a", 1, session=2)], "not linearizable"),
        ([FIRST, step("swap", "b", 2, expected=0)], "not linearizable"),
        ([FIRST, step("swap", "b", 0, "refused", expected=1)], "not linearizable"),
        ([FIRST, step("write", "b", 1, session=2)], "two histories"),
        ([FIRST, step("read", "b", 2)], "nobody wrote"),
        ([FIRST, SECOND, step("read", "a", 1)], "back in time"),
        (
            [
                FIRST,
                step("write", "b", 1, node="/n1", zxid=2, session=2),
                step("read", "", 0, session=2),
            ],
            "back in time",
        ),
    ],
)
def test_the_checker(history, tmp_path, steps, complaint):
    timed = [each | {"call": 2 * n, "return": 2 * n + 1} for n, each in enumerate(steps)]
    verdict = check(history, tmp_path / "history.jsonl", timed)
    assert verdict.returncode == (1 if complaint else 0), verdict.stderr
    assert (complaint or "") in verdict.stderr
