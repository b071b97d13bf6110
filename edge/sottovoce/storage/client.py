"""How a command reaches the store: over the socket of whichever process holds it, or by holding it itself."""

import contextlib
import functools
import operator
import os
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, cast

import msgspec

from sottovoce import errors
from sottovoce.config import Config
from sottovoce.errors import SottovoceError, StorageError
from sottovoce.storage import recording_requests  # noqa: F401  (its requests join _ANY_REQUEST)
from sottovoce.storage.data_directory import SOCKET_FILE
from sottovoce.storage.requests import Request
from sottovoce.storage.session import StoreBusyError
from sottovoce.storage.store import Store
from sottovoce.system.channel import Channel

REQUEST_TIMEOUT_S = 3600  # a repair reads every file
_TRANSFER_TIMEOUT_S, _HANDOVER_TIMEOUT_S = 10, 30
_ANY_REQUEST = functools.reduce(operator.or_, Request.__subclasses__())


class StoreClient(Protocol):
    def __call__[Reply](self, request: Request[Reply], /) -> Reply: ...


class _Response(msgspec.Struct):
    value: Any = None
    error_type: str = ""  # the name of a class in `sottovoce.errors`
    message: str = ""


@contextlib.contextmanager
def _open_address(data: str) -> Iterator[str]:
    """A socket's path has at most 107 bytes, so it is named through a descriptor of its directory."""
    descriptor = os.open(data, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_FILE}"
    finally:
        os.close(descriptor)


def _describe_error(error: Exception) -> _Response:
    known = (kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return _Response(error_type=next(known, StorageError).__name__, message=str(error))


@contextlib.contextmanager
def serve_requests(data: str, handle: Callable[[Request[Any]], object]) -> Iterator[None]:
    """Answers each request on the socket of the data directory `data` with `handle`, in a thread of its own."""

    def answer(connection: socket.socket, *_: object) -> Any:
        channel = Channel(connection)
        with contextlib.suppress(ConnectionError, TimeoutError, msgspec.DecodeError):
            request = channel.receive(_ANY_REQUEST, _TRANSFER_TIMEOUT_S)
            try:
                response = _Response(handle(request))
            except (SottovoceError, OSError) as error:
                response = _describe_error(error)
            channel.send(response, _TRANSFER_TIMEOUT_S)

    path = Path(data) / SOCKET_FILE
    path.unlink(missing_ok=True)
    with _open_address(data) as address, socketserver.ThreadingUnixStreamServer(address, answer) as server:
        path.chmod(0o600)  # the umask has kept the group from connecting until now
        stop_event = threading.Event()

        def accept_connections() -> None:
            while not stop_event.is_set():
                server.handle_request()

        (thread := threading.Thread(target=accept_connections, daemon=True)).start()
        try:
            yield
        finally:
            stop_event.set()
            with socket.socket(socket.AF_UNIX) as wakeup, contextlib.suppress(OSError):
                wakeup.connect(address)
            thread.join(1)
            with contextlib.suppress(OSError):
                path.unlink()


def send_request[Reply](data: str, request: Request[Reply], timeout_s: float = REQUEST_TIMEOUT_S) -> Reply:
    """Raises ConnectionError or FileNotFoundError if no process holds the data directory `data`."""
    with _open_address(data) as address, socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        connection.connect(address)
        channel = Channel(connection)
        channel.send(request, timeout_s)
        response = channel.receive(_Response, timeout_s)
    if response.error_type:
        raise getattr(errors, response.error_type, SottovoceError)(response.message)
    return cast(Reply, msgspec.convert(response.value, request.reply))


@contextlib.contextmanager
def connect_store(config: Config) -> Iterator[StoreClient]:
    """Yields a function that executes requests. If the holder exits meanwhile, this process takes its place."""
    own_store: Store | None = None
    opening_lock = threading.Lock()

    def execute[Reply](request: Request[Reply]) -> Reply:
        deadline = time.monotonic() + _HANDOVER_TIMEOUT_S
        while not own_store:
            with contextlib.suppress(ConnectionError, FileNotFoundError):
                return send_request(config.data, request)
            try:
                open_store()
            except StoreBusyError:  # its holder is starting or stopping
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
        return request.apply(own_store)

    def open_store() -> None:
        nonlocal own_store
        with opening_lock:
            if not own_store:
                store = resources.enter_context(contextlib.closing(Store(config)))
                store.run_startup_maintenance()
                resources.enter_context(serve_requests(config.data, lambda request: request.apply(store)))
                own_store = store

    with contextlib.ExitStack() as resources:
        yield execute
