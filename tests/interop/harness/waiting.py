"""Waiting for things that announce themselves in no other way."""

import time
from collections.abc import Callable

# Only a hang lasts this long, however busy the machine is.
PATIENCE_SECONDS = 60
POLL_SECONDS = 0.02


def wait_until(
    condition: Callable[[], object],
    what: str,
    patience_seconds: float = PATIENCE_SECONDS,
    poll_seconds: float = POLL_SECONDS,
) -> None:
    deadline = time.monotonic() + patience_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(poll_seconds)
