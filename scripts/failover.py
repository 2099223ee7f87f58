"""Signals an ensemble's leader, and prints as JSON how long writes then took to resume.

usage: failover.py KILL|STOP LEADER_PID FOLLOWER_HOST:PORT...

Each follower has one session that writes without a pause. When it loses its connection it comes
back within milliseconds, so the figure holds no client library's back-off.
"""

import json
import os
import signal
import sys
import time
from contextlib import closing, suppress
from itertools import pairwise
from threading import Thread

from wire.codes import Error, Op
from wire.connection import Connection, Credentials
from wire.jute import Reader
from wire.requests import Request

WRITE = Request(Op.SET_DATA, path="/", data=b"probe", version=-1).frame(xid=1)
SESSION_TIMEOUT_MS = 30_000
PATIENCE_SECONDS = 60
# A ZooKeeper between roles may accept a connection and forget it.
HANDSHAKE_SECONDS = 0.1
# Any less, and refusing the prober takes time from the election.
REDIAL_SECONDS = 0.005
# More than can be under way when the signal lands.
STEADY_WRITES = 50


def write_for_ever(address: str, acknowledged: list[float]) -> None:
    host, port = address.rsplit(":", 1)
    credentials = Credentials()
    while True:
        with suppress(OSError), closing(Connection(host, int(port), HANDSHAKE_SECONDS)) as link:
            if welcome := link.shake_hands(credentials, SESSION_TIMEOUT_MS, 0, b"\0"):
                credentials = welcome.credentials
                link.set_timeout(PATIENCE_SECONDS)
                while write(link):
                    acknowledged.append(time.monotonic())
        time.sleep(REDIAL_SECONDS)


def write(link: Connection) -> bool:
    link.send([WRITE])
    if (frame := link.receive()) is None:
        return False
    reply = Reader(frame)
    _xid, _zxid, error = reply.int32(), reply.int64(), reply.int32()
    return error == Error.OK


def await_writes(acknowledged: list[float]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    enough = len(acknowledged) + STEADY_WRITES
    while len(acknowledged) < enough:
        if time.monotonic() > deadline:
            sys.exit(f"failover.py: no steady writes in {PATIENCE_SECONDS} s")
        time.sleep(0.05)


def main(signal_name: str, leader_pid: str, *followers: str) -> None:
    acknowledged: list[float] = []
    for address in followers:
        Thread(target=write_for_ever, args=(address, acknowledged), daemon=True).start()
    time.sleep(0.5)
    await_writes(acknowledged)

    signalled = time.monotonic()
    os.kill(int(leader_pid), signal.Signals[f"SIG{signal_name}"])
    await_writes(acknowledged)

    # The first answers may be the old leader's work, so the outage is the longest silence.
    moments = [signalled, *sorted(moment for moment in acknowledged if moment > signalled)]
    _, resumed = max(pairwise(moments), key=lambda pair: pair[1] - pair[0])
    print(json.dumps({"ms": round(1000 * (resumed - signalled))}, separators=(",", ":")))


if __name__ == "__main__":
    main(*sys.argv[1:])
