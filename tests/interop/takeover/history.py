"""Writes that leave every kind of record in a server's files."""

from typing import NamedTuple

from harness.logins import digest
from harness.server import Product, Server
from harness.waiting import wait_until
from takeover.session import Session
from takeover.tree import read_tree
from wire import jute
from wire.codes import MAX_TTL_MS, Error, Mode, Op
from wire.connection import Credentials
from wire.requests import (
    ALL_PERMISSIONS,
    OPEN_ACL,
    Acl,
    Request,
    create,
    delete,
    multi,
    set_acl,
    set_data,
)

GUARDED = [Acl(ALL_PERMISSIONS, "digest", digest("ann:secret")), Acl(1, "ip", "192.0.2.1")]


class Member(NamedTuple):
    """A session that is still open, and its ephemeral node."""

    credentials: Credentials
    path: str


def write_every_transaction(server: Server, root: str) -> Member:
    with Session(server) as session:
        session.run(create(root))
        _write_nodes(session, root)
        _write_multis(session, root)
        _write_errors(session, root)
        if has_containers(server):
            _write_containers(session, root)
        with Session(server) as leaver:
            leaver.run(*(create(f"{root}/left-{n}", mode=Mode.EPHEMERAL) for n in range(3)))
            leaver.end()
        session.run(create(f"{root}/member", b"here", Mode.EPHEMERAL))
        return Member(session.credentials, f"{root}/member")


def assert_resumes(server: Server, member: Member) -> None:
    with Session(server, member.credentials) as session:
        assert session.credentials == member.credentials
        assert session.data(member.path) == b"here"


def assert_closing_removes_the_ephemeral(server: Server, member: Member) -> None:
    with Session(server, member.credentials) as session:
        session.end()
    assert member.path not in read_tree(server)


def send_undecodable_request(server: Server, member: Member) -> None:
    """A single ZooKeeper logs this under the zxid before it. An ensemble never answers."""
    with Session(server, member.credentials) as session:
        (reply,) = session.call(Request(Op.CREATE, raw=jute.int32(100)))
        assert reply.error == Error.MARSHALLING, reply


def has_containers(server: Server) -> bool:
    return server.product is Product.PADDOCK or not (server.release or "").startswith("3.4.")


def _write_nodes(session: Session, root: str) -> None:
    session.run(
        create(f"{root}/null", None),
        create(f"{root}/empty", b""),
        create(f"{root}/bytes", bytes(range(256))),
        create(f"{root}/größe-名前", b"text"),
        create(f"{root}/nulled", b"data"),
        set_data(f"{root}/nulled", None),
        create(f"{root}/emptied", None),
        set_data(f"{root}/emptied", b""),
        create(f"{root}/guarded", acl=GUARDED),
        create(f"{root}/opened", acl=GUARDED),
        set_acl(f"{root}/opened", OPEN_ACL),
        set_acl(f"{root}/empty", GUARDED[::-1]),
        create(f"{root}/queue"),
        *[create(f"{root}/queue/item-", mode=Mode.PERSISTENT_SEQUENTIAL)] * 3,
        delete(f"{root}/queue/item-0000000001"),
        set_data("/", root.encode()),
    )


def _write_multis(session: Session, root: str) -> None:
    session.run(
        multi(
            create(f"{root}/multi"),
            create(f"{root}/multi/brief"),
            Request(Op.CHECK, path=f"{root}/multi", version=0),
            set_data(f"{root}/multi", b"set"),
            delete(f"{root}/multi/brief"),
        ),
        multi(),
    )
    # The header of a multi that failed would show no error.
    assert session.data(f"{root}/multi") == b"set"
    # The log keeps the operations that came before the failure.
    session.call(multi(create(f"{root}/undone"), delete(f"{root}/missing"), delete(f"{root}/null")))
    assert not session.exists(f"{root}/undone")


def _write_errors(session: Session, root: str) -> None:
    errors = [reply.error for reply in session.call(create(root), delete(root))]
    assert errors == [Error.NODE_EXISTS, Error.NOT_EMPTY], errors


def _write_containers(session: Session, root: str) -> None:
    for name in ["container", "reaped"]:
        container = create(f"{root}/{name}", mode=Mode.CONTAINER)
        session.run(container, create(f"{root}/{name}/child", op=Op.CREATE2))
    session.run(
        delete(f"{root}/reaped/child"),
        create(f"{root}/lasting", mode=Mode.TTL, ttl=MAX_TTL_MS),
        create(f"{root}/lapsed", mode=Mode.TTL, ttl=1),
    )
    wait_until(lambda: not session.exists(f"{root}/reaped"), "the container is reaped")
    wait_until(lambda: not session.exists(f"{root}/lapsed"), "the TTL node is reaped")
