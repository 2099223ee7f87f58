"""A session that pipelines requests, tells null data from empty, and never reconnects unasked."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from harness.logins import SUPER_LOGIN, SUPER_PROPERTY
from harness.server import HOST, Server
from harness.waiting import PATIENCE_SECONDS
from wire import jute
from wire.codes import Error, Op
from wire.connection import Connection, Credentials
from wire.requests import Request, read

# What every server here is started with.
PROPERTIES = {
    **SUPER_PROPERTY,
    "zookeeper.extendedTypesEnabled": "true",
    "znode.container.checkIntervalMs": "50",
}

LONGEST_TIMEOUT_MS = 2**31 - 1
MAX_IN_FLIGHT = 500


class SessionRefusedError(Exception):
    pass


class Reply(NamedTuple):
    error: int
    body: jute.Reader


class Session:
    """Leaving a `with` block drops the connection, and the session lives on."""

    def __init__(self, server: Server, resume: Credentials | None = None) -> None:
        self._connection = Connection(HOST, server.port, PATIENCE_SECONDS)
        welcome = self._connection.shake_hands(
            resume or Credentials(), LONGEST_TIMEOUT_MS, last_zxid=0, read_only_byte=b"\0"
        )
        if welcome is None or welcome.timeout_ms <= 0:
            self._connection.close()
            raise SessionRefusedError(resume)
        self.credentials = welcome.credentials
        self.run(Request(Op.AUTH, kind=0, scheme="digest", credentials=SUPER_LOGIN.encode()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def send(self, requests: Sequence[Request]) -> None:
        self._connection.send(request.frame(xid=1) for request in requests)

    def receive(self) -> Reply:
        if (frame := self._connection.receive()) is None:
            raise ConnectionError("the server closed the connection")
        reader = jute.Reader(frame)
        _xid, _zxid, error = reader.int32(), reader.int64(), reader.int32()
        return Reply(Error.named(error), reader)

    def call(self, *requests: Request) -> list[Reply]:
        replies: list[Reply] = []
        for start in range(0, len(requests), MAX_IN_FLIGHT):
            batch = requests[start : start + MAX_IN_FLIGHT]
            self.send(batch)
            replies.extend(self.receive() for _ in batch)
        return replies

    def run(self, *requests: Request) -> list[jute.Reader]:
        """Makes requests that must succeed."""
        replies = self.call(*requests)
        for request, reply in zip(requests, replies, strict=True):
            assert reply.error == Error.OK, f"{request} failed with {reply.error!r}"
        return [reply.body for reply in replies]

    def data(self, path: str) -> bytes | None:
        return self.run(read(Op.GET_DATA, path))[0].buffer()

    def exists(self, path: str) -> bool:
        return self.call(read(Op.EXISTS, path))[0].error != Error.NO_NODE

    def end(self) -> None:
        self.run(Request(Op.CLOSE_SESSION))
