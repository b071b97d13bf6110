"""`parcel.json` in the parcels of releases 0.2.0 (format 1) and 0.3.0 (format 2), which are not signed."""

from typing import Any, Literal

import msgspec

from sottovoce.storage import documents

_REGISTER_FILE = "participants.json"


class _Register(msgspec.Struct):
    entries: dict[str, Any] = {}


class UnsignedManifest(msgspec.Struct):
    format: Literal[1, 2]
    home: str
    time: float
    receipt: str
    health: dict[str, Any]
    checksums: dict[str, str]
    box: str = ""
    former: list[str] = []
    orders_key: str = ""

    def convert_to_report(self, files: dict[str, bytes]) -> dict[str, Any]:
        """Returns the fields of a `DeviceReport`. Of one sync's parcels, only the first has a register in `files`."""
        register = documents.decode_document(_REGISTER_FILE, files.get(_REGISTER_FILE, b"{}"), _Register)
        fields = {name: getattr(self, name) for name in ("time", "home", "former", "box", "health")}
        return fields | {"state_key": self.orders_key, "entries": register.entries}
