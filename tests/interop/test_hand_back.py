"""ZooKeeper fails on the directory of a Paddock ensemble's member, until it is handed back."""

import shutil
import subprocess

import pytest

from harness import peers
from harness.process import PADDOCK
from harness.server import Product, Server


@pytest.fixture
def zookeeper(tmp_path):
    """Not yet started, on a member's directory."""
    shutil.copytree(peers.ROOT / "tests/fixtures/paddock-member-1", tmp_path, dirs_exist_ok=True)
    server = Server(Product.ZOOKEEPER, tmp_path, {"dataLogDir": str(tmp_path / "logs")})
    yield server
    server.stop()


@pytest.mark.parametrize("properties", [{}, {"zookeeper.snapshot.trust.empty": "true"}])
def test_zookeeper_fails_on_a_members_directory(zookeeper, properties):
    zookeeper.properties = properties
    zookeeper.launch()
    assert zookeeper.wait_for_exit() != 0
    assert "version-2" in zookeeper.log_tail()


def test_zookeeper_serves_every_entry_after_a_hand_back(zookeeper, connect, tmp_path):
    directories = ["--data-dir", tmp_path / "data", "--data-log-dir", tmp_path / "logs"]
    subprocess.run([PADDOCK, "inspect", "hand-back", *directories, "--apply"], check=True)
    zookeeper.start()
    client = connect(zookeeper)
    assert sorted(client.get_children("/app")) == ["a", "b", "tail"]
    assert client.get("/zookeeper/config")[0] == b""
    client.create("/app/next")
    assert client.exists("/app/next").czxid > client.exists("/app/tail").czxid
    client.stop()
