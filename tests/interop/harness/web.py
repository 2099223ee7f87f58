"""HTTP requests to the servers that the tests run."""

from urllib.request import ProxyHandler, Request, build_opener

from harness.waiting import PATIENCE_SECONDS


def read_url(request: Request | str) -> bytes:
    # The system's proxy is not for loopback.
    with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
        return bytes(response.read())
