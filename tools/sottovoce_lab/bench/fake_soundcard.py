"""A sound card for tests and benchmarks: ALSA's file plugin on a FIFO, fed in real time."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from sottovoce.audio.samples import PcmArray

PERIOD_BYTES, PERIOD_S = 512 * 8 * 2, 0.032


class FakeSoundcard:
    """Visible to a process whose HOME is `home`. Loops `idle` while nothing is playing."""

    def __init__(self, home: Path, idle: PcmArray) -> None:
        self.home = home
        self.idle = idle.tobytes()
        self.is_stalled = False
        self.pending = memoryview(b"")
        os.mkfifo(home / "card")
        self._fifo = os.open(home / "card", os.O_RDWR | os.O_NONBLOCK)
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._feed_fifo)
        self._thread.start()
        self.plug()

    def plug(self, preceding_device_count: int = 0) -> None:
        """Defines the card after `preceding_device_count` other devices, which shift its index."""
        other_devices = "".join(f"pcm.other{index} {{ type null }}\n" for index in range(preceding_device_count))
        definition = f'type file slave.pcm null file "/dev/null" infile "{self.home}/card" format raw'
        (self.home / ".asoundrc").write_text(f"{other_devices}pcm.MATRIXIO {{ {definition} }}\n")

    def unplug(self) -> None:
        (self.home / ".asoundrc").unlink()

    def play(self, pcm: PcmArray) -> None:
        """Replaces the pending audio with `pcm` (samples, 8)."""
        with self._lock:
            self.pending = memoryview(pcm[: len(pcm) // 512 * 512].tobytes())

    def _feed_fifo(self) -> None:
        start_s = time.monotonic()
        period_count = 0
        while not self._closing.wait(max(0, start_s + PERIOD_S * period_count - time.monotonic())):
            period_count += 1
            with self._lock:
                period, self.pending = self.pending[:PERIOD_BYTES], self.pending[PERIOD_BYTES:]
            offset = period_count % (len(self.idle) // PERIOD_BYTES) * PERIOD_BYTES
            if not self.is_stalled:
                with suppress(BlockingIOError):  # no reader has opened the FIFO
                    os.write(self._fifo, period or self.idle[offset : offset + PERIOD_BYTES])

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        os.close(self._fifo)
