"""Jute's primitive types. A length of -1 is null, which Python spells None.

Strings carry bytes that are not UTF-8 as lone surrogates, in both directions.
"""

import re
import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

NULL_LENGTH = -1

# Java's Jute encodes each half of a pair on its own, where UTF-8 has one sequence.
SURROGATE_PAIR = re.compile(rb"\xed[\xa0-\xaf][\x80-\xbf]\xed[\xb0-\xbf][\x80-\xbf]")


def _join_pair(pair: re.Match[bytes]) -> bytes:
    halves = pair[0].decode(errors="surrogatepass")
    return halves.encode("utf-16", errors="surrogatepass").decode("utf-16").encode()


def boolean(value: bool) -> bytes:
    return bytes([value])


def int32(value: int) -> bytes:
    return struct.pack(">i", value)


def int64(value: int) -> bytes:
    return struct.pack(">q", value)


def buffer(value: bytes | None) -> bytes:
    return int32(NULL_LENGTH) if value is None else int32(len(value)) + value


def string(value: str | None) -> bytes:
    return buffer(None if value is None else value.encode(errors="surrogateescape"))


def vector(items: Sequence[T] | None, encode: Callable[[T], bytes]) -> bytes:
    if items is None:
        return int32(NULL_LENGTH)
    return int32(len(items)) + b"".join(map(encode, items))


class DecodeError(Exception):
    pass


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def boolean(self) -> bool:
        return self._take(1) != b"\0"

    def int32(self) -> int:
        return int.from_bytes(self._take(4), signed=True)

    def int64(self) -> int:
        return int.from_bytes(self._take(8), signed=True)

    def buffer(self) -> bytes | None:
        length = self.int32()
        return None if length == NULL_LENGTH else self._take(length)

    def string(self) -> str | None:
        data = self.buffer()
        if data is None:
            return None
        return SURROGATE_PAIR.sub(_join_pair, data).decode(errors="surrogateescape")

    def vector(self, decode: Callable[[], T]) -> list[T] | None:
        count = self.int32()
        return None if count == NULL_LENGTH else [decode() for _ in range(count)]

    def rest(self) -> bytes:
        return self._take(len(self._data) - self._offset)

    def _take(self, length: int) -> bytes:
        start, self._offset = self._offset, self._offset + length
        if not start <= self._offset <= len(self._data):
            raise DecodeError(f"no {length} bytes at offset {start} of {self._data[:200].hex()}")
        return self._data[start : self._offset]
