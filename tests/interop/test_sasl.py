"""SASL DIGEST-MD5 with the Java client and kazoo, and with the shell against ZooKeeper."""

import subprocess

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError, SessionClosedRequireSaslError
from kazoo.protocol.states import KeeperState
from kazoo.security import CREATOR_ALL_ACL

from harness import peers
from harness.process import PADDOCK
from harness.server import Product
from harness.waiting import PATIENCE_SECONDS, wait_until

MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"
# Java hashes a password in Latin-1 if it can, and in UTF-8 if not.
JAAS = f"""
Server {{ {MODULE} user_ann="secret" user_bob="caf\u00e9" user_cy="\u99ac\\"\\\\"; }};
Ann {{ {MODULE} username="ann" password="secret"; }};
Bob {{ {MODULE} username="bob" password="caf\u00e9"; }};
Cy {{ {MODULE} username="cy" password="\u99ac\\"\\\\"; }};
Guess {{ {MODULE} username="ann" password="guess"; }};
"""
SETTINGS = {"authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"}


@pytest.fixture
def jaas(tmp_path):
    path = tmp_path / "jaas.conf"
    path.write_text(JAAS, encoding="utf-8")
    return path


@pytest.fixture
def properties(jaas):
    return {"java.security.auth.login.config": str(jaas), "zookeeper.fips-mode": "false"}


def login(user, password):
    return {"mechanism": "DIGEST-MD5", "username": user, "password": password}


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)


def test_the_java_client_logs_in(product, start_server, properties, jaas, tmp_path):
    server = start_server(product, settings=SETTINGS, properties=properties)
    java = peers.build_java(tmp_path, "sasl/Login")
    result = run(*java, server.address, jaas, "Ann", "Bob", "Cy", "Guess")
    expected = ["sasl:ann", "sasl:bob", "sasl:cy", "AuthFailed"]
    assert result.stdout.split() == expected, result.stderr


def test_kazoo_logs_in(product, start_server, properties, connect):
    server = start_server(product, settings=SETTINGS, properties=properties)
    ann = connect(server, sasl_options=login("ann", "secret"))
    ann.create("/private", acl=CREATOR_ALL_ACL)
    assert [tuple(entry.id) for entry in ann.get_acls("/private")[0]] == [("sasl", "ann")]
    with pytest.raises(NoAuthError):
        connect(server, sasl_options=login("cy", '\u99ac"\\')).get("/private")

    # kazoo is connected before it logs in, so which call raises what is a race. Its states are not.
    guess, states = KazooClient(server.address, sasl_options=login("ann", "guess")), []
    guess.add_listener(lambda _: states.append(guess.client_state))
    guess.start_async()
    wait_until(lambda: len(states) > 1, "the login ends")
    guess.stop()
    guess.close()
    assert states[:2] == [KeeperState.CONNECTED, KeeperState.AUTH_FAILED]


def test_kazoo_is_turned_away_without_a_login(product, start_server, properties, connect):
    properties["zookeeper.sessionRequireClientSASLAuth"] = "true"
    server = start_server(product, settings=SETTINGS, properties=properties)
    assert connect(server, sasl_options=login("ann", "secret")).exists("/")
    with pytest.raises(SessionClosedRequireSaslError):
        connect(server).get("/")


def test_a_login_counts_through_every_member(product, start_ensemble, properties, connect):
    ensemble = start_ensemble(product, settings=SETTINGS, properties=properties)
    for member in ensemble.peers:
        ann = connect(member, sasl_options=login("ann", "secret"))
        path = ann.create("/private", acl=CREATOR_ALL_ACL, sequence=True)
        ann.set(path, b"mine")
        with pytest.raises(NoAuthError):
            connect(member).set(path, b"theirs")


def test_the_shell_logs_in_to_zookeeper(start_server, properties, jaas):
    server = start_server(Product.ZOOKEEPER, settings=SETTINGS, properties=properties)
    shell = [PADDOCK, "shell", "--server", server.address, "--connect-timeout", "1m"]
    for section in ["Ann", "Bob", "Cy"]:
        result = run(*shell, "--jaas", jaas, "--jaas-section", section, "whoami")
        assert section.lower() in result.stdout, result.stderr
    result = run(*shell, "--jaas", jaas, "--jaas-section", "Guess", "whoami")
    assert "refused the SASL login" in result.stderr
