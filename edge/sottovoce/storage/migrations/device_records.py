"""A study's `boxes/box-ID.json` in format 1, which release 0.3.0 wrote."""

from pathlib import Path
from typing import Any

from sottovoce.errors import UnsupportedFormatError
from sottovoce.storage.data_directory import DataDirectory

FORMAT = 2


def upgrade_record(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Returns `record`, which was read from `path`, in the current format."""
    if record["format"] > FORMAT:
        raise UnsupportedFormatError(f"{path}: format {record['format']} is from a later release, expected {FORMAT}")
    if record["format"] == FORMAT:
        return record
    device_id, home, homes_directory = path.stem.removeprefix("box-"), record["home"], path.parents[1] / "homes"
    identity = DataDirectory(homes_directory / home).read_identity()
    homes = [name for name in (identity.former if identity else ()) if (homes_directory / name).is_dir()] + [home]
    entries = record["entries"]
    return {
        "format": FORMAT,
        "id": device_id,
        "home": home,
        "card": device_id,
        "box": record["id"],
        "state_keys": [record["key"]],
        "homes": homes,
        "unattributed_homes": homes,  # that release did not record which box sent a row
        "inbox": record["inbox"],
        "pseudonyms": list(entries),
        "erased_pseudonyms": {name: entry["forgotten"] for name, entry in entries.items() if entry.get("forgotten")},
        "report": {"time": record["time"], "home": home, "box": record["id"], "entries": entries},
        "first_report_time": record["time"],
    }
