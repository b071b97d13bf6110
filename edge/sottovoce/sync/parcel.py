"""A parcel: a zip file, signed by a device and encrypted with age to the study. docs/formats.md lists its entries."""

import hashlib
import io
import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal

import msgspec
import pyrage

from sottovoce.errors import AuthenticationError, CorruptDataError, InvalidInputError, UnsupportedFormatError
from sottovoce.storage import arff, sealing
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.items import Item, Row, SegmentItem, TableItem
from sottovoce.storage.migrations import parcel_manifests, parcels
from sottovoce.storage.participants import PSEUDONYM_PATTERN, ParticipantEntries
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.sync.keys import DeviceKeys, verify_signature

SUFFIX, RECEIPT_SUFFIX, PARTIAL_SUFFIX = ".age", ".receipt", ".part"
REJECTED = b"rejected"  # the receipt of a parcel that arrived damaged
INCOMPLETE = b" incomplete"  # follows the secret in a receipt, if the study could not decrypt some clips or rows
FORMAT: Final = 3
MAX_BYTES = 256 << 20
_MAX_TIME_S = 1e11  # in Unix seconds, with a year of four digits
_MAX_NAMES = msgspec.Meta(max_length=1000)
_MANIFEST = "parcel.json"
_SIGNATURE = "parcel.sig"
_INDEX = "items.json"
_ERASURES = "erasures.json"
_LABELS = "labels.json"
_NAME, _DAY_FILE = r"[A-Za-z0-9_-]{1,200}", r"\d{4}-\d\d-\d\d(\.\d+)?\.arff"
# No voiceprint matches this, and no path that leads out of a home's directory.
ALLOWED_PATH = re.compile(
    rf"clips/\d{{3}}/\d{{15}}\.flac|(results|voice|company|listening|features/{_NAME})/{_DAY_FILE}"
    rf"|tombstones/{_NAME}\.json|(items|erasures|labels|participants)\.json"
)
_HomeName = Annotated[str, msgspec.Meta(pattern=rf"^{_NAME}\Z")]
_StateKey = Annotated[str, msgspec.Meta(pattern=r"^([A-Za-z0-9_-]{43}=)?\Z")]


class DamagedParcelError(CorruptDataError):
    """A parcel was cut short or changed after it was encrypted."""


class WrongKeyError(AuthenticationError):
    """A parcel is encrypted to none of the given keys."""


class DeviceReport(msgspec.Struct, frozen=True):
    """A device's actual state at one sync. Every parcel of that sync carries it."""

    time: float
    home: _HomeName
    former: Annotated[list[_HomeName], _MAX_NAMES] = []  # the home's earlier names
    box: str = ""  # as in home.json, so a clone has its original's
    public_key: str = ""  # empty if the parcel is not signed
    state_key: _StateKey = ""
    former_keys: Annotated[list[_StateKey], _MAX_NAMES] = []  # of the card's earlier identities
    number: int = 0  # counts syncs
    history: Annotated[list[str], _MAX_NAMES] = []  # random ids of the card's last syncs, ending with this one
    state_time: float = 0  # of the latest desired state that it has applied
    entries: ParticipantEntries = {}
    health: dict[str, Any] = {}


@dataclass(frozen=True)
class Parcel:
    report: DeviceReport
    receipt: str  # a secret: only someone who has decrypted the parcel can send it back
    entries: Sequence[tuple[int, Item]] = ()  # from the outbox, each with its sequence number
    erasures: Sequence[Erasure] = ()
    labels: bytes = b""  # from `LabelStore.dump_json`

    def validate(self) -> None:
        """Raises InvalidInputError unless the report and the erasures, which anyone can write, are safe to apply."""
        entries = self.report.entries
        for name in (*entries, *(speaker for record in self.erasures for speaker in record.selection.speakers)):
            if not re.fullmatch(PSEUDONYM_PATTERN, name):
                raise InvalidInputError(f"it names the resident {name!r}, expected a pseudonym")
        times = [self.report.time, self.report.state_time]
        for entry in entries.values():
            times += entry.named, entry.forgotten, *entry.enrolled, *(consent.time for consent in entry.consents)
        for record in self.erasures:
            times += record.time, *itertools.chain(*record.selection.spans)
        if invalid_times := [time for time in times if not 0 <= time <= _MAX_TIME_S]:
            raise InvalidInputError(f"it holds the time {invalid_times[0]}, expected 0 to {_MAX_TIME_S}")


class _Version(msgspec.Struct):
    format: int


class _Manifest(msgspec.Struct):
    format: Literal[3]
    receipt: str
    report: DeviceReport
    checksums: dict[str, str]  # SHA-256 of each other file, so that the manifest's signature covers them


class _IndexEntry(msgspec.Struct):
    sequence: int
    kind: Literal["segment", "table"]
    id: int
    capture: CaptureInterval
    stored_at: float
    rows: Annotated[list[tuple[str, int]], msgspec.Meta(min_length=1)]  # each a file's name and a row's index in it


def pack_parcel(parcel: Parcel, keys: DeviceKeys, study_public_key: str) -> bytes:
    files = _encode_entries(parcel.entries) | {_ERASURES: msgspec.json.encode(parcel.erasures), _LABELS: parcel.labels}
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    manifest = msgspec.json.encode(_Manifest(FORMAT, parcel.receipt, parcel.report, checksums))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in ({_MANIFEST: manifest, _SIGNATURE: keys.sign(manifest)} | files).items():
            archive.writestr(name, data, zipfile.ZIP_STORED if name.endswith(".flac") else zipfile.ZIP_DEFLATED, 1)
    return sealing.seal_bytes(buffer.getvalue(), study_public_key)


def _encode_entries(entries: Sequence[tuple[int, Item]]) -> dict[str, bytes]:
    """Returns the items as a data directory would hold them, with an index of what their rows do not say."""
    files = dict[str, bytes]()
    index = list[_IndexEntry]()
    tables = dict[tuple[str, bytes], tuple[str, list[bytes]]]()
    file_counts = Counter[str]()
    for sequence, item in entries:
        locations = []
        for row in item.rows:
            if (key := (stem := f"{row.table}/{item.day}", row.header)) not in tables:
                file_counts[stem] += 1
                tables[key] = f"{stem}.{file_counts[stem]}.arff" if file_counts[stem] > 1 else f"{stem}.arff", []
            name, lines = tables[key]
            locations.append((name, len(lines)))
            lines.append(row.line)
        if isinstance(item, SegmentItem) and item.clip:
            files[DataDirectory.get_clip_name(item.id)] = item.clip
        kind: Literal["segment", "table"] = "segment" if isinstance(item, SegmentItem) else "table"
        index.append(_IndexEntry(sequence, kind, item.id, item.capture, item.stored_at, locations))
    files |= {name: header + b"".join(lines) for (_, header), (name, lines) in tables.items()}
    return files | {_INDEX: msgspec.json.encode(index)}


def unpack_parcel(data: bytes, study_key: sealing.StudyKey) -> Parcel:
    """Decrypts and verifies a parcel of any release. Clips and rows that its device had sealed stay sealed."""
    files = unzip_parcel(data, study_key)
    try:
        manifest_json = files.pop(_MANIFEST)
        if (version := msgspec.json.decode(manifest_json, type=_Version).format) > FORMAT:
            raise UnsupportedFormatError(f"parcel format {version} is from a later release, expected {FORMAT} or less")
        if version < FORMAT:
            return _convert_unsigned_parcel(manifest_json, files)
        manifest = msgspec.json.decode(manifest_json, type=_Manifest)
        verify_signature(manifest.report.public_key, files.pop(_SIGNATURE), manifest_json)
        _verify_files(files, manifest.checksums)
        erasures = msgspec.json.decode(files[_ERASURES], type=list[Erasure])
        return Parcel(manifest.report, manifest.receipt, _decode_entries(files), erasures, files[_LABELS])
    except (LookupError, ValueError) as error:
        raise InvalidInputError(f"not a valid parcel ({error!r})") from error


def unzip_parcel(data: bytes, study_key: sealing.StudyKey) -> dict[str, bytes]:
    """Returns a parcel's files by name, unverified."""
    try:
        with zipfile.ZipFile(io.BytesIO(pyrage.decrypt(data, study_key.identities))) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                raise InvalidInputError(f"the parcel unpacks to {size >> 20} MB, expected at most {MAX_BYTES >> 20}")
            return {name: archive.read(name) for name in archive.namelist()}
    except pyrage.DecryptError as error:
        if "No matching keys" in str(error):  # pyrage has one exception type for both causes
            raise WrongKeyError("the parcel is not encrypted to the key given with --key") from error
        raise DamagedParcelError(f"damaged ({error})") from error
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InvalidInputError(f"not a valid parcel ({error})") from error


def _verify_files(files: dict[str, bytes], checksums: dict[str, str]) -> None:
    for name in sorted(files.keys() | checksums.keys()):
        if not ALLOWED_PATH.fullmatch(name):
            raise InvalidInputError(f"parcel entry {name!r} is not an allowed path")
        if name not in files or hashlib.sha256(files[name]).hexdigest() != checksums.get(name):
            raise AuthenticationError(f"parcel entry {name!r} does not match the manifest's checksum")


def _decode_entries(files: dict[str, bytes]) -> list[tuple[int, Item]]:
    tables = {}
    for name in (name for name in files if name.endswith(".arff")):
        header = arff.read_header_bytes(file := io.BytesIO(files[name]))
        tables[name] = [Row(name.rpartition("/")[0], header, line) for line in file]
    entries = list[tuple[int, Item]]()
    for entry in msgspec.json.decode(files[_INDEX], type=list[_IndexEntry]):
        rows = [tables[name][row_index] for name, row_index in entry.rows]
        if entry.kind == "segment":
            clip = files.get(DataDirectory.get_clip_name(entry.id))
            entries.append((entry.sequence, SegmentItem(entry.id, entry.capture, entry.stored_at, rows, clip)))
        else:
            entries.append((entry.sequence, TableItem(entry.id, entry.capture, entry.stored_at, rows[0])))
    return entries


def _convert_unsigned_parcel(manifest_json: bytes, files: dict[str, bytes]) -> Parcel:
    manifest = msgspec.json.decode(manifest_json, type=parcel_manifests.UnsignedManifest)
    _verify_files(files, manifest.checksums)
    report = msgspec.convert(manifest.convert_to_report(files), DeviceReport)
    items, erasures = parcels.convert_parcel_files(files)
    return Parcel(report, manifest.receipt, [(0, item) for item in items], erasures, files.get(_LABELS, b""))
