"""Tracks each microphone's noise floor, to detect sound above it and faulty microphones.

The floor is estimated by minimum statistics: in each band, the tenth percentile of the last ten seconds. Speech has
gaps, so it does not raise that percentile, while a fan that starts becomes the new floor within ten seconds.
A window's excess level is the highest ratio of power to floor among the speech bands, averaged over microphones.
"""

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, PcmArray, compute_percentile, to_decibels
from sottovoce.audio.spectrum import compute_windowed_spectra, get_hann_window

WINDOW_SAMPLES = 512
WINDOW_S = WINDOW_SAMPLES / SAMPLE_RATE
HISTORY_WINDOWS = int(10 / WINDOW_S)
_UPDATE_WINDOWS, _WARM_UP_WINDOWS = 16, 48
# The first three bands cover speech, within the bandwidth of an 8 kHz recording. The last detects tonal noise.
_EDGES_HZ = np.array([120, 600, 1600, 3700, 8001])
_BANDS = (np.digitize(np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE), _EDGES_HZ)[:, None] == [1, 2, 3, 4]).astype(
    np.float32
)
_BANDS *= 2 / (WINDOW_SAMPLES * np.sum(get_hann_window(WINDOW_SAMPLES) ** 2) * 32768**2)
_BANDS = _BANDS.repeat(2, axis=0)  # for a bin's real part and its imaginary one
_MIN_POWER = 10 ** (-100 / 10)


class LevelMeter:
    def __init__(self, channels: int) -> None:
        self._history = np.zeros((HISTORY_WINDOWS, channels, _BANDS.shape[1]), np.float32)
        self._floor = np.full(self._history.shape[1:], _MIN_POWER, np.float32)
        self._last_samples = np.zeros(channels, np.int16)
        self._window_count = 0
        self.silent_s = 0.0  # how long every channel has been constant

    def measure_windows(self, windows: PcmArray) -> FloatArray:
        """Returns the excess level in dB of each of `windows` (windows, samples, channels)."""
        samples = windows.transpose(0, 2, 1).astype(np.float32, order="C")
        samples -= samples[..., :1].copy()  # a constant becomes zeros; the window keeps other offsets under 120 Hz
        components = compute_windowed_spectra(samples).view(np.float32)
        bands = np.square(components, out=components) @ _BANDS
        self._last_samples = windows[-1, -1]
        self.silent_s = 0 if bands.any() else self.silent_s + len(windows) * WINDOW_S
        # The floor is updated at fixed window counts, so that results do not depend on the block size.
        batches = np.split(
            bands, range(-self._window_count % _UPDATE_WINDOWS or _UPDATE_WINDOWS, len(bands), _UPDATE_WINDOWS)
        )
        return np.concatenate([self._measure_batch(batch) for batch in batches])

    def _measure_batch(self, bands: FloatArray) -> FloatArray:
        """Before the warm-up ends all sound exceeds the floor, since a recording may start in mid-word."""
        excess_db = to_decibels((bands / self._floor)[:, :, :3].mean(axis=1).max(axis=1))
        self._history[np.arange(self._window_count, self._window_count + len(bands)) % HISTORY_WINDOWS] = bands
        self._window_count += len(bands)
        if self._window_count % _UPDATE_WINDOWS == 0 and self._window_count >= _WARM_UP_WINDOWS:
            history = self._history[: self._window_count]
            self._floor = np.partition(history, len(history) // 10, axis=0)[len(history) // 10].clip(_MIN_POWER)
        return excess_db

    def get_levels_dbfs(self) -> list[float]:
        """Returns each channel's level over the last second."""
        recent = self._history[np.arange(max(0, self._window_count - 32), max(1, self._window_count)) % HISTORY_WINDOWS]
        return [round(float(level), 1) for level in to_decibels(recent.sum(axis=2).mean(axis=0))]

    def get_channel_health(self) -> list[str]:
        """Returns "ok", "dead", "stuck" or "buzzing" for each channel, by comparison with the other channels."""
        history = self._history[: max(1, self._window_count)]
        totals = history.sum(axis=2)
        alive = totals.max(axis=0) > 0
        health = np.where(alive, "ok", np.where(self._last_samples == 0, "dead", "stuck")).astype(object)
        if alive.sum() > 1:
            level_db = to_decibels(totals.mean(axis=0))
            floors_db = to_decibels(compute_percentile(history, 20))
            ranges_db = to_decibels(history.max(axis=0)) - floors_db
            # A buzz raises the floor but not the peaks; a higher gain raises both.
            has_raised_floor = floors_db > compute_percentile(floors_db[alive], 50) + 12
            has_reduced_range = ranges_db < compute_percentile(ranges_db[alive], 50) - 1
            health[buzzing := alive & (has_raised_floor & has_reduced_range).any(axis=1)] = "buzzing"
            health[alive & (level_db < compute_percentile(level_db[alive & ~buzzing], 50) - 20)] = "dead"
        return [str(state) for state in health]
