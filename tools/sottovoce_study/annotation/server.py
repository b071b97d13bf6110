"""Binds the web application to a port: on loopback, or with TLS."""

import ipaddress
import socket
import ssl
from typing import Any

import flask
from cheroot import wsgi
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter

from sottovoce.config import AnnotationSettings
from sottovoce.errors import ConfigError


class _DeferredHandshakeAdapter(BuiltinSSLAdapter):
    """Cheroot does the TLS handshake in its accept thread, where one silent client would block all others."""

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, Any]]:
        tls_socket = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return tls_socket, {"wsgi.url_scheme": "https", "HTTPS": "on"}


class _HandshakingConnection(HTTPConnection):
    def communicate(self) -> bool:
        """Runs in a worker thread, for each request. A completed handshake is not repeated."""
        if isinstance(self.socket, ssl.SSLSocket):
            try:
                self.socket.do_handshake()
            except OSError:
                return False
        return bool(super().communicate())  # type: ignore[no-untyped-call]


class _Server(wsgi.Server):
    ConnectionClass = _HandshakingConnection

    def process_conn(self, conn: HTTPConnection) -> None:
        """Parks a new connection with the idle ones until it is readable, so that it occupies no worker."""
        if conn.last_used is None:
            self.put_conn(conn)
        else:
            super().process_conn(conn)


def bind_server(app: flask.Flask, settings: AnnotationSettings) -> tuple[wsgi.Server, str]:
    """Returns a server that is bound but not yet serving, and its URL."""
    if not (settings.certificate or _is_loopback(settings.address)):
        raise ConfigError(f"{settings.address} is not loopback: set annotation.certificate and annotation.key, for TLS")
    server = _Server((settings.address, settings.port), app, numthreads=24, request_queue_size=128)
    server.max_request_header_size = 1 << 16
    if settings.certificate:
        try:
            server.ssl_adapter = _DeferredHandshakeAdapter(settings.certificate, settings.key or settings.certificate)
        except OSError as error:
            raise ConfigError(f"annotation.certificate or annotation.key cannot be loaded: {error}") from error
    server.prepare()
    host = f"[{settings.address}]" if ":" in settings.address else settings.address
    return server, f"{'https' if settings.certificate else 'http'}://{host}:{server.bind_addr[1]}/"


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"
