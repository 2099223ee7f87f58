"""The harness itself."""

import pytest

from harness.process import Process, ProcessError
from harness.server import Product
from harness.skipping import NO_SKIP, skip


def test_the_callers_variables_do_not_reach_paddock(start_server, connect, monkeypatch):
    # Paddock would read this, and serve nobody who has not logged in.
    for name in ["JAVA_TOOL_OPTIONS", "JAVA_OPTS"]:
        monkeypatch.setenv(name, "-Dzookeeper.sessionRequireClientSASLAuth=true")
    assert connect(start_server(Product.PADDOCK)).exists("/zookeeper")


def test_a_wait_ends_with_the_log_of_a_program_that_exits(tmp_path):
    process = Process(tmp_path / "log")
    process.launch(["sh", "-c", "echo last words; exit 3"])
    with pytest.raises(ProcessError, match=r"(?s)exited with 3.*last words"):
        process.wait_until(lambda: False, "it serves")


def test_a_skip_is_a_failure_under_ci(monkeypatch):
    monkeypatch.setenv(NO_SKIP, "1")
    with pytest.raises(BaseException, match="no such tool") as outcome:
        skip("no such tool")
    assert outcome.type is pytest.fail.Exception
