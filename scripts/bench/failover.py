"""Times an ensemble's outage when its leader is signalled.

Each follower has one session that writes without a pause. When it loses its connection it comes
back within milliseconds, so the figure holds no client library's back-off.
"""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import pairwise
from signal import Signals
from threading import Event, Thread

from bench.program import BenchError, Program
from bench.session import Session
from wire.codes import Op
from wire.requests import Request

WRITE = Request(Op.SET_DATA, path="/", data=b"probe", version=-1)
PATIENCE_SECONDS = 60
# A ZooKeeper between roles may accept a connection and forget it.
HANDSHAKE_SECONDS = 0.1
# With a shorter wait, refusing these sessions would take CPU time from the election.
REDIAL_SECONDS = 0.005
# More writes than can be in flight when the signal lands, so that some are the new leader's.
STEADY_WRITES = 50


def outage_ms(leader: Program, signal: Signals, followers: Sequence[str]) -> float:
    acknowledged: list[float] = []
    done = Event()
    for address in followers:
        Thread(target=write_until, args=(done, address, acknowledged), daemon=True).start()
    time.sleep(0.5)
    await_writes(acknowledged)

    signalled = time.monotonic()
    leader.send_signal(signal)
    await_writes(acknowledged)
    done.set()

    # The first answers may be the old leader's work, so the outage is the longest silence.
    moments = [signalled, *sorted(moment for moment in acknowledged if moment > signalled)]
    _, resumed = max(pairwise(moments), key=lambda pair: pair[1] - pair[0])
    return 1000 * (resumed - signalled)


def write_until(done: Event, address: str, acknowledged: list[float]) -> None:
    credentials = None
    while not done.wait(REDIAL_SECONDS):
        with (
            suppress(OSError, BenchError),
            closing(Session(address, 30_000, credentials, HANDSHAKE_SECONDS)) as session,
        ):
            credentials = session.credentials
            while not done.is_set():
                session.call(WRITE)
                acknowledged.append(time.monotonic())


def await_writes(acknowledged: list[float]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    enough = len(acknowledged) + STEADY_WRITES
    while len(acknowledged) < enough:
        if time.monotonic() > deadline:
            raise BenchError(f"no steady writes in {PATIENCE_SECONDS} s")
        time.sleep(0.05)
