"""One utterance, with the features that the papers' systems use."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.fft import dct

from sottovoce.analysis.pitch import FRAME_S, track_pitch
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, to_decibels
from sottovoce.audio.spectrum import compute_mel_power
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import LAYER_WIDTH, Encoder
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.export.tflite_builder import Array

CEPSTRUM_COUNT = 20
PAUSE_DB = 35
SYLLABLE_FRAMES = 10


@cache
def _load_encoder() -> Encoder:
    return Encoder(Bundle().read_model("encoder"))


@dataclass(eq=False)
class CorpusUtterance:
    clip: Clip
    samples: FloatArray

    @classmethod
    def load(cls, clip: Clip) -> CorpusUtterance:
        return cls(clip, clip.read())

    @property
    def length_s(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @cached_property
    def _bands_db(self) -> FloatArray:
        bands = compute_mel_power(self.samples)
        return to_decibels(bands.reshape(len(bands), -1, 2).sum(axis=2) / (bands.max() + 1e-12) + 1e-8)

    @cached_property
    def _is_speech(self) -> Array:
        return np.asarray(self._bands_db.max(axis=1) > min(-PAUSE_DB, np.median(self._bands_db.max(axis=1)) - 1))

    @cached_property
    def mfcc(self) -> FloatArray:
        """Mean-normalised cepstra and their deltas, every 10 ms outside pauses."""
        cepstra = dct(self._bands_db / 10, norm="ortho")[:, :CEPSTRUM_COUNT]
        padded = np.pad(cepstra, [(2, 2), (0, 0)], "edge")
        slopes = (2 * (padded[4:] - padded[:-4]) + padded[3:-1] - padded[1:-3]) / 10
        return np.hstack([cepstra - cepstra[self._is_speech].mean(axis=0), slopes])[self._is_speech]

    @cached_property
    def prosody(self) -> FloatArray:
        """Every 100 ms: pitch, its slope and spread, level, its slope and spread, and the share that is voiced."""
        pitch_track = track_pitch(self.samples)
        times_s = np.flatnonzero(pitch_track.voiced) * FRAME_S
        pitch_hz = pitch_track.hz[pitch_track.voiced]
        frames = np.arange(len(self._bands_db))
        level = self._bands_db.max(axis=1) / 10
        pitch = np.interp(frames, 100 * times_s, np.log2(pitch_hz) * 4) if len(times_s) else np.full(len(frames), 29.0)
        tracks = np.column_stack([pitch, level, np.isin(frames // 2, np.rint(50 * times_s))])[self._is_speech]
        steps = np.resize(tracks, (max(2, len(tracks) // SYLLABLE_FRAMES), SYLLABLE_FRAMES, 3))
        slopes = (steps[:, 5:].mean(axis=1) - steps[:, :5].mean(axis=1))[:, :2]
        return np.hstack([steps.mean(axis=1), slopes, steps.std(axis=1)[:, :2]]).astype(np.float32)

    @cached_property
    def phones(self) -> FloatArray:
        """The encoder's last layer, a substitute for a phone recogniser's output."""
        return _load_encoder()(self.samples)[:, -LAYER_WIDTH:].copy()
