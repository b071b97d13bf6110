"""Voice activity detection in two stages.

A small network (the spotter) scores every frame from the mel spectrum. Where its result is uncertain or the speech is
noisy, a second network (the verifier) rescores the frames from the encoder's output.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel
from sottovoce.inference.network import FRAME_S, Encoder, ModelSource, Network, sigmoid

MASK_BANDS = 20
# Thresholds on a frame's speech probability.
TAIL_THRESHOLD, SPEECH_THRESHOLD, CANDIDATE_THRESHOLD, CONFIDENT_THRESHOLD = 0.05, 0.3, 0.5, 0.97
MIN_CONFIDENT_S = 0.15
LEADING_MARGIN_S, TRAILING_MARGIN_S = 0.2, 0.44  # the longer trailing margin keeps a weak final syllable
TAIL_S = 1.2  # a weak sound this soon after the last word, such as a sigh, belongs to the utterance
CONTEXT_S = 0.6  # on either side of an utterance, included in its noise estimate
_DISJOINT_GAP_S = LEADING_MARGIN_S + TRAILING_MARGIN_S + 2 * CONTEXT_S  # spans further apart share no context
CLEAN_SNR_DB = 12  # above this signal-to-noise ratio the verifier is skipped


def build_spotter_input(mels: FloatArray) -> FloatArray:
    """Maps (2 * frames, bands) log-mels to (frames, 3 * bands).

    Each band holds two consecutive values relative to the band's noise floor, and that floor.
    """
    floor = np.partition(mels, len(mels) // 5, axis=0)[len(mels) // 5]
    rows = np.stack(np.broadcast_arrays(4 * (mels[::2] - floor), 4 * (mels[1::2] - floor), 2 * floor), axis=2)
    return rows.reshape(len(rows), -1)


def build_verifier_input(frames: FloatArray, mels: FloatArray) -> FloatArray:
    """Concatenates the encoder's `frames` with their `mels`, because the encoder is trained to ignore noise."""
    return np.hstack([frames, 2 * mels.reshape(-1, 2 * MEL_BAND_COUNT)])


def pool_to_mask_bands(mel_power: FloatArray) -> FloatArray:
    """Sums (2 * frames, mel bands) power to the mask's resolution, (frames, MASK_BANDS)."""
    power: FloatArray = mel_power.reshape(len(mel_power) // 2, 2, MASK_BANDS, -1).sum((1, 3))
    return power


def has_confident_speech(probabilities: FloatArray, threshold: float = CONFIDENT_THRESHOLD) -> bool:
    """Returns whether the frames whose probability exceeds `threshold` add up to `MIN_CONFIDENT_S`."""
    return bool(np.sum(probabilities > threshold) * FRAME_S >= MIN_CONFIDENT_S)


def _has_high_snr(mels: FloatArray, mask: FloatArray) -> bool:
    power = pool_to_mask_bands(10 ** (4 * mels))
    return bool(np.vdot(power, mask) > 10 ** (CLEAN_SNR_DB / 10) * np.vdot(power, 1 - mask))


@dataclass(frozen=True)
class SpeechMask:
    """The detector's output, with one frame every 20 ms."""

    speech: FloatArray  # (frames,): the probability of speech
    mask: FloatArray  # (frames, MASK_BANDS): the fraction of each band's power that is speech

    def find_spans(
        self, max_gap_s: float, *, threshold: float = CONFIDENT_THRESHOLD, is_open: bool = False
    ) -> list[tuple[float, float]]:
        """Returns (start_s, end_s), with margins, of each run of speech that has some frames over `threshold`.

        Runs at most `max_gap_s` apart are merged. If the audio `is_open`, a run that may still continue is omitted.
        """
        speech_frames: NDArray[np.intp] = np.flatnonzero(self.speech > SPEECH_THRESHOLD)
        is_gap = np.diff(speech_frames) * FRAME_S > max(max_gap_s, LEADING_MARGIN_S + TRAILING_MARGIN_S + FRAME_S)
        length_s = len(self.speech) * FRAME_S
        return [
            (max(0, float(run[0]) * FRAME_S - LEADING_MARGIN_S), min(length_s, self._find_end_s(int(run[-1]) + 1)))
            for run in np.split(speech_frames, np.flatnonzero(is_gap) + 1)
            if has_confident_speech(self.speech[run], threshold)
            and not (is_open and (run[-1] + 1) * FRAME_S + max(max_gap_s, TRAILING_MARGIN_S) > length_s)
        ]

    def has_speech_after(self, frame_index: int, within_s: float = TAIL_S) -> bool:
        return bool((self.speech[frame_index:][: round(within_s / FRAME_S)] > SPEECH_THRESHOLD).any())

    def _find_end_s(self, end_frame: int) -> float:
        """Extends a run over a weak tail, unless speech resumes soon: the tail may then be the next speaker's."""
        tail_frames = np.flatnonzero(self.speech[end_frame:][: round(TAIL_S / FRAME_S)] > TAIL_THRESHOLD)
        has_tail = len(tail_frames) and not self.has_speech_after(end_frame, TAIL_S + LEADING_MARGIN_S)
        tail_s = float(tail_frames[-1] + 1) * FRAME_S if has_tail else 0
        return end_frame * FRAME_S + max(TRAILING_MARGIN_S, tail_s)


class VoiceActivityDetector:
    def __init__(self, encoder: Encoder, spotter: ModelSource, verifier: ModelSource) -> None:
        self._encoder, self._spotter, self._verifier = encoder, Network(spotter), Network(verifier)

    def __call__(self, samples: FloatArray) -> SpeechMask:
        return self.detect_from_mels(compute_log_mel(samples))

    def detect_from_mels(self, mels: FloatArray) -> SpeechMask:
        outputs = sigmoid(self._spotter.run_windowed(build_spotter_input(mels)))
        activity = SpeechMask(outputs[:, 0], outputs[:, 1:])  # views, so they reflect the verifier's updates
        for start_s, end_s in activity.find_spans(_DISJOINT_GAP_S, threshold=CANDIDATE_THRESHOLD):
            start, end = round(max(0, start_s - CONTEXT_S) / FRAME_S), round((end_s + CONTEXT_S) / FRAME_S)
            span_mels, frames = mels[2 * start : 2 * end], slice(start, end)
            if not (has_confident_speech(activity.speech[frames]) and _has_high_snr(span_mels, activity.mask[frames])):
                outputs[frames] = self._run_verifier(self._encoder.encode_mels(span_mels), span_mels)
        return activity

    def compute_speech_probabilities(self, frames: FloatArray, mels: FloatArray) -> FloatArray:
        """Returns the verifier's speech probability for each of the encoder's `frames`."""
        return self._run_verifier(frames, mels)[:, 0]

    def _run_verifier(self, frames: FloatArray, mels: FloatArray) -> FloatArray:
        return sigmoid(self._verifier.run_windowed(build_verifier_input(frames, mels)))
