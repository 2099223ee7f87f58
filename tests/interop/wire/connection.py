"""A socket that carries length-prefixed frames, and the handshake that opens it."""

import socket
from collections.abc import Iterable
from typing import NamedTuple

from wire import jute

PASSWORD_LENGTH = 16


class Credentials(NamedTuple):
    session_id: int = 0
    password: bytes = bytes(PASSWORD_LENGTH)


class Welcome(NamedTuple):
    protocol_version: int
    timeout_ms: int
    credentials: Credentials
    read_only_byte: bytes


class Connection:
    def __init__(self, host: str, port: int, timeout_seconds: float) -> None:
        self._socket = socket.create_connection((host, port), timeout_seconds)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")

    def shake_hands(
        self, credentials: Credentials, timeout_ms: int, last_zxid: int, read_only_byte: bytes
    ) -> Welcome | None:
        """Returns None if the server closes the connection without a word."""
        fields = [
            jute.int32(0),
            jute.int64(last_zxid),
            jute.int32(timeout_ms),
            jute.int64(credentials.session_id),
            jute.buffer(credentials.password),
            read_only_byte,
        ]
        self.send([b"".join(fields)])
        if (frame := self.receive()) is None:
            return None
        reader = jute.Reader(frame)
        return Welcome(
            protocol_version=reader.int32(),
            timeout_ms=reader.int32(),
            credentials=Credentials(reader.int64(), reader.buffer() or b""),
            read_only_byte=reader.rest(),
        )

    def send(self, frames: Iterable[bytes]) -> None:
        self._socket.sendall(b"".join(map(jute.buffer, frames)))

    def receive(self) -> bytes | None:
        """The next frame, or None once the server has closed the connection."""
        try:
            prefix = self._input.read(4)
        except ConnectionResetError:
            return None
        return self._input.read(jute.Reader(prefix).int32()) if prefix else None

    def set_timeout(self, seconds: float) -> None:
        self._socket.settimeout(seconds)

    def stop_sending(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._input.close()
        self._socket.close()
