"""Decodes an audio file to its end with FFmpeg (through PyAV), whatever length its header declares.

FFmpeg stops at the declared length, or where a stream with other parameters is concatenated. Each concatenated
stream is therefore opened separately.
"""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

from sottovoce.capture.stream_file import StreamFile
from sottovoce.errors import InvalidInputError

av.logging.set_level(av.logging.WARNING)  # some corruption is reported only in the log
av.logging.set_skip_repeated(False)

_GAP_RANGE_S = 0.1, 3600  # a shorter step in the timestamps is jitter, and a longer one is a wrong timestamp
_LENGTH_TOLERANCE_S = 0.25  # a header may count an encoder's padding
_MAX_OPEN_ATTEMPTS = 200
# Between concatenated MP3 or FLAC files these arrive as undecodable packets, which are not corruption.
_HEADER, _TRAILER = re.compile(rb"ID3[\2-\4]\0|fLaC"), re.compile(rb"TAG|LYRICSBEGIN")
_OPTIONS = {
    "protocol_whitelist": "none",  # a playlist must not open other files, or the network
    "max_probe_packets": "1",  # otherwise probing a WAV file takes longer than reading it
    "max_size": "65536",  # of a WAV file's packets
}


class AudioChunk(NamedTuple):
    samples: NDArray[Any]  # (frames, channels), as int16, or as float32 from -1 to 1
    rate_hz: int


class Decoder:
    """A single-use iterable of chunks. Afterwards `damage` describes the first corruption and its time, if any."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_audio = path, False
        self.tags: dict[str, str] = {}  # of the first stream, with lower-case names
        self.length_s = 0.0
        self.damage = ""

    def __iter__(self) -> Iterator[AudioChunk]:
        try:
            if not self._path.stat().st_size:
                raise InvalidInputError(f"{self._path}: the file is empty")
            # The second and third readers handle a header that declares no audio.
            for chunks in (self._read_streams(), self._read_streams(ignore_length="1"), self._read_with_libsndfile()):
                self.damage = ""
                for chunk in chunks:
                    self.length_s += len(chunk.samples) / chunk.rate_hz
                    yield chunk
                if self.length_s:
                    return
        except OSError as error:
            raise InvalidInputError(f"{self._path}: {error.strerror}") from error
        if self._is_audio:
            raise InvalidInputError(f"{self._path}: the file is empty: it has a header, and no audio that can be read")
        raise InvalidInputError(f"{self._path}: not audio, or so damaged or cut off that none of it can be read")

    def _read_streams(self, **options: str) -> Iterator[AudioChunk]:
        if reader := _StreamReader.open(self._path, 0, **options):
            self._is_audio, self.tags = True, reader.tags
        while reader:
            with closing(reader):
                stream_start_s = self.length_s
                for chunk in reader.read_chunks():
                    if chunk:
                        yield chunk
                    else:
                        self.record_damage("damaged", self.length_s)
                if (missing_s := reader.find_missing_page_s()) is not None:
                    self.record_damage("damaged (Ogg pages are missing)", stream_start_s + missing_s)
                if not (next_reader := reader.open_next_stream()) and reader.is_truncated():
                    self.record_damage("cut off", self.length_s)
            reader = next_reader

    def _read_with_libsndfile(self) -> Iterator[AudioChunk]:
        """FFmpeg cannot read the AIFF and Wave64 that it writes to a pipe itself. libsndfile can."""
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(os.open(self._path, os.O_RDONLY)) as file:
            if file.format in ("AIFF", "W64"):
                for block in file.blocks(file.samplerate, dtype="float32", always_2d=True):
                    yield AudioChunk(block, file.samplerate)

    def record_damage(self, problem: str, time_s: float) -> None:
        self.damage = self.damage or f"{problem} at {time_s:.1f} s"


class _StreamReader:
    """One of a file's concatenated streams, as far as FFmpeg reads it in one open."""

    def __init__(self, path: Path, file: StreamFile, options: dict[str, str]) -> None:
        self._path, self._file = path, file
        with av.logging.Capture() as log:
            self._container = av.open(file, "r", options=_OPTIONS | options)
        self._had_errors = _has_errors(log)  # opening reads the first seconds, and reports their damage
        self._is_length_estimated = any("duration from bitrate" in text for *_, text in log)
        self._format = self._container.format.name
        self._first_packet: av.Packet[Any] | None = None
        self._last_offset = self._end_offset = 0  # of the last packet
        self._length_s, self._ended_with_error = 0.0, False
        self._next_offset: int | None = None

    @classmethod
    def open(cls, path: Path, start: int, **options: str) -> _StreamReader | None:
        file = StreamFile(path, start)
        with suppress(av.FFmpegError):
            reader = cls(path, file, options)
            if reader._container.streams.audio and reader._stream.codec_context:
                return reader
            reader.close()
        file.close()
        return None

    def close(self) -> None:
        self._container.close()
        self._file.close()

    @property
    def _stream(self) -> av.AudioStream:
        return self._container.streams.audio[0]

    @property
    def tags(self) -> dict[str, str]:
        """The container's tags, and as `guano` a WAV file's GUANO metadata, which FFmpeg skips."""
        tags = {name.lower(): text for name, text in (self._stream.metadata | self._container.metadata).items()}
        if self._format == "wav":
            tags["guano"] = self._file.read_wav_chunk(b"guan").decode(errors="replace")
        return tags

    def find_missing_page_s(self) -> float | None:
        """Returns the stream time at which Ogg pages are first missing. FFmpeg reports only failed checksums."""
        if self._format != "ogg":
            return None
        granule = self._file.find_missing_ogg_page(self._stream.index, self._last_offset)
        return None if granule is None else float(granule * (self._stream.time_base or 0))

    def read_chunks(self) -> Iterator[AudioChunk | None]:
        """Yields None for corruption. Fills timestamp gaps with silence, so that later audio keeps its time."""
        self._stream.codec_context.thread_count = 1  # with more threads, errors arrive late or not at all
        expected_s, failed = None, False
        for packet in itertools.chain(self._read_packets(), self._read_trailing_packets(), [None]):
            frames, is_valid = self._decode(packet)
            if not is_valid:
                data = bytes(packet) if packet else b""
                if packet and packet.pos and (header := _HEADER.search(data)):
                    self._next_offset = packet.pos + header.start()
                    return
                failed |= bool(data.strip(b"\0")) and not _TRAILER.search(data)
            for frame in frames:
                gap_s = 0 if frame.time is None or expected_s is None else frame.time - expected_s
                has_gap = _GAP_RANGE_S[0] < gap_s < _GAP_RANGE_S[1]
                if failed or (has_gap and self._had_errors):
                    failed = False
                    yield None
                samples, rate_hz = _convert_frame(frame), frame.sample_rate
                for start_sample in range(0, gap_samples := round(gap_s * rate_hz) * has_gap, rate_hz):
                    yield AudioChunk(
                        np.zeros((min(rate_hz, gap_samples - start_sample), samples.shape[1]), samples.dtype), rate_hz
                    )
                expected_s = None if frame.time is None else frame.time + len(samples) / rate_hz
                self._length_s += (gap_samples + len(samples)) / rate_hz
                yield AudioChunk(samples, rate_hz)
        self._ended_with_error |= failed

    def _decode(self, packet: av.Packet[Any] | None) -> tuple[list[av.AudioFrame], bool]:
        """Returns the frames of `packet`, and whether it decoded without error."""
        codec = self._stream.codec_context
        is_pcm = codec.name.startswith("pcm")  # PCM can only fail on a truncated last sample
        with av.logging.Capture() as log:
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                self._had_errors = True
                return [], is_pcm
        # The MP3 decoder also logs errors for valid files, such as an excerpt of a stream.
        return frames, is_pcm or self._format == "mp3" or not _has_errors(log)

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        packets = self._container.demux(self._stream)
        while True:
            with av.logging.Capture() as log:
                try:
                    packet = next(packets)
                except av.FFmpegError:
                    self._ended_with_error = True
                    return
            self._had_errors |= _has_errors(log)
            if not packet.size:
                self._ended_with_error = _has_errors(log)
                return
            self._first_packet = self._first_packet or packet
            if packet.pos is not None:
                self._last_offset, self._end_offset = packet.pos, packet.pos + packet.size
            yield packet

    def _read_trailing_packets(self) -> Iterator[av.Packet[Any]]:
        """Yields the samples past the declared size, which a recorder that crashed did not update."""
        if self._format in ("wav", "aiff") and self._first_packet and not self._file.has_chunk_at(self._end_offset):
            while self._file.size - self._end_offset > 1:  # one byte is padding
                self._last_offset = self._end_offset
                self._end_offset += len(data := self._file.read_at(self._last_offset, self._first_packet.size))
                if not data:
                    return
                yield av.Packet(data)

    def open_next_stream(self) -> _StreamReader | None:
        """Returns the next concatenated stream, if any."""
        search_offset = (
            self._last_offset + 1 if self._format == "ogg" else self._end_offset
        )  # Ogg gives the page's offset
        offsets = (
            self._file.find_stream_starts(max(1, search_offset))
            if self._next_offset is None
            else iter([self._next_offset])
        )
        for offset in itertools.islice(offsets, _MAX_OPEN_ATTEMPTS):
            if reader := self.open(self._path, self._file.start + offset):
                if reader._format == self._format:
                    return reader
                reader.close()
        return None

    def is_truncated(self) -> bool:
        if self._format in ("wav", "w64") and self._first_packet:
            return self._file.is_wav_truncated(self._first_packet.pos or 0)
        if self._format == "ogg":
            return self._ended_with_error or self._file.is_ogg_truncated()
        stream, header_duration_s = self._stream, 0.0
        if stream.duration and stream.time_base:
            header_duration_s = float(stream.duration * stream.time_base)
        elif len(self._container.streams) == 1:  # a video track can be longer than the audio
            header_duration_s = (self._container.duration or 0) / av.time_base
        return self._ended_with_error or (
            not self._is_length_estimated and self._length_s < header_duration_s - _LENGTH_TOLERANCE_S
        )


def _has_errors(log: list[tuple[int, str, str]]) -> bool:
    return any(level <= av.logging.ERROR for level, *_ in log)


def _convert_frame(frame: av.AudioFrame) -> NDArray[Any]:
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if samples.dtype == np.int16 or samples.dtype == np.float32:
        return samples
    if samples.dtype == np.uint8:
        return (samples.astype(np.int16) - 128) << 8
    full_scale = 1 if samples.dtype.kind == "f" else 2.0 ** (8 * samples.itemsize - 1)
    return (samples / full_scale).astype(np.float32)
