"""kazoo's recipes, against a server that stays up."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from threading import Event, Thread

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import make_digest_acl

from harness.waiting import PATIENCE_SECONDS, wait_until


def test_the_server_reports_a_3_9_version(server, connect):
    assert connect(server).server_version()[:2] == (3, 9)


def test_a_lock_serialises_increments(server, connect, path):
    clients = [connect(server) for _ in range(4)]
    clients[0].create(path, b"0")

    def increment(client):
        lock = client.Lock(f"{path}/lock")
        for _ in range(25):
            assert lock.acquire(timeout=PATIENCE_SECONDS)
            client.set(path, b"%d" % (int(client.get(path)[0]) + 1))
            lock.release()

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(increment, clients))
    assert clients[0].get(path)[0] == b"100"


def test_a_lock_passes_on_when_its_holder_closes(server, connect, path):
    holder = connect(server)
    assert holder.Lock(path).acquire()
    lock = connect(server).Lock(path)
    assert not lock.acquire(blocking=False)
    holder.stop()
    assert lock.acquire(timeout=PATIENCE_SECONDS)


def test_an_election_promotes_contenders_in_order(server, connect, path):
    leaders = Queue()
    resignations = {name: Event() for name in ["first", "second", "third"]}

    def lead(name):
        leaders.put(name)
        resignations[name].wait(PATIENCE_SECONDS)

    contenders = connect(server).Election(path).contenders
    for name in resignations:
        election = connect(server).Election(path, name)
        Thread(target=election.run, args=(lead, name), daemon=True).start()
        wait_until(lambda name=name: name in contenders(), f"{name} stands")

    for name, resignation in resignations.items():
        assert leaders.get(timeout=PATIENCE_SECONDS) == name
        assert contenders()[0] == name
        assert leaders.empty()
        resignation.set()
    wait_until(lambda: not contenders(), "everyone has resigned")


def test_a_queue_delivers_by_priority_then_age(server, connect, path):
    producer, consumer = (connect(server).Queue(path) for _ in range(2))
    producer.put(b"old")
    producer.put(b"new")
    producer.put(b"urgent", priority=1)
    assert [consumer.get() for _ in range(4)] == [b"urgent", b"old", b"new", None]


def test_a_locking_queue_redelivers_what_a_lost_consumer_held(server, connect, path):
    lost = connect(server)
    queue = connect(server).LockingQueue(path)
    queue.put_all([b"one", b"two"])
    assert lost.LockingQueue(path).get(PATIENCE_SECONDS) == b"one"
    assert queue.get(PATIENCE_SECONDS) == b"two"
    assert queue.consume()

    lost.stop()
    assert queue.get(PATIENCE_SECONDS) == b"one"
    assert queue.consume()
    assert len(queue) == 0


def test_a_digest_acl_admits_only_its_user(server, connect, path):
    alice = connect(server, auth_data=[("digest", "alice:apple")])
    alice.create(path, b"secret", acl=[make_digest_acl("alice", "apple", all=True)])
    assert alice.get(path)[0] == b"secret"
    with pytest.raises(NoAuthError):
        connect(server).get(path)
