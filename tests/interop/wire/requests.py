"""Requests, as an opcode and named fields in wire order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from wire import jute
from wire.codes import ANY_VERSION, FIXED_XIDS, NO_OP, Mode, Op


class Acl(NamedTuple):
    permissions: int
    scheme: str | None
    id: str | None


ALL_PERMISSIONS = 31
OPEN_ACL = [Acl(ALL_PERMISSIONS, "world", "anyone")]


class Request:
    def __init__(self, op: int, **fields: Any) -> None:
        self.op = op
        self.fields = fields

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r:.600}" for name, value in self.fields.items())
        return f"{self.op!r}({fields})"

    def frame(self, xid: int) -> bytes:
        return jute.int32(FIXED_XIDS.get(self.op, xid)) + jute.int32(self.op) + self.body()

    def body(self) -> bytes:
        return b"".join(_ENCODERS[name](value) for name, value in self.fields.items())


def read(op: Op, path: str) -> Request:
    return Request(op, path=path, watch=False)


# The opcode decides a node's kind: after a plain one, a container's flag makes a persistent node.
_CREATE_OPS = {
    Mode.CONTAINER: Op.CREATE_CONTAINER,
    Mode.TTL: Op.CREATE_TTL,
    Mode.TTL_SEQUENTIAL: Op.CREATE_TTL,
}


def create(
    path: str,
    data: bytes | None = b"",
    mode: Mode = Mode.PERSISTENT,
    acl: Sequence[Acl] = OPEN_ACL,
    op: Op = Op.CREATE,
    **ttl: int,
) -> Request:
    return Request(_CREATE_OPS.get(mode, op), path=path, data=data, acl=acl, flags=mode, **ttl)


def delete(path: str) -> Request:
    return Request(Op.DELETE, path=path, version=ANY_VERSION)


def set_data(path: str, data: bytes | None) -> Request:
    return Request(Op.SET_DATA, path=path, data=data, version=ANY_VERSION)


def set_acl(path: str, acl: Sequence[Acl]) -> Request:
    return Request(Op.SET_ACL, path=path, acl=acl, version=ANY_VERSION)


def multi(*operations: Request) -> Request:
    return Request(Op.MULTI, operations=operations)


def _acl(entry: Acl) -> bytes:
    return jute.int32(entry.permissions) + jute.string(entry.scheme) + jute.string(entry.id)


def _operations(operations: Sequence[Request]) -> bytes:
    def header(op: int) -> bytes:
        return jute.int32(op) + jute.boolean(op == NO_OP) + jute.int32(-1)

    return b"".join(header(each.op) + each.body() for each in operations) + header(NO_OP)


_paths = partial(jute.vector, encode=jute.string)

# A field's name decides its type, whichever request it is in.
_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "acl": partial(jute.vector, encode=_acl),
    "child_watches": _paths,
    "config_version": jute.int64,
    "credentials": jute.buffer,
    "data": jute.buffer,
    "data_watches": _paths,
    "exist_watches": _paths,
    "flags": jute.int32,
    "joining": jute.string,
    "kind": jute.int32,
    "leaving": jute.string,
    "members": jute.string,
    "operations": _operations,
    "path": jute.string,
    "persistent_watches": _paths,
    "raw": bytes,
    "recursive_watches": _paths,
    "scheme": jute.string,
    "since_zxid": jute.int64,
    "ttl": jute.int64,
    "version": jute.int32,
    "watch": jute.boolean,
}
