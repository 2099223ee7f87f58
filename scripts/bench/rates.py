"""Requests a second over ZooKeeper's protocol."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from bench.lab import Lab, say
from bench.load import Run, load
from bench.server import Server
from bench.table import Rates, Table


class Work(NamedTuple):
    name: str
    workload: str
    connections: int
    depth: int
    target_times: float | None = None


SINGLE = [
    Work("reads", "read", 32, 32, 10),
    Work("90% reads", "mixed", 32, 32, 10),
    Work("writes", "write", 32, 32, 8),
    Work("reads", "read", 32, 1, 1.5),
    Work("writes", "write", 32, 1, 1.5),
    Work("reads", "read", 1, 1, 1.5),
    Work("writes", "write", 1, 1, 1.1),
]


def measure(lab: Lab) -> Iterator[Table]:
    with lab.with_peer("ZooKeeper", lab.single) as servers:
        yield compare_rates(lab, servers)


def compare_rates(lab: Lab, servers: Sequence[Server]) -> Table:
    return compare(lab, "One server", servers, SINGLE, jvm_warm_up="8s")


def compare(
    lab: Lab, title: str, servers: Sequence[Server], works: Sequence[Work], jvm_warm_up: str
) -> Table:
    def run(work: Work, server: Server, duration: str, warm_up: str = "0s") -> Run:
        return load(
            server,
            workload=work.workload,
            connections=work.connections,
            depth=work.depth,
            warm_up=lab.choose(warm_up, "0s"),
            duration=lab.choose(duration, "300ms"),
        )

    for jvm in (server for server in servers if not server.is_paddock):
        say("warming the JVM up")
        for work in works:
            run(work, jvm, jvm_warm_up)
    table = Rates(title, "ZooKeeper")
    for work in works:
        label = f"{work.name}, {work.connections} x {work.depth}"
        say(label)
        runs = lab.alternate(servers, partial(run, work, duration="3s", warm_up="1s"))
        table.add(label, runs, work.target_times)
    return table
