"""Real clients on the secure port, and Paddock's client on ZooKeeper's."""

import subprocess

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError
from kazoo.security import CREATOR_ALL_ACL

from harness import peers
from harness.server import HOST, PADDOCK, Product, free_port
from harness.waiting import PATIENCE_SECONDS

CERTIFICATES = peers.ROOT / "tests/certificates"


@pytest.fixture
def start_secure(start_server):
    """Returns the server, and the address of its secure port."""

    def start(product):
        port = free_port()
        settings = {
            "secureClientPort": str(port),
            "secureClientPortAddress": HOST,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": str(CERTIFICATES / "openssl.p12"),
            "ssl.keyStore.password": "secret",
            "ssl.trustStore.location": str(CERTIFICATES / "trust.p12"),
            "ssl.trustStore.password": "secret",
        }
        return start_server(product, settings=settings), f"{HOST}:{port}"

    return start


def test_the_java_client_owns_a_node_by_its_certificate(product, start_secure, tmp_path):
    _, address = start_secure(product)
    command = [*peers.build_java(tmp_path, "tls/Certified"), address, str(CERTIFICATES)]
    assert subprocess.run(command, timeout=2 * PATIENCE_SECONDS).returncode == 0


def test_kazoo_owns_a_node_by_a_certificate_of_version_1(product, start_secure, connect):
    server, address = start_secure(product)
    key, authority = str(CERTIFICATES / "old.pem"), str(CERTIFICATES / "ca.crt")
    client = KazooClient(address, use_ssl=True, keyfile=key, certfile=key, ca=authority)
    client.start(PATIENCE_SECONDS)
    try:
        client.create("/own", b"7" * 100_000, acl=CREATOR_ALL_ACL)
        assert client.get("/own")[0] == b"7" * 100_000
        assert client.get_acls("/own")[0][0].id == ("x509", "CN=localhost")
    finally:
        client.stop()
        client.close()
    with pytest.raises(NoAuthError):
        connect(server).get("/own")


def test_the_shell_has_the_same_identity_on_both_servers(start_secure):
    def identities(product):
        _, address = start_secure(product)
        stores = ["--tls-key-store", "ann.pem", "--tls-trust-store", "ca.crt"]
        shell = [PADDOCK, "shell", "--server", address, "--connect-timeout", "1m", *stores]
        output = subprocess.check_output([*shell, "whoami"], cwd=CERTIFICATES, text=True)
        return sorted(output.splitlines())

    ours = identities(Product.PADDOCK)
    assert any("O=Acme" in line for line in ours)
    assert ours == identities(Product.ZOOKEEPER)
