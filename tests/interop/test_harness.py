"""The harness itself."""

from harness.server import Product


def test_the_callers_variables_do_not_reach_paddock(start_server, connect, monkeypatch):
    # Paddock would read this, and serve nobody who has not logged in.
    for name in ["JAVA_TOOL_OPTIONS", "JAVA_OPTS"]:
        monkeypatch.setenv(name, "-Dzookeeper.sessionRequireClientSASLAuth=true")
    assert connect(start_server(Product.PADDOCK)).exists("/zookeeper")
