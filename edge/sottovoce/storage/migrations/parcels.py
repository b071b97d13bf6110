"""Converts the files in a parcel of 0.2.0 or 0.3.0 to items and erasures."""

from collections.abc import Iterator, Mapping

from sottovoce.storage import arff, items
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import TOMBSTONE_DIRECTORY, Erasure
from sottovoce.storage.items import Row, SegmentItem, TableItem
from sottovoce.storage.migrations.legacy_documents import convert_tombstone


def convert_parcel_files(files: Mapping[str, bytes]) -> tuple[list[SegmentItem | TableItem], list[Erasure]]:
    """`files` has the content of each file by its name in a data directory. Corrupt rows are left out."""

    def read_rows() -> Iterator[Row]:
        for name in (name for name in files if name.endswith(".arff")):
            header, lines = arff.parse_table(name, files[name])
            yield from (Row(name.rpartition("/")[0], header.raw, line) for line in lines if header)

    converted = items.build_items(read_rows(), lambda segment: files.get(DataDirectory.get_clip_name(segment)))
    names = (name for name in files if name.startswith(f"{TOMBSTONE_DIRECTORY}/"))
    return list(converted), [convert_tombstone(name, files[name]) for name in names]
