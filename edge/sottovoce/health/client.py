"""Queries the daemon over its control socket."""

import msgspec

from sottovoce.config import Config
from sottovoce.errors import ConflictError, StorageError
from sottovoce.health.status import build_status
from sottovoce.health.types import LiveStatus, Status
from sottovoce.storage import client, integrity, requests
from sottovoce.storage.data_directory import DataDirectory

STATUS_TIMEOUT_S = 5


def query_status(config: Config) -> Status:
    """Returns the status of the data directory `config.data`, and of its daemon if one is running."""
    try:
        live = msgspec.convert(
            client.send_request(config.data, requests.GetLiveStatus(), timeout_s=STATUS_TIMEOUT_S), LiveStatus | None
        )
    except ConnectionError, FileNotFoundError:
        live = None
    except NotADirectoryError as error:
        raise StorageError(f"{config.data}: not a directory") from error
    except TimeoutError as error:
        raise ConflictError(f"the daemon is running but does not answer within {STATUS_TIMEOUT_S} s") from error
    return build_status(config, live, integrity.find_damage(DataDirectory(config.data), is_thorough=False))
