"""The registry beside Spring Cloud's Eureka server."""

from collections.abc import Iterator, Sequence
from functools import partial

from bench.lab import Lab, fetch, say
from bench.load import Run, generate, load
from bench.server import Server
from bench.table import Figures, Rates, Table, show

DELTA_INSTANCES = 100
# On two cores, Eureka's heartbeat rate triples during its first half minute of load.
JVM_WARM_UPS = {"delta": "30s", "heartbeat": "40s", "register": "20s"}


def measure(lab: Lab) -> Iterator[Table]:
    with lab.with_peer("Eureka", lab.registry) as servers:
        yield compare_rates(lab, servers)
    sizes = lab.choose((10_000, 100_000), (200, 1_000))
    table = Figures("Full fetches, one round", "Eureka")
    for instances in sizes:
        compare_listings(lab, instances, table)
    yield table
    yield measure_neighbour(lab, sizes[-1])


def compare_rates(lab: Lab, servers: Sequence[Server]) -> Table:
    def run(workload: str, instances: int, connections: int, server: Server) -> Run:
        is_warm = server.is_paddock or (workload, server) in warmed
        warm_up = "1s" if is_warm else JVM_WARM_UPS[workload]
        warmed.add((workload, server))
        return load(
            server,
            workload=workload,
            instances=instances,
            connections=connections,
            warm_up=lab.choose(warm_up, "0s"),
            duration=lab.choose("3s", "300ms"),
        )

    warmed: set[tuple[str, Server]] = set()
    table, instances = Rates("The registry", "Eureka"), lab.choose(10_000, 200)
    # Delta fetches go first and have one round, since later the delta holds other runs' changes.
    say("delta fetches")
    deltas = lab.alternate(servers, partial(run, "delta", DELTA_INSTANCES, 32), rounds=1)
    for name, workload, connections, times in [
        ("Eureka heartbeats", "heartbeat", 32, 10),
        ("heartbeats", "heartbeat", lab.choose(512, 64), None),
        ("registrations", "register", 32, None),
    ]:
        label = f"{name}, {connections} x 1"
        say(label)
        runs = lab.alternate(servers, partial(run, workload, instances, connections))
        table.add(label, runs, times)
    table.add("delta fetches, 32 x 1, one round", deltas, None)
    return table


def compare_listings(lab: Lab, instances: int, table: Figures) -> None:
    def run(server: Server) -> Run:
        return load(
            server,
            cleans_up=False,
            workload="full",
            instances=instances,
            warm_up=lab.choose("1s" if server.is_paddock else "12s", "0s"),
            duration=lab.choose("3s", "300ms"),
        )

    say(f"full fetches of {instances:,} instances")
    with lab.with_peer("Eureka", lab.registry) as servers:
        # Eureka goes first, since a JVM that has just started is still compiling.
        runs = lab.alternate(servers[::-1], run, rounds=1)
    label = f"{instances:,} instances: first fetch, cold, ms"
    table.add(label, runs, lambda run: run.report["first_fetch_us"] / 1000)
    table.add("repeated, unchanged, ms", runs, lambda run: run.latency_ms("p50"))
    table.add("listing, KiB", runs, lambda run: run.report["listing_bytes"] / 1024)
    table.add("resident, MiB", runs, lambda run: run.last_mib)


def measure_neighbour(lab: Lab, instances: int) -> Table:
    """Paddock's ZooKeeper port, with the registry idle and then under fetches without a pause."""

    def read(label: str, warm_up: str) -> None:
        warm_up, duration = lab.choose((warm_up, "3s"), ("0s", "300ms"))
        run = load(zookeeper, connections=1, depth=1, warm_up=warm_up, duration=duration)
        table.rows.append([label, *map(show, [run.rate, run.latency_ms("p99")])])

    def is_listed() -> bool:
        # Even the shortest listing carries the hash code of the whole registry.
        return f"UP_{instances}_".encode() in (fetch(registry.address + "apps/delta") or b"")

    table = Table("ZooKeeper reads beside full fetches", ["", "Reads/s", "p99 ms"])
    with lab.paddock_alone() as (zookeeper, registry):
        read("one at a time, alone", "1s")
        with generate(registry, workload="full", instances=instances, duration="1h"):
            registry.program.wait_until_ready(is_listed, poll_seconds=1)
            # The generator checks its first listing in full, and only then fetches the second.
            read(f"during fetches of {instances:,} instances", "4s")
    return table
