"""All that a server shows of its tree, with nothing normalised."""

import struct
from collections.abc import Collection
from typing import NamedTuple

from harness.server import Server
from takeover.session import Session
from wire.codes import Op
from wire.jute import Reader
from wire.requests import Request, read

STAT = struct.Struct(">qqqqiiiqiiq")


class Node(NamedTuple):
    data: bytes | None
    acl: str
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    owner: int
    data_length: int
    children: int
    pzxid: int


Tree = dict[str, Node]


def read_tree(server: Server) -> Tree:
    tree: Tree = {}
    with Session(server) as session:
        session.run(Request(Op.SYNC, path="/"))
        level = ["/"]
        while level:
            contents = session.run(*(read(Op.GET_DATA, path) for path in level))
            acls = session.run(*(Request(Op.GET_ACL, path=path) for path in level))
            for path, content, acl in zip(level, contents, acls, strict=True):
                tree[path] = Node(content.buffer(), _acl(acl), *STAT.unpack(content.rest()))
            parents = [path for path in level if tree[path].children]
            listings = session.run(*(read(Op.GET_CHILDREN, path) for path in parents))
            level = [
                f"{parent.rstrip('/')}/{name}"
                for parent, listing in zip(parents, listings, strict=True)
                for name in listing.vector(listing.string) or []
            ]
        session.end()
    return tree


def assert_serves(server: Server, expected: Tree, apart_from: Collection[str] = ()) -> None:
    found = read_tree(server)
    paths = (expected.keys() | found.keys()) - set(apart_from)
    if "/zookeeper/config" not in expected:
        # 3.4 has no such node, and Paddock adds it.
        paths -= {"/zookeeper", "/zookeeper/config"}
    differences = [
        f"{path}\n  was {expected.get(path)}\n  is  {found.get(path)}"
        for path in sorted(paths)
        if expected.get(path) != found.get(path)
    ]
    assert not differences, "\n".join([f"{len(differences)} nodes differ:", *differences[:10]])


def _acl(reader: Reader) -> str:
    entries = reader.vector(lambda: f"{reader.int32()}:{reader.string()}:{reader.string()}")
    return ",".join(entries or [])
