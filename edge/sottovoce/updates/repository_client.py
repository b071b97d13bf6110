"""Downloads verified files from a TUF repository, on a web server or in a directory."""

import hashlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from tuf.api import exceptions
from tuf.api.metadata import TargetFile
from tuf.ngclient import FetcherInterface, Updater, Urllib3Fetcher
from urllib3.exceptions import NewConnectionError

from sottovoce import clock
from sottovoce.errors import AuthenticationError, ConflictError, CorruptDataError, NotFoundError, TransferError
from sottovoce.updates.rollout import PLAN_TARGET, RolloutPlan
from sottovoce.updates.software_environment import SOFTWARE_DIRECTORY

MAX_TEXT_BYTES = 1 << 20
SOCKET_TIMEOUT_S = 30
_CAUSES = {
    exceptions.UnsignedMetadataError: "not signed by the study's keys",
    exceptions.BadVersionNumberError: "older than what this box has seen",
    exceptions.ExpiredMetadataError: "the repository has expired and must be renewed",
    exceptions.LengthOrHashMismatchError: "a file differs from what was signed",
    exceptions.DownloadLengthMismatchError: "a file is longer than what was signed",
    exceptions.DownloadHTTPError: "the repository is not at that address, or is incomplete",
    exceptions.SlowRetrievalError: "the server stalled",
}


class RepositoryClient:
    def __init__(self, updater: Updater) -> None:
        self._updater = updater

    def get_target(self, name: str, max_bytes: int) -> TargetFile:
        """Returns the signed length and hash of the file `name`."""
        if not (target := self._updater.get_targetinfo(name)):
            raise NotFoundError(f"the repository has no {name}")
        if target.length > max_bytes:
            raise TransferError(f"{name} has {target.length} bytes; the limit is {max_bytes}")
        return target

    def download_target(self, name: str, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
        path = Path(self._updater.download_target(self.get_target(name, max_bytes)))
        content = path.read_bytes()
        path.unlink()
        return content

    def download_plan(self) -> RolloutPlan:
        return msgspec.json.decode(self.download_target(PLAN_TARGET), type=RolloutPlan)


@contextmanager
def open_repository(source: str, root_file: Path, work_directory: Path, timeout_s: float) -> Iterator[RepositoryClient]:
    """Opens the URL or directory `source`, with `root_file` as the root of trust. Only the main thread may call it.

    `work_directory` keeps the trusted metadata between calls. `timeout_s` limits the whole `with` block.
    """
    if clock.get_time() < clock.MIN_VALID_TIME_S:
        raise ConflictError("waiting for the clock to be set")
    is_url = source.startswith(("http://", "https://"))
    fetcher = Urllib3Fetcher(min(SOCKET_TIMEOUT_S, int(timeout_s))) if is_url else _DirectoryFetcher()
    source, root = source.rstrip("/"), root_file.read_bytes()
    # Each root of trust has its own version history, so a box that moves to another study starts afresh.
    metadata_directory = work_directory / f"metadata-{hashlib.sha256(root).hexdigest()[:12]}"
    metadata_directory.mkdir(parents=True, exist_ok=True)
    try:
        with _enforce_deadline(timeout_s):
            locations = str(metadata_directory), f"{source}/metadata", str(work_directory), f"{source}/targets"
            yield RepositoryClient(Updater(*locations, fetcher, bootstrap=root))
    except exceptions.RepositoryError as error:
        raise AuthenticationError(_describe_error(error)) from error
    except exceptions.DownloadError as error:
        raise TransferError(_describe_error(error)) from error
    except msgspec.DecodeError as error:
        raise CorruptDataError(f"the repository holds a file that this release cannot read ({error})") from error


def find_repositories(directory: Path) -> list[str]:
    """Returns the model repositories in `directory` and up to two levels below it, the shallowest first."""
    patterns = ("*/" * depth + "metadata/timestamp.json" for depth in range(3))
    repositories = [path.parents[1] for pattern in patterns for path in sorted(directory.glob(pattern))]
    return [str(path) for path in repositories if path.name != SOFTWARE_DIRECTORY or path.parent not in repositories]


class _DirectoryFetcher(FetcherInterface):
    """Reads a repository on a local file system, so that it passes the same checks as one on a server."""

    def _fetch(self, url: str) -> Iterator[bytes]:
        if not Path(url).is_file():
            raise exceptions.DownloadHTTPError(f"{url} is missing", 404)
        return self._read_chunks(Path(url))

    @staticmethod
    def _read_chunks(path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(1 << 16), b"")


@contextmanager
def _enforce_deadline(timeout_s: float) -> Iterator[None]:
    """A server that sends one byte at a time never triggers a socket timeout."""

    def raise_timeout(*_: object) -> None:
        raise exceptions.SlowRetrievalError(f"the download stalled: it did not finish in {timeout_s:.0f} s")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def _describe_error(error: Exception) -> str:
    if isinstance(reason := getattr(error.__cause__, "reason", None), NewConnectionError):
        return f"no connection to the server ({str(reason).rpartition(': ')[2]})"
    cause = next((text for error_type, text in _CAUSES.items() if isinstance(error, error_type)), "")
    detail = str(error) or str(error.__cause__)
    return f"{cause} ({detail})" if cause else detail
