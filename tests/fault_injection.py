"""Calls a function before each write, so that a test can copy the files or fail there. Runs are replayable.

A write is a file operation of Python's, or an SQLite commit, whose own atomicity is SQLite's to test.
"""

import os
import sqlite3
import sys
from contextlib import contextmanager, suppress

_callbacks = []


def _notify():
    if _callbacks:
        callback = _callbacks.pop()  # so that its own writes do not count
        try:
            callback()
        finally:
            _callbacks.append(callback)


def _audit(event, arguments):
    is_write = event in ("os.rename", "os.remove", "os.truncate", "os.mkdir")
    if _callbacks and (is_write or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
        _notify()


sys.addaudithook(_audit)


class _Connection(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._committed_changes = 0

    def __exit__(self, error_type, *details):
        if not error_type and self.total_changes != self._committed_changes:
            self._committed_changes = self.total_changes
            try:
                _notify()
            except OSError as error:
                self.rollback()
                failure = sqlite3.OperationalError("disk I/O error")
                failure.sqlite_errorcode = sqlite3.SQLITE_IOERR
                raise failure from error
        return super().__exit__(error_type, *details)


def install(monkeypatch):
    """Makes commits observable, and turns off the flushes that only a real power cut needs."""
    connect = sqlite3.connect

    def connect_observably(*arguments, **options):
        connection = connect(*arguments, **options, factory=_Connection)
        with suppress(sqlite3.DatabaseError, UnicodeDecodeError):  # a test may have corrupted it
            connection.execute("PRAGMA synchronous = OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_observably)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@contextmanager
def before_each_write(callback):
    _callbacks.append(callback)
    try:
        yield
    finally:
        _callbacks.clear()
