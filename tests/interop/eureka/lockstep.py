"""Sends each request to two servers, and fails at the first thing that they disagree on."""

import json
from collections import deque
from difflib import unified_diff

from eureka.api import Reply, Request
from eureka.differences import as_paddock_would, blur, is_error
from eureka.documents import JSON, Document
from eureka.server import EurekaServer

HISTORY_LENGTH = 12

# The workload's own timestamps are all far below this, so a larger one came from a clock.
_CLOCK_FLOOR_MS = 10**12
_UNORDERED = {"application", "instance"}
_EVERYTHING = Request("GET", "apps", headers={"Accept": JSON})


class Lockstep:
    def __init__(self, oracle: EurekaServer, subject: EurekaServer) -> None:
        self._oracle = oracle
        self._subject = subject
        self.history: deque[str] = deque(maxlen=HISTORY_LENGTH)

    def step(self, request: Request) -> int:
        """Returns the agreed status. A write is followed by a listing, to blame the right one."""
        self.history.append(f"{request.method} {request.target} {request.headers} {request.body}")
        status = self._compare(request)
        if request.method != "GET":
            self._compare(_EVERYTHING)
        return status

    def _compare(self, request: Request) -> int:
        expected, actual = _ask(self._oracle, request), _ask(self._subject, request)
        if expected != actual:
            lines = unified_diff(_lines(expected), _lines(actual), "real", "ours", lineterm="")
            raise AssertionError("\n".join([f"{request.method} {request.target}", *lines]))
        return int(actual["status"])


def _ask(server: EurekaServer, request: Request) -> Document:
    reply = server.send(request)
    if server.real:
        reply = as_paddock_would(reply, request, server)
    elif reply.status in (400, 415):
        assert reply.media_type == "text/plain", reply
        assert reply.text, "the refusal gives no cause"
    return _comparable(reply, is_delta=request.path.startswith("apps/delta"))


def _comparable(reply: Reply, is_delta: bool) -> Document:
    if is_error(reply) or not reply.text:
        return {"status": reply.status}
    body = reply.document()
    if is_delta:
        # Each server counts in its own way. Clients need a number, and take -1 for "no delta".
        version = body["applications"].pop("versions__delta")
        assert int(version) >= 0
    return {"status": reply.status, "gzipped": reply.gzipped, reply.media_type: _settle("", body)}


def _lines(document: Document) -> list[str]:
    return json.dumps(document, indent=1, sort_keys=True, ensure_ascii=False).splitlines()


def _settle(name: str, value: object) -> object:
    """Removes what depends on a clock, on the order of a hash table, or on a known difference."""
    if isinstance(value, dict):
        if "leaseInfo" in value:
            blur(value)
        return {key: _settle(key, item) for key, item in value.items()}
    if isinstance(value, list):
        items = [_settle(name, item) for item in value]
        return sorted(items, key=_identity) if name in _UNORDERED else items
    if name.endswith("Timestamp") and int(str(value)) > _CLOCK_FLOOR_MS:
        return f"a time, as {type(value).__name__}"
    return value


def _identity(item: object) -> str:
    assert isinstance(item, dict)
    amazon = item.get("dataCenterInfo", {}).get("metadata", {})
    return str(
        item.get("name") or item.get("instanceId") or amazon.get("instance-id") or item["hostName"]
    )
