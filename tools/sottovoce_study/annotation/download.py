"""Zip files of clips, generated while they are sent: no copy stays on disk, and a download can resume."""

import hashlib
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from sottovoce.export import clip_archive
from sottovoce.storage.sealing import StudyKey, get_plaintext_size

MAX_PART_BYTES, MAX_PART_CLIP_COUNT = 1 << 30, 20_000  # these need no ZIP64, so a part's size is known beforehand
_ZIP_ENTRY_BYTES = 30 + 16 + 46  # local header, data descriptor and central directory record, without the name
_ZIP_END_RECORD_BYTES = 22
ClipEntry = tuple[str, int, int]  # directory, id, and size in bytes


def split_into_parts(clips: list[ClipEntry]) -> list[list[ClipEntry]]:
    parts: list[list[ClipEntry]] = []
    free_bytes = 0
    for clip in clips:
        _, _, size_bytes = clip
        if not parts or size_bytes > free_bytes or len(parts[-1]) == MAX_PART_CLIP_COUNT:
            parts.append([])
            free_bytes = MAX_PART_BYTES
        parts[-1].append(clip)
        free_bytes -= size_bytes
    return parts


class _OutputBuffer(io.RawIOBase):
    """An unseekable sink, which makes zipfile write sequentially."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.pending += data
        return len(data)


class StreamingArchive:
    """Iterates over the bytes of one part. `size` is their count, and `etag` changes with the list of clips."""

    def __init__(self, clips: list[ClipEntry], labels: Sequence[str], key: StudyKey) -> None:
        paths = (Path(directory, f"{clip}.flac") for directory, clip, _ in clips)
        self._key = key
        self._paths = [path for path in paths if path.is_file()]
        self.clips = [int(path.stem) for path in self._paths]
        self._text_entries = clip_archive.create_text_entries(self._paths, labels, "csv")
        sizes = {name: len(content) for name, content in self._text_entries}
        sizes |= {f"clips/{path.name}": get_plaintext_size(path) for path in self._paths}
        self.size = sum(_ZIP_ENTRY_BYTES + 2 * len(name) + size for name, size in sizes.items()) + _ZIP_END_RECORD_BYTES
        self.etag = hashlib.sha256(repr(self._text_entries).encode()).hexdigest()

    def __iter__(self) -> Iterator[bytes]:
        buffer = _OutputBuffer()
        clip_entries = clip_archive.generate_clip_entries(self._paths, "csv", self._key)
        for _ in clip_archive.stream_zip(itertools.chain(self._text_entries, clip_entries), buffer):  # type: ignore[arg-type]
            yield bytes(buffer.pending)
            buffer.pending.clear()
