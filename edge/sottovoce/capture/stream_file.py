"""A view of an audio file from the start of one stream, with the container checks that FFmpeg lacks."""

import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

_PLACEHOLDER_BYTES = 0x7F000000  # a recorder that cannot seek back claims about 2 or 4 GiB
_MAX_OGG_PAGE_BYTES = 65307
_OGG_HEADER = struct.Struct("<4sxBqII4xB")  # magic, flags, granule position, serial, sequence number, segment count
_OGG_FIRST_PAGE_FLAG = 2
_SEARCH_BYTES = 1 << 20
_MAX_WAV_CHUNKS, _MAX_METADATA_BYTES = 100, 1 << 20


class StreamFile(io.FileIO):
    """All offsets are relative to `start`."""

    def __init__(self, path: Path, start: int) -> None:
        super().__init__(os.fspath(path))
        self.start, self.size = start, os.fstat(self.fileno()).st_size - start
        self.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset + self.start * (whence == os.SEEK_SET), whence) - self.start
        except OSError:  # a damaged header can point anywhere
            return -1

    def tell(self) -> int:
        return super().tell() - self.start

    def read_at(self, offset: int, byte_count: int) -> bytes:
        return os.pread(self.fileno(), byte_count, self.start + offset)

    def find_stream_starts(self, offset: int) -> Iterator[int]:
        """Yields each offset from `offset` on where the file's magic bytes recur, as at a concatenated file."""
        magic = self.read_at(0, 4)
        for block_offset in range(offset, self.size, _SEARCH_BYTES):
            for match in re.finditer(re.escape(magic), self.read_at(block_offset, _SEARCH_BYTES + len(magic) - 1)):
                yield block_offset + match.start()

    def has_chunk_at(self, offset: int) -> bool:
        """Whether a WAV or AIFF chunk, a tag or another file starts at `offset`, instead of more samples."""
        match = re.match(rb"\0?(?:(ID3|TAG|RIFF|RF64|FORM)|[\w ]{4}(.{4}))", self.read_at(offset, 9), re.DOTALL)
        if not match or match[1]:
            return bool(match)
        return offset + min(int.from_bytes(match[2], "little"), int.from_bytes(match[2], "big")) <= self.size

    def is_wav_truncated(self, data_offset: int) -> bool:
        """Whether the file ends before the size that its header gives for the samples."""
        data_bytes = self.size - data_offset
        match self.read_at(0, 4):
            case b"RF64":
                return data_bytes < int.from_bytes(self.read_at(28, 8), "little")
            case b"riff":  # Wave64, whose size counts the chunk's header
                return data_bytes + 24 < int.from_bytes(self.read_at(data_offset - 8, 8), "little") < 1 << 62
        return data_bytes < int.from_bytes(self.read_at(data_offset - 4, 4), "little") < _PLACEHOLDER_BYTES

    def is_ogg_truncated(self) -> bool:
        """Whether the file ends before its last page does."""
        tail = self.read_at(max(0, self.size - _MAX_OGG_PAGE_BYTES), _MAX_OGG_PAGE_BYTES)
        page = tail[tail.rfind(b"OggS") :]
        if len(page) < _OGG_HEADER.size:
            return True
        body_offset = _OGG_HEADER.size + page[_OGG_HEADER.size - 1]
        return len(page) < body_offset + sum(page[_OGG_HEADER.size : body_offset])

    def find_missing_ogg_page(self, stream_index: int, end_offset: int) -> int | None:
        """Returns the granule position before the first skip in page numbers, or None if no page is missing.

        It checks the logical stream `stream_index` up to the page at `end_offset`, and sums chained streams' granules.
        """
        serials: list[int] = []
        offset = granule_base = last_granule = expected_sequence = 0
        while offset <= end_offset and len(data := self.read_at(offset, _OGG_HEADER.size + 255)) >= _OGG_HEADER.size:
            magic, flags, granule, serial, sequence, segment_count = _OGG_HEADER.unpack_from(data)
            if magic != b"OggS":  # corruption, which FFmpeg reports
                break
            if flags & _OGG_FIRST_PAGE_FLAG:
                if last_granule:
                    serials, granule_base, last_granule = [], granule_base + last_granule, 0
                serials.append(serial)
            if serials[stream_index : stream_index + 1] == [serial]:
                if sequence > expected_sequence and not flags & _OGG_FIRST_PAGE_FLAG:
                    return granule_base + last_granule
                last_granule, expected_sequence = max(last_granule, granule), sequence + 1
            offset += _OGG_HEADER.size + segment_count + sum(data[_OGG_HEADER.size :][:segment_count])
        return None

    def read_wav_chunk(self, name: bytes) -> bytes:
        """Returns the content of a WAV or RF64 file's metadata chunk `name`, or nothing if it has none."""
        offset = 12
        for _ in range(_MAX_WAV_CHUNKS):
            header = self.read_at(offset, 8)
            size = int.from_bytes(header[4:], "little")
            if header[:4] == name:
                return self.read_at(offset + 8, min(size, _MAX_METADATA_BYTES))
            if header[:4] == b"data" and self.read_at(0, 4) == b"RF64":
                size = min(int.from_bytes(self.read_at(28, 8), "little"), self.size)
            offset += 8 + size + size % 2
        return b""
