"""Audio sources: a device, a pipe or a file. Each yields the same blocks."""

import fcntl
import os
import select
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from sottovoce.audio.samples import SAMPLE_RATE, PcmArray
from sottovoce.capture import presets, recording
from sottovoce.capture.device import CapturedBlock, DeviceFailed, DeviceOpened
from sottovoce.capture.pipe_clock import PipeClock
from sottovoce.config import CaptureSettings
from sottovoce.errors import InvalidInputError
from sottovoce.records import ListeningState
from sottovoce.system.child import ChildProcess

OPEN_TIMEOUT_S = 20
SHORT_BLOCK_S, LONG_BLOCK_S = (
    0.064,
    0.64,
)  # block lengths during speech, and during silence or television
_PIPE_BYTES = 1 << 20


@dataclass(frozen=True, repr=False)
class Block:
    pcm: PcmArray  # (frames, microphones) at 16 kHz
    end_monotonic_s: float  # on the monotonic clock
    positions_mm: presets.Positions
    overflowed: bool = False


Blocks = Generator[Block]


class SourceFault(Exception):
    """The source is temporarily unavailable. `state` is the reason that the listening table records."""

    def __init__(self, state: ListeningState, detail: str) -> None:
        super().__init__(detail)
        self.state = state


def get_source_kind(source: str) -> str:
    """Returns "stdin", "fifo", "file" or "device". Ignores path errors: the working directory may be unreadable."""
    if source == "-":
        return "stdin"
    with suppress(OSError):
        if Path(source).is_fifo():
            return "fifo"
        if Path(source).is_file():
            return "file"
    return "file" if recording.is_recording(Path(source)) else "device"


def _convert_blocks(captured: Iterable[CapturedBlock], preset: presets.Preset, rate_hz: int) -> Iterator[Block]:
    resampler = soxr.ResampleStream(rate_hz, SAMPLE_RATE, preset.channels, "int16")
    for block in captured:
        pcm = np.frombuffer(block.pcm, "<i2").reshape(-1, preset.channels)
        pcm = pcm if rate_hz == SAMPLE_RATE else resampler.resample_chunk(pcm)
        yield Block(pcm[:, preset.microphones], block.end_monotonic_s, preset.positions_mm, block.overflowed)


def read_device(settings: CaptureSettings, block_s: Callable[[], float] = lambda: SHORT_BLOCK_S) -> Blocks:
    def request_block() -> CapturedBlock:
        process.send(block_s())
        captured: CapturedBlock = process.receive(CapturedBlock, settings.stall_s + LONG_BLOCK_S)
        return captured

    with closing(ChildProcess("sottovoce.capture.device")) as process:
        try:
            process.send(settings)
            opened = process.receive(DeviceOpened | DeviceFailed, OPEN_TIMEOUT_S)
            if isinstance(opened, DeviceFailed):
                raise SourceFault(ListeningState.NO_DEVICE, opened.reason)
            preset = presets.select_preset(opened.preset, opened.channels)
            yield from _convert_blocks(iter(request_block, None), preset, opened.rate_hz)
        except TimeoutError as error:
            raise SourceFault(ListeningState.STALLED, "the device sends nothing") from error
        except ConnectionError as error:
            raise SourceFault(ListeningState.NO_DEVICE, "the device has gone") from error


def read_pipe(settings: CaptureSettings, block_s: Callable[[], float], should_wait: Callable[[], bool]) -> Blocks:
    """Reads raw 16-bit little-endian frames. While no data arrives, stops when `should_wait()` is false."""
    channels = settings.channels or presets.PRESETS.get(settings.preset, presets.PRESETS["matrix-creator"]).channels

    def read_blocks(file: int) -> Iterator[CapturedBlock]:
        remainder, is_first_read, capacity = b"", True, 1 << 16
        with suppress(OSError):  # standard input need not be a pipe
            capacity = fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        pipe_clock = PipeClock()
        while True:
            if not select.select([file], [], [], 0.25)[0]:
                pipe_clock.mark_empty()
                if should_wait():
                    continue
                return
            if not (data := os.read(file, capacity)):
                return
            if is_first_read and data[:4] in (b"RIFF", b"fLaC", b"OggS"):
                raise InvalidInputError("the pipe carries a sound file, not raw PCM (for arecord or sox, add `-t raw`)")
            remainder, is_first_read = remainder + data, False
            frame_bytes = len(remainder) - len(remainder) % (2 * channels)
            end_s = pipe_clock.add_block(frame_bytes / (2 * channels * settings.rate_hz))
            yield CapturedBlock(remainder[:frame_bytes], end_s, overflowed=False)
            remainder = remainder[frame_bytes:]
            if len(data) < capacity / 2:  # let audio accumulate, to at most half the pipe's capacity
                time.sleep(min(block_s(), capacity / 4 / channels / settings.rate_hz))

    file = os.dup(0) if settings.source == "-" else os.open(settings.source, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield from _convert_blocks(
            read_blocks(file), presets.select_preset(settings.preset, channels), settings.rate_hz
        )
    finally:
        os.close(file)


def read_file(path: Path, preset_name: str) -> Blocks:
    for pcm in recording.read_pcm_blocks(path):
        preset = presets.select_preset(preset_name, pcm.shape[1])
        yield Block(pcm[:, preset.microphones], time.monotonic(), preset.positions_mm)
