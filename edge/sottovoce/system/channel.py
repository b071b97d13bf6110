"""Typed messages over a socket, between a command and the daemon or the daemon and its children."""

import socket
from typing import Any

import msgspec

MAX_MESSAGE_BYTES = 256 << 20  # a user's speaker model is the largest


class Channel:
    """Raises TimeoutError if the peer exceeds `timeout_s`, and ConnectionError if it has disconnected."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def send(self, message: object, timeout_s: float | None = None) -> None:
        body = msgspec.msgpack.encode(message)
        self._socket.settimeout(timeout_s)
        self._socket.sendall(len(body).to_bytes(4))
        self._socket.sendall(body)

    def receive(self, message_type: Any, timeout_s: float | None = None) -> Any:
        self._socket.settimeout(timeout_s)
        size = int.from_bytes(self._read_exactly(4))
        if size > MAX_MESSAGE_BYTES:
            raise ConnectionError(f"a message of {size} bytes exceeds the limit of {MAX_MESSAGE_BYTES}")
        return msgspec.msgpack.decode(self._read_exactly(size), type=message_type)

    def _read_exactly(self, size: int) -> bytearray:
        data = bytearray(size)
        remaining = memoryview(data)
        while remaining:
            if not (byte_count := self._socket.recv_into(remaining)):
                raise ConnectionError("the other process has ended")
            remaining = remaining[byte_count:]
        return data

    def close(self) -> None:
        self._socket.close()
