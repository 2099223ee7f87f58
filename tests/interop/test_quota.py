"""Quotas, against what ZooKeeper makes of the same writes."""

import random

from kazoo.exceptions import ZookeeperError

from harness.server import Product

NODES = "/zookeeper/quota/q"
LIMITS = b"count=2,bytes=-1=;byteHardLimit=40;countHardLimit=4"


def story(client, seed):
    """The outcome of each write, and the stats after it."""
    rng = random.Random(seed)
    client.create("/q/old", b"12345", makepath=True)
    client.create(f"{NODES}/zookeeper_limits", LIMITS, makepath=True)
    client.create(f"{NODES}/zookeeper_stats", b"count=0,bytes=0")
    for _ in range(150):
        path = rng.choice(["/q", "/q/a", "/q/a/b", "/q/c", "/q/d", "/q/old", "/qq"])
        data = b"x" * rng.randrange(20)
        write, arguments = rng.choice(
            [(client.create, [path, data]), (client.set, [path, data]), (client.delete, [path])]
        )
        try:
            write(*arguments)
            outcome = "ok"
        except ZookeeperError as error:
            outcome = type(error).__name__
        stats, stat = client.get(f"{NODES}/zookeeper_stats")
        yield path, outcome, stats, stat.version


def test_writes_are_counted_and_refused_as_by_zookeeper(start_server, connect):
    servers = [start_server(product, settings={"enforceQuota": "true"}) for product in Product]
    ours, theirs = (list(story(connect(server), seed=1)) for server in servers)
    assert ours == theirs
    assert any(outcome == "QuotaExceededError" for _, outcome, *_ in ours)
