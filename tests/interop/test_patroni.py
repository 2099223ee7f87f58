"""Patroni fails PostgreSQL over, with its leader lock in an ensemble of three."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from kazoo.exceptions import NoNodeError

from harness import peers
from harness.process import ProcessGroup
from harness.server import HOST, free_port
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.slow

# The least that Patroni allows. It is the session's timeout.
TTL_SECONDS = 20
# PostgreSQL refuses to run as root.
AS_A_USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.getuid() == 0 else {}


class Node:
    """One Patroni and its PostgreSQL."""

    def __init__(self, name, home, ensemble):
        self.name = name
        self.home = home
        self.port = free_port()
        self.patroni = None
        self.config = home / f"{name}.yml"
        api, database = f"{HOST}:{free_port()}", f"{HOST}:{self.port}"
        timing = {"ttl": TTL_SECONDS, "loop_wait": 1, "retry_timeout": 9}
        settings = {
            "scope": "shop",
            "name": name,
            "zookeeper": {"hosts": [peer.address for peer in ensemble.peers]},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {"dcs": timing, "initdb": ["no-sync", {"auth": "trust"}]},
            "watchdog": {"mode": "off"},
            "postgresql": {
                "listen": database,
                "connect_address": database,
                "bin_dir": str(home / "postgresql/bin"),
                "data_dir": str(home / name),
                "pgpass": str(home / f"{name}.pgpass"),
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator"},
                },
                "basebackup": [{"checkpoint": "fast"}, "no-sync"],
                "parameters": {"unix_socket_directories": "", "fsync": "off"},
            },
        }
        # JSON is YAML.
        self.config.write_text(json.dumps(settings))

    def launch(self):
        self.patroni = ProcessGroup(
            ["/usr/bin/python3", "-m", "patroni", self.config],
            self.config.with_suffix(".log"),
            cwd=self.home,
            env={"PATH": os.defpath, "HOME": self.home, "PYTHONPATH": self.home / "packages"},
            **AS_A_USER,
        )

    def kill(self):
        """As when its machine fails: nothing tells the ensemble."""
        if self.patroni is None:
            return
        self.patroni.kill()
        print(self.patroni.log_tail())
        self.patroni = None
        # PostgreSQL has a process group of its own, which SIGQUIT ends without a checkpoint.
        with suppress(FileNotFoundError, ProcessLookupError):
            pid_file = self.home / self.name / "postmaster.pid"
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
            wait_until(lambda: not pid_file.exists(), "PostgreSQL ends")

    def query(self, sql):
        """The rows, or None if the query fails."""
        self.patroni.check()
        psql = [self.home / "postgresql/bin/psql", "-XqAt", "-U", "postgres", "-h", HOST]
        done = subprocess.run(
            [*psql, "-p", str(self.port), "-c", sql],
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        return done.stdout.split() if done.returncode == 0 else None

    def await_rows(self, sql, rows):
        wait_until(lambda: self.query(sql) == rows, f"{self.name} answers {sql} with {rows}")


@pytest.fixture
def home():
    """Holds the programs too, since the user that runs them may not reach this checkout."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        shutil.copytree(peers.install("patroni"), home / "packages")
        shutil.copytree(peers.install("postgresql") / "usr", home / "usr", symlinks=True)
        (version,) = home.glob("usr/lib/postgresql/*")
        (home / "postgresql").symlink_to(version)
        if AS_A_USER:
            shutil.chown(home, AS_A_USER["user"])
        yield home


def test_a_replica_takes_over(start_ensemble, product, connect, home):
    ensemble = start_ensemble(product)
    leader = ensemble.leader()
    client = connect(ensemble.without(leader)[0])
    first, second = (Node(name, home, ensemble) for name in ("first", "second"))
    orders, is_replica = "SELECT n FROM orders ORDER BY n", "SELECT pg_is_in_recovery()"

    def lock():
        """Its holder's name and session."""
        try:
            name, stat = client.retry(client.get, "/service/shop/leader")
        except NoNodeError:
            return None, None
        return name.decode(), stat.ephemeralOwner

    def state_of(name):
        return json.loads(client.retry(client.get, f"/service/shop/members/{name}")[0])["state"]

    with ExitStack() as cleanup:
        cleanup.callback(first.kill)
        cleanup.callback(second.kill)
        first.launch()
        first.await_rows(is_replica, ["f"])
        wait_until(lambda: lock()[0] == "first", "the first holds the lock")
        held = lock()
        assert first.query("CREATE TABLE orders (n int); INSERT INTO orders VALUES (1)") == []
        second.launch()
        second.await_rows(orders, ["1"])
        # Patroni does not apply a setting that changes while it thinks that PostgreSQL is starting.
        wait_until(lambda: state_of("second") == "running", "the second is running")

        # Both still hear of a new setting, and the primary keeps its lock.
        leader.kill()
        ensemble.leader(among=ensemble.without(leader))
        config = json.loads(client.retry(client.get, "/service/shop/config")[0])
        config["postgresql"] = {"parameters": {"work_mem": "7MB"}}
        client.retry(client.set, "/service/shop/config", json.dumps(config).encode())
        for node in (first, second):
            node.await_rows("SHOW work_mem", ["7MB"])
        assert lock() == held
        assert first.query("INSERT INTO orders VALUES (2)") == []
        second.await_rows(orders, ["1", "2"])
        assert second.query(is_replica) == ["t"]

        first.kill()
        second.await_rows(is_replica, ["f"])
        assert lock()[0] == "second"
        assert second.query("INSERT INTO orders VALUES (3)") == []
        assert second.query(orders) == ["1", "2", "3"]
