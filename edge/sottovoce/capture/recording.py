"""Reads an audio file of any common format as 16 kHz blocks, to its end and in constant memory."""

import hashlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, PcmArray, RawAudio, to_floats, to_pcm
from sottovoce.errors import InvalidInputError
from sottovoce.system.files import compute_sha256

if TYPE_CHECKING:
    from sottovoce.capture.decoder import AudioChunk, Decoder

log = logging.getLogger(__name__)
# Extensions select the files in a directory. Formats are detected by content, and a named file is always tried.
SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".caf", ".au", ".flac", ".wv"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".spx", ".m4a", ".aac", ".wma", ".amr", ".awb", ".dss"),
    *(".mp4", ".mov", ".3gp", ".3gpp", ".3ga", ".webm", ".weba", ".mka", ".mkv"),
}
MAX_CHANNELS = 16
MIN_RATE_HZ, MAX_RATE_HZ = 8000, 384000
MAX_LENGTH_S = 7 * 86400
MAX_IN_MEMORY_S = 600
_FINGERPRINT_STRIDE = 8  # every eighth frame suffices to distinguish recordings, and a Pi hashes slowly


class DamagedRecordingError(InvalidInputError):
    """Raised after every readable block of a damaged file has been yielded."""


@dataclass(frozen=True)
class RecordingScan:
    """The result of decoding a whole file."""

    length_s: float
    tags: dict[str, str]
    damage: str
    fingerprints: list[str]  # cumulative hashes of name and audio, one per second; appending keeps the earlier ones

    @property
    def fingerprint(self) -> str:
        """The fingerprint without the last two seconds, since a partly written frame decodes differently later."""
        return self.fingerprints[max(0, len(self.fingerprints) - 3)] if len(self.fingerprints) > 1 else ""


def is_recording(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def find_recordings(paths: list[Path]) -> list[Path]:
    """Expands each directory in `paths` to the recordings under it. Logs a count of the files it skips."""
    recordings = []
    for path in paths:
        if not path.is_dir():
            recordings.append(path)
            continue
        files = sorted(file_path for file_path in path.rglob("*") if not file_path.is_dir())
        skipped_counts = Counter(
            "hidden" if file_path.name.startswith(".") else file_path.suffix.lower() or "with no suffix"
            for file_path in itertools.filterfalse(is_recording, files)
        )
        summary = ", ".join(f"{count} {kind}" for kind, count in skipped_counts.most_common())
        if skipped_counts.total() == len(files):
            raise InvalidInputError(
                f"{path}: the directory holds no recording (WAV, FLAC, MP3, M4A and the like): {summary or 'empty'}"
            )
        if skipped_counts:
            log.warning("%s: skipped %d file(s) with no audio extension (%s)", path, skipped_counts.total(), summary)
        recordings += filter(is_recording, files)
    return recordings


def compute_digest(path: Path) -> str:
    """Returns the content hash that identifies a recording under any name."""
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path}: not a file; for a pipe, use `sottovoce run --source`")
    try:
        return compute_sha256(path)[:32]
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from error


def scan_recording(path: Path) -> RecordingScan:
    decoder, hasher, fingerprints = _create_decoder(path), hashlib.sha256(os.fsencode(path.stem)), list[str]()
    for samples, _ in _read_seconds(path, decoder):
        hasher.update(samples[::_FINGERPRINT_STRIDE].tobytes())
        if fingerprints or samples.any():  # leading digital silence would give all files the same fingerprints
            fingerprints.append(hasher.hexdigest()[:32])
    return RecordingScan(decoder.length_s, decoder.tags, decoder.damage, fingerprints)


def measure_duration_s(path: Path) -> float:
    """Decodes the whole file, since headers are unreliable."""
    return scan_recording(path).length_s


def read_pcm_blocks(path: Path) -> Iterator[PcmArray]:
    """Like `read_blocks`, as int16."""
    return (block if block.dtype == np.int16 else to_pcm(block) for block in _read_resampled(path))


def read_blocks(path: Path) -> Iterator[FloatArray]:
    """Yields one-second blocks (frames, channels), then raises DamagedRecordingError if the file is damaged."""
    return map(_convert_to_floats, _read_resampled(path))


def read_bounded_blocks(path: Path) -> Iterator[FloatArray]:
    """Like `read_blocks`, but rejects a file longer than `MAX_IN_MEMORY_S`."""
    frames = 0
    for block in read_blocks(path):
        if (frames := frames + len(block)) > MAX_IN_MEMORY_S * SAMPLE_RATE:
            raise InvalidInputError(
                f"{path}: over {MAX_IN_MEMORY_S // 60} minutes, too long to load whole; use `sottovoce process`"
            )
        yield block


def read_loudest_channel(path: Path) -> RawAudio:
    """Reads a corpus clip's loudest channel, without DC offset. Commands use `file_audio`, which beamforms."""
    if (channels := _read_plain_opus(path)) is None:
        channels = np.concatenate(list(read_bounded_blocks(path)))
    samples = channels[:, channels.var(axis=0).argmax() if channels.shape[1] > 1 else 0]
    return RawAudio(samples - samples.mean())


def _read_plain_opus(path: Path) -> FloatArray | None:
    """Decodes directly to 16 kHz, as in training; FFmpeg resamples from 48 kHz. None for any other file."""
    if path.suffix != ".opus" or not path.is_file() or path.stat().st_size > 1 << 20:
        return None
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            is_plain = file.samplerate == SAMPLE_RATE and 0 < file.frames <= MAX_IN_MEMORY_S * SAMPLE_RATE
            if is_plain and path.read_bytes().count(b"OpusHead") == 1 and "Junk" not in file.extra_info:
                return np.asarray(file.read(dtype="float32", always_2d=True))
    except soundfile.LibsndfileError:
        return None
    return None


def _create_decoder(path: Path) -> Decoder:
    from sottovoce.capture.decoder import Decoder  # a daemon on a microphone never loads FFmpeg

    return Decoder(path)


def _convert_to_floats(samples: NDArray[Any]) -> FloatArray:
    return to_floats(samples) if samples.dtype == np.int16 else samples


def _read_seconds(path: Path, decoder: Decoder) -> Iterator[tuple[NDArray[Any], int]]:
    """Yields (samples, rate_hz) for each second of audio, and enforces the limits."""
    position_s = 0.0
    for (rate_hz, channels, _), chunks in itertools.groupby(decoder, _get_chunk_format):
        if channels > MAX_CHANNELS:
            raise InvalidInputError(f"{path}: {channels} channels; the limit is {MAX_CHANNELS}")
        if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
            raise InvalidInputError(f"{path}: {rate_hz} Hz is outside {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz")
        for samples in _rechunk((chunk.samples for chunk in chunks), rate_hz):
            if position_s > MAX_LENGTH_S:
                raise InvalidInputError(f"{path}: over {MAX_LENGTH_S // 86400} days long, which is the limit")
            if samples.dtype != np.int16 and not (is_finite := np.abs(samples) < 1e6).all():
                decoder.record_damage(
                    "damaged (some samples are not numbers)", position_s + is_finite.all(axis=1).argmin() / rate_hz
                )
                samples[~is_finite] = 0
            position_s += len(samples) / rate_hz
            yield samples, rate_hz


def _get_chunk_format(chunk: AudioChunk) -> tuple[int, int, np.dtype[Any]]:
    return chunk.rate_hz, chunk.samples.shape[1], chunk.samples.dtype


def _rechunk(parts: Iterable[NDArray[Any]], frames: int) -> Iterator[NDArray[Any]]:
    """Regroups `parts` into blocks of `frames`. The last block may be shorter."""
    buffered, count = [], 0
    for part in parts:
        buffered.append(part)
        if (count := count + len(part)) >= frames:
            joined, count = np.ascontiguousarray(np.concatenate(buffered)), count % frames
            yield from (joined[start : start + frames] for start in range(0, len(joined) - count, frames))
            buffered = [joined[len(joined) - count :]]
    if count:
        yield np.ascontiguousarray(np.concatenate(buffered))


def _read_resampled(path: Path) -> Iterator[NDArray[Any]]:
    """Yields blocks at 16 kHz with the first block's channel count, though concatenated streams can differ in both."""
    decoder, channels = _create_decoder(path), 0
    for rate_hz, seconds in itertools.groupby(_read_seconds(path, decoder), lambda second: second[1]):
        resampler = None
        for samples, _ in seconds:
            if samples.shape[1] != (channels := channels or samples.shape[1]):
                samples = samples[:, np.resize(np.argsort(-samples.var(axis=0)), channels)]
            if rate_hz != SAMPLE_RATE:
                resampler = resampler or soxr.ResampleStream(rate_hz, SAMPLE_RATE, channels)
                samples = resampler.resample_chunk(_convert_to_floats(samples))
            yield samples
        if resampler:
            yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)
    if decoder.damage:
        raise DamagedRecordingError(f"{path}: {decoder.damage}")
