"""Annotators' access tokens and the log of their downloads, in the label database."""

import hashlib
import secrets
import sqlite3
from dataclasses import dataclass

from sottovoce import clock
from sottovoce.errors import NotFoundError

_TOKEN_BYTES = 24


@dataclass(frozen=True)
class Annotator:
    name: str
    expires: float  # Unix seconds
    may_download: bool


def _hash_token(token: str) -> str:
    """A token has 192 random bits, so its hash needs no salt or key stretching."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class TokenRegistry:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def issue_token(self, name: str, expires: float, *, may_download: bool) -> str:
        """Returns a new token for `name`, valid until the Unix time `expires`. It replaces any earlier one."""
        token = secrets.token_hex(_TOKEN_BYTES)
        with self._connection:
            row = name, _hash_token(token), expires, may_download
            self._connection.execute("REPLACE INTO annotators VALUES (?, ?, ?, ?)", row)
        return token

    def revoke_token(self, name: str) -> None:
        with self._connection:
            if not self._connection.execute("UPDATE annotators SET expires = 0 WHERE name = ?", (name,)).rowcount:
                raise NotFoundError(f"no annotator is named {name!r}")

    def authenticate_token(self, token: str) -> Annotator | None:
        """Returns the holder of `token`, or None if it is unknown, expired or revoked."""
        query = "SELECT name, expires, may_download FROM annotators WHERE token_hash = ? AND expires > ?"
        row = self._connection.execute(query, (_hash_token(token), clock.get_time())).fetchone()
        return Annotator(row[0], row[1], bool(row[2])) if row else None

    def list_annotators(self) -> list[Annotator]:
        rows = self._connection.execute("SELECT name, expires, may_download FROM annotators ORDER BY name")
        return [Annotator(name, expires, bool(may_download)) for name, expires, may_download in rows]

    def log_download(self, name: str, part: int, byte_range: str) -> None:
        with self._connection:
            row = clock.get_time(), name, part, byte_range
            self._connection.execute("INSERT INTO downloads VALUES (?, ?, ?, ?)", row)

    def list_downloads(self, name: str) -> list[tuple[float, int, str]]:
        """Returns the Unix time, part number and byte range of each download by `name`, oldest first."""
        query = "SELECT time, part, byte_range FROM downloads WHERE annotator = ?"
        return self._connection.execute(query, (name,)).fetchall()
