"""Real clients on the secure port, and Paddock's client on ZooKeeper's."""

import socket
import ssl
import subprocess

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError
from kazoo.security import CREATOR_ALL_ACL

from harness import peers
from harness.process import PADDOCK
from harness.server import HOST, Product, free_port
from harness.waiting import PATIENCE_SECONDS, wait_until

CERTIFICATES = peers.ROOT / "tests/certificates"
VERDICTS = CERTIFICATES / "verdicts"


@pytest.fixture
def start_secure(start_server):
    """Returns the server, and the address of its secure port."""

    def start(product, trust_store=CERTIFICATES / "trust.p12", **more_settings):
        port = free_port()
        settings = {
            "secureClientPort": str(port),
            "secureClientPortAddress": HOST,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": str(CERTIFICATES / "openssl.p12"),
            "ssl.keyStore.password": "secret",
            "ssl.trustStore.location": str(trust_store),
            "ssl.trustStore.password": "secret",
        }
        return start_server(product, settings=settings | more_settings), f"{HOST}:{port}"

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


def test_kazoo_gets_messages_that_leave_together_without_waiting_for_a_ping(product, start_secure):
    """It reads one message each time its socket is readable, and overlooks decrypted ones."""
    # The first ping is due after twenty minutes.
    _, address = start_secure(product, maxSessionTimeout="3600000")
    key, authority = str(CERTIFICATES / "old.pem"), str(CERTIFICATES / "ca.crt")
    client = KazooClient(address, 3600, use_ssl=True, keyfile=key, certfile=key, ca=authority)
    client.start(PATIENCE_SECONDS)
    try:
        client.create("/watched")
        client.get("/watched", watch=lambda event: None)
        for result in [client.set_async("/watched", b"") for _ in range(200)]:
            result.get(timeout=PATIENCE_SECONDS)
    finally:
        client.stop()
        client.close()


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


def test_the_jdk_gives_the_verdicts_that_paddocks_are_compared_with():
    lines = (CERTIFICATES / "verdicts.txt").read_text().splitlines()
    expected = dict(line.split()[:2] for line in lines if line and not line.startswith("#"))
    assert expected.keys() == {chain.stem for chain in VERDICTS.glob("*.pem")}
    java = ["java", *peers.LIGHT_JVM, "--add-exports=java.base/sun.security.util=ALL-UNNAMED"]
    command = [*java, peers.CLIENTS / "verdicts/Verdicts.java", VERDICTS, *expected]
    output = subprocess.check_output(command, text=True, timeout=2 * PATIENCE_SECONDS)
    assert dict(line.split() for line in output.splitlines()) == expected


def ask_with_key(address, name, version):
    """Sends `srvr` through OpenSSL, with a kind of key that Paddock's client cannot use."""
    context = ssl.create_default_context(cafile=CERTIFICATES / "ca.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.maximum_version = version
    context.load_cert_chain(VERDICTS / f"{name}.pem", VERDICTS / f"{name}.key")
    host, port = address.split(":")
    with (
        socket.create_connection((host, int(port)), PATIENCE_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname="localhost") as secure,
    ):
        secure.sendall(b"srvr")
        return secure.recv(4096)


def test_a_client_may_have_an_rsa_pss_key(start_secure):
    _, address = start_secure(Product.PADDOCK, VERDICTS / "trusted.crt")
    assert b"version" in ask_with_key(address, "rsa-pss-key", ssl.TLSVersion.TLSv1_3)


@pytest.mark.parametrize(
    ("name", "version", "cause"),
    [
        ("p-521-key", ssl.TLSVersion.TLSv1_3, "P-521"),
        ("rsa-pss-key", ssl.TLSVersion.TLSv1_2, "an RSA-PSS key before TLS 1.3"),
    ],
)
def test_the_log_says_why_a_client_has_held_back_its_key(start_secure, name, version, cause):
    server, address = start_secure(Product.PADDOCK, VERDICTS / "trusted.crt")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        ask_with_key(address, name, version)
    wait_until(lambda: cause in server.log_tail(), "the log names the cause")
