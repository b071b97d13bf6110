"""The capture child, the only code that opens an audio device. Its parent kills it, since closing can hang."""

import contextlib
import os
import queue
import threading
import time
from typing import Any

from msgspec import Struct

from sottovoce.capture.presets import PRESETS
from sottovoce.config import CaptureSettings
from sottovoce.system import child, memory
from sottovoce.system.channel import Channel

PERIOD_S = 0.032  # the MATRIX driver's, at 16 kHz
BUFFER_S = 0.45  # requested from the device; the MATRIX driver's buffer holds 0.5 s
MAX_READ_INTERVAL_S = 0.13
QUEUE_BLOCKS = 128


class DeviceOpened(Struct, tag=True):
    device: str
    preset: str
    channels: int
    rate_hz: int


class DeviceFailed(Struct, tag=True):
    reason: str


class CapturedBlock(Struct, tag=True):
    pcm: bytes
    end_monotonic_s: float  # on the monotonic clock
    overflowed: bool  # audio was lost before this block


def select_device(settings: CaptureSettings, devices: list[dict[str, Any]]) -> tuple[dict[str, Any], str, int]:
    """Returns the device to open, the name of its preset, and the channel count to request."""
    inputs = [device for device in devices if device["max_input_channels"]]
    presets = PRESETS if settings.preset == "auto" else {settings.preset: PRESETS[settings.preset]}
    name_patterns = (
        [settings.source] if settings.source else list(dict.fromkeys(preset.device for preset in presets.values()))
    )
    matches = [device for device in inputs if device["name"] == settings.source]
    matches += [device for pattern in name_patterns for device in inputs if pattern.lower() in device["name"].lower()]
    if not matches:
        names = ", ".join(repr(device["name"]) for device in inputs) or "none"
        raise LookupError(f"no free input device matches {' or '.join(map(repr, name_patterns))}; those found: {names}")
    device = matches[0]
    matching_presets = (name for name, preset in presets.items() if preset.device.lower() in device["name"].lower())
    name = next(matching_presets, settings.preset)
    # A ReSpeaker USB array with its one-channel firmware has fewer channels than its preset.
    channels = min(PRESETS[name].channels if name in PRESETS else 8, device["max_input_channels"])
    return device, name, settings.channels or channels


def _read_block(input_stream: Any, period_samples: int, block_s: float) -> tuple[bytes, bool]:
    """Returns about `block_s` of PCM and an overflow flag. Reads several periods per wake-up, to save CPU."""
    period_count, periods_per_wakeup = (
        max(1, round(block_s / PERIOD_S)),
        1 + int(min(MAX_READ_INTERVAL_S, input_stream.latency / 2) / PERIOD_S),
    )
    reads = []
    for first_period in range(0, period_count, periods_per_wakeup):
        time.sleep((min(periods_per_wakeup, period_count - first_period) - 1) * PERIOD_S)
        reads += [
            input_stream.read(period_samples) for _ in range(min(periods_per_wakeup, period_count - first_period))
        ]
    return b"".join(pcm for pcm, _ in reads), any(overflowed for _, overflowed in reads)


def run_capture(channel: Channel, settings: CaptureSettings) -> None:
    import sounddevice  # its device list is fixed at import, so each attempt needs a new process

    device, preset, channels = select_device(settings, list(sounddevice.query_devices()))
    stream_options = {"device": device["index"], "channels": channels, "dtype": "int16", "samplerate": settings.rate_hz}
    try:
        sounddevice.check_input_settings(**stream_options)
    except sounddevice.PortAudioError:
        stream_options["samplerate"] = int(device["default_samplerate"])
    period_samples, blocks = round(PERIOD_S * stream_options["samplerate"]), queue.Queue[CapturedBlock](QUEUE_BLOCKS)
    block_s, has_lost_audio = PERIOD_S, False

    def serve_blocks() -> None:
        """Sends one block per request. A request gives the duration in seconds of the following blocks."""
        nonlocal block_s
        while True:
            block_s = channel.receive(float)
            channel.send(blocks.get())

    input_stream = sounddevice.RawInputStream(**stream_options, blocksize=period_samples, latency=BUFFER_S)
    input_stream.start()
    channel.send(DeviceOpened(device["name"], preset, channels, stream_options["samplerate"]))
    threading.Thread(target=serve_blocks, daemon=True).start()
    with contextlib.suppress(sounddevice.PortAudioError):  # the parent sees this process end
        while True:
            pcm, overflowed = _read_block(input_stream, period_samples, block_s)
            if not (is_full := blocks.full()):
                blocks.put(CapturedBlock(pcm, time.monotonic(), has_lost_audio or overflowed))
            has_lost_audio = is_full
    os._exit(1)  # closing the stream could hang


if __name__ == "__main__":
    memory.protect_memory()
    parent = child.connect_to_parent()
    try:
        run_capture(parent, parent.receive(CaptureSettings))
    except Exception as error:  # noqa: BLE001  (the parent reports any error and retries)
        parent.send(DeviceFailed(str(error)))
