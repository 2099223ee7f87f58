"""The logs and snapshots in a data directory."""

from pathlib import Path

from wire.jute import DecodeError, Reader

HEADER_BYTES = 16


def zxid_of(file: Path) -> int:
    return int(file.name.split(".")[1], 16)


def listed(kind: str, directory: Path) -> list[Path]:
    """The logs or the snapshots, oldest first."""
    return sorted(directory.glob(f"version-2/{kind}.*"), key=zxid_of)


def is_fuzzy(snapshot: Path) -> bool:
    """Whether the snapshot is whole, and shows a write from after the zxid in its name."""
    reader = Reader(snapshot.read_bytes()[HEADER_BYTES:])
    newest = 0
    try:
        _sessions = reader.vector(lambda: (reader.int64(), reader.int32()))
        _acls = reader.vector(lambda: (reader.int64(), reader.vector(lambda: _acl(reader))))
        while reader.buffer() != b"/":
            _data, _acl_id = reader.buffer(), reader.int64()
            _czxid, mzxid, _ctime, _mtime = (reader.int64() for _ in range(4))
            _versions = [reader.int32() for _ in range(3)]
            _owner, pzxid = reader.int64(), reader.int64()
            newest = max(newest, mzxid, pzxid)
        _seal = reader.int64(), reader.buffer()
    except DecodeError:
        return False
    return newest > zxid_of(snapshot)


def remove_snapshots_after(snapshot: Path) -> None:
    for other in listed("snapshot", snapshot.parents[1]):
        if zxid_of(other) > zxid_of(snapshot):
            other.unlink()


def _acl(reader: Reader) -> object:
    return reader.int32(), reader.buffer(), reader.buffer()
