"""Finds the longest time that a server keeps another client's ping waiting."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from bench.session import Session
from wire.codes import Op
from wire.requests import Request

PING_INTERVAL_SECONDS = 0.002


class Probe:
    seconds = 0.0
    """How long the probe ran."""
    longest_wait_ms = 0.0


@contextmanager
def probing(address: str) -> Iterator[Probe]:
    """Pings from a process of its own, which the caller's work cannot delay."""
    near, far = multiprocessing.Pipe()
    multiprocessing.Process(target=_ping_until_told, args=(address, far), daemon=True).start()
    near.recv()
    probe, started = Probe(), time.monotonic()
    yield probe
    probe.seconds = time.monotonic() - started
    near.send(None)
    probe.longest_wait_ms = near.recv()


def _ping_until_told(address: str, parent: Connection) -> None:
    session, longest, is_told = Session(address), 0.0, False
    parent.send(None)
    while not is_told:
        is_told, started = parent.poll(PING_INTERVAL_SECONDS), time.monotonic()
        session.call(Request(Op.PING))
        longest = max(longest, time.monotonic() - started)
    session.end()
    parent.send(1000 * longest)
