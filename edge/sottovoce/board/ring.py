"""The Everloop LED ring. Each pattern differs in shape as well as colour, for colour-blind residents.

`python -m sottovoce.board.ring CONFIG` turns it off, which systemd does after the daemon has exited.
"""

import os
import sys
import time
from pathlib import Path

from sottovoce import config
from sottovoce.records import ListeningState

# By name: the colour as (red, green, blue, white), and the stride between lit LEDs.
PATTERNS = {
    "listening": ((0, 40, 0, 0), 5),
    "hearing": ((0, 0, 0, 50), 1),
    "paused": ((0, 0, 60, 0), 18),
    "fault": ((60, 0, 0, 0), 2),
    "off": ((0, 0, 0, 0), 1),
}
DIM_DIVISOR = 10
CREATOR_LED_COUNT, VOICE_LED_COUNT = 35, 18
REFRESH_INTERVAL_S = 60  # the driver reports success even before the board's FPGA is programmed
RING_OFF_WARNING = "the LED ring is dark, so the resident cannot see when the box listens"
_DEVICE_TREE_FILE = Path("/sys/firmware/devicetree/base/compatible")
_PI_5_REASON = "the MATRIX driver can hang a Pi 5, so it is not written to unless resident.ring_on_pi_5 is true"


def select_pattern(state: ListeningState, *, hearing: bool) -> str:
    """Returns the key of PATTERNS for `state`. `hearing` is whether a segment is open."""
    if state.is_microphone_closed:
        return "paused"
    if not state.is_healthy:
        return "fault"
    if state == ListeningState.STARTING:
        return "off"
    return "hearing" if hearing or state == ListeningState.ON_REQUEST else "listening"


def render_frame(pattern: str, led_count: int, *, dim: bool) -> bytes:
    """Returns the driver's frame for `pattern`: 4 bytes (RGBW) for each of `led_count` LEDs."""
    colour, stride = PATTERNS[pattern]
    lit_pixel = bytes(value // DIM_DIVISOR if dim else value for value in colour)
    return b"".join(bytes(4) if index % stride else lit_pixel for index in range(led_count))


def get_disabled_reason(settings: config.ResidentSettings) -> str:
    """Returns why the ring must not be written to, or an empty string.

    The driver copies a frame straight from a user pointer, which a Pi 5's kernel forbids, and it does so under the
    lock that the microphones need.
    """
    is_pi_5 = _DEVICE_TREE_FILE.exists() and b"brcm,bcm2712" in _DEVICE_TREE_FILE.read_bytes()
    return _PI_5_REASON if is_pi_5 and not settings.ring_on_pi_5 else ""


class LedRing:
    """`problem` describes the last failure to write. With `resident.ring` empty, nothing is written."""

    def __init__(self, settings: config.Config) -> None:
        self._device = settings.resident.ring
        self._disabled_reason = get_disabled_reason(settings.resident)
        self._led_count = VOICE_LED_COUNT if settings.capture.preset == "matrix-voice" else CREATOR_LED_COUNT
        self._last_frame, self._last_write_time = b"", 0.0
        self.problem = ""

    def show_pattern(self, pattern: str, *, dim: bool = False) -> None:
        """Writes only on a change or a periodic refresh, since the LEDs share their bus with the microphones."""
        frame = render_frame(pattern, self._led_count, dim=dim)
        now = time.monotonic()
        if not self._device or (frame == self._last_frame and now < self._last_write_time + REFRESH_INTERVAL_S):
            return
        cause = self._disabled_reason or self._write_frame(frame)
        self._last_frame, self._last_write_time = b"" if cause else frame, now
        self.problem = cause and f"{RING_OFF_WARNING}: {cause}"

    def _write_frame(self, frame: bytes) -> str:
        """Returns the error message, or an empty string on success."""
        try:
            with open(os.open(self._device, os.O_WRONLY), "wb", 0) as device:  # noqa: PTH123
                device.write(frame)
        except FileNotFoundError:
            return f'{self._device} is missing (if the box has no ring, set resident.ring = "")'
        except OSError as error:
            return f"{self._device}: {error.strerror}"
        return ""


if __name__ == "__main__":
    LedRing(config.load_config(Path(sys.argv[1]))).show_pattern("off")
