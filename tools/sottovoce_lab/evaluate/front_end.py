"""Runs the pipeline's front end in one process, for what `process` does not report: the array's gain."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.analysis.emotion import EmotionModel
from sottovoce.analysis.speech import beamformer
from sottovoce.analysis.speech.beamformer import Beamformer, compute_spectra
from sottovoce.analysis.speech.utterances import RawUtterance, UtteranceExtractor
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture import recording, sources
from sottovoce.capture.segment import Segment
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import SegmentSettings
from sottovoce.inference.network import FRAME_S, Encoder
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.data.annotations import read_annotations
from sottovoce_lab.evaluate import metrics

NOISY_DB = 16  # below this SNR at the best microphone, a household noise is present


class FrontEnd:
    def __init__(self, bundle_directory: str) -> None:
        bundle = load_bundle(bundle_directory)
        self.encoder = Encoder(bundle.read_model("encoder"))
        self.emotion = EmotionModel.from_bundle(bundle, "revoice")
        self._extractor = UtteranceExtractor(bundle, self.encoder, SegmentSettings().max_silence_s)

    def iter_utterances(self, path: Path) -> Iterator[tuple[RawUtterance, Segment]]:
        for segment in Segmenter(SegmentSettings()).split_blocks(sources.read_file(path, "auto")):
            yield from ((utterance, segment) for utterance in self._extractor(segment))

    def create_beam(
        self, utterance: RawUtterance, segment: Segment
    ) -> tuple[Callable[[FloatArray], FloatArray], FloatArray, slice]:
        """Returns the beamformer as a function, the segment's channels, and the utterance's slice of them."""
        channels = segment.get_samples()
        frames = slice(*(round((time_s - segment.start_s) / FRAME_S) for time_s in utterance.turn.span_s))
        weights = Beamformer(compute_spectra(channels), self._extractor.detect_speech(channels), frames)
        span = slice(frames.start * beamformer.HOP_SAMPLES, frames.stop * beamformer.HOP_SAMPLES)
        return lambda signals: weights.apply(compute_spectra(signals), frames), channels, span


def _compute_snr_db(speech: FloatArray, noise: FloatArray) -> Any:
    return 10 * np.log10((speech.var(axis=-1) + 1e-12) / (noise.var(axis=-1) + 1e-12))


def evaluate_scenes(paths: list[Path], bundle_directory: str) -> dict[str, Any]:
    """Each scene has its truth as NAME.csv, and may have its speech alone as NAME.speech.wav.

    The gain is against the best microphone of each utterance. A lost utterance counts as a wrong emotion.
    """
    front_end = FrontEnd(bundle_directory)
    gains_db = []
    answers = []
    for path in paths:
        truth = [turn for turn in read_annotations(path) if turn.emotion in front_end.emotion.labels]
        true_spans = np.array([turn.span_s for turn in truth])
        speech_path = path.with_suffix(".speech.wav")
        speech = np.concatenate(list(recording.read_blocks(speech_path))).T if speech_path.exists() else None
        best: dict[int, tuple[float, list[str]]] = {}
        for utterance, segment in front_end.iter_utterances(path):
            apply_beam, channels, span = front_end.create_beam(utterance, segment)
            single = beamformer.select_loudest_channel(channels)[span]
            if speech is not None and len(channels) == len(speech):
                speech_channels = speech[:, round(segment.start_s * SAMPLE_RATE) :][:, : channels.shape[1]]
                channel_snrs_db = _compute_snr_db(speech_channels[:, span], (channels - speech_channels)[:, span])
                single = channels[channel_snrs_db.argmax(), span]
                if -10 < channel_snrs_db.max() < NOISY_DB:
                    gains_db.append(
                        _compute_snr_db(apply_beam(speech_channels), apply_beam(channels - speech_channels))
                        - channel_snrs_db.max()
                    )
            start_s, end_s = utterance.turn.span_s
            overlap = np.minimum(true_spans[:, 1], end_s) - np.maximum(true_spans[:, 0], start_s)
            if overlap.max() > best.get(truth_index := int(overlap.argmax()), (0, []))[0]:
                array, single_channel = (
                    front_end.emotion.predict_from_frames(frames)
                    for frames in (utterance.frames, front_end.encoder(single))
                )
                top_labels = (
                    max(emotion.scores, key=emotion.scores.__getitem__) for emotion in (array, single_channel)
                )
                best[truth_index] = overlap.max(), [array.label, *top_labels]
        answers += [(turn.emotion, turn.speaker, *best.get(i, (0, [""] * 3))[1]) for i, turn in enumerate(truth)]
    labels, speakers, *predictions = np.array(answers).T
    names = "array, uncertain counted wrong", "array", "best microphone"
    emotions = {
        name: metrics.compute_uar_interval(labels, predicted, speakers)
        for name, predicted in zip(names, predictions, strict=True)
    }
    gain = {"gain_db": round(float(np.mean(gains_db)), 1), "noisy_utterances": len(gains_db)} if gains_db else {}
    return {"utterances": len(labels), **gain, **emotions}


def evaluate_array_recording(path: Path, bundle_directory: str) -> dict[str, Any]:
    """Estimates the gain of a real recording from the ratio of its loudest to its quietest quarter of frames."""
    front_end = FrontEnd(bundle_directory)
    gains_db = []
    kept_s = 0.0
    for utterance, segment in front_end.iter_utterances(path):
        kept_s += utterance.turn.length_s
        apply_beam, channels, span = front_end.create_beam(utterance, segment)
        output = apply_beam(channels)[: channels.shape[1] - span.start]
        frames = np.vstack([channels[:, span.start :][:, : len(output)], output])
        power = frames.reshape(len(frames), -1, beamformer.HOP_SAMPLES).var(axis=2)
        order = power[:-1].mean(axis=0).argsort()
        loud_power = power[:, order[-len(order) // 4 :]].mean(1)
        quiet_power = power[:, order[: len(order) // 4]].mean(1)
        contrast_db = 10 * np.log10(loud_power / quiet_power)
        gains_db.append(contrast_db[-1] - contrast_db[:-1].max())
    gain_db = round(float(np.mean(gains_db)), 1) if gains_db else None
    return {
        "file": path.name,
        "length_s": round(recording.measure_duration_s(path), 1),
        "kept_s": round(kept_s, 1),
        "gain_db": gain_db,
    }
