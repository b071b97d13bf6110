"""The revoice network's training targets for real speech: an envelope in dB and a voicing, every 10 ms.

Each starts from a neutral target: the pretrained network's output for the frames converted to the target voice. An
accent identifies its speaker, so a learner's target is moved towards the target voice's own reading of the text.
Emotion must be kept, so an actor's target gains their offset from their own neutral voice.
"""

from collections import defaultdict

import numpy as np
import torch
from rich.progress import track
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from sottovoce.analysis.disguise.perturbation import build_warp_matrix
from sottovoce.analysis.disguise.target import compute_speech_weights
from sottovoce.analysis.disguise.vocoder import BAND_COUNT, compute_level_db
from sottovoce.audio.samples import FloatArray
from sottovoce.inference.network import Network
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train import alignment
from sottovoce_lab.train.conversion import VoiceConverter, adapt_cluster_means
from sottovoce_lab.train.expression import predict_trait_offsets
from sottovoce_lab.train.head import Head, dequantise_frames
from sottovoce_lab.train.real_speech import ACTED_CORPORA, LEARNER_CORPUS, SpeechExample
from sottovoce_lab.train.revoice_network import predict_vocoder_parameters
from sottovoce_lab.train.target_voice import SILENCE_FRAME

READING_WEIGHT = 0.85  # in a learner's target; at 1 the network would learn to guess words
FORMANT_WARP_FACTORS = np.geomspace(0.78, 1.12, 12)  # candidate ratios of an actor's formants to the target voice's
TrainingPair = tuple[SpeechExample, Array]  # the target has a row for each encoder frame of the example


@torch.no_grad()
def build_training_pairs(
    examples: list[SpeechExample],
    pretrained: Head,
    converter: VoiceConverter,
    readings: dict[str, tuple[Array, FloatArray]],
    expression_model: Network,
) -> list[TrainingPair]:
    """Returns each example with its target, omitting learners' examples that have no text."""
    examples_by_speaker = defaultdict(list)
    pairs = list[TrainingPair]()
    for example in examples:
        if example.text or example.corpus != LEARNER_CORPUS:
            examples_by_speaker[example.speaker].append(example)
    for speaker_examples in track(examples_by_speaker.values(), "Building targets"):
        targets = [_predict_neutral_target(example, pretrained, converter) for example in speaker_examples]
        if speaker_examples[0].corpus == LEARNER_CORPUS:
            targets = [
                remove_accent(example, target, readings[example.text])
                for example, target in zip(speaker_examples, targets, strict=True)
            ]
        elif speaker_examples[0].corpus in ACTED_CORPORA:
            targets = transfer_emotion(speaker_examples, targets, converter)
            encodings = [example.near_field for example in speaker_examples]
            for target, offsets in zip(targets, predict_trait_offsets(expression_model, encodings), strict=True):
                # `Revoicer` adds the timbre offset at inference.
                speech_weights = compute_speech_weights(compute_level_db(target[:, :BAND_COUNT]))
                target[:, :BAND_COUNT] -= speech_weights[:, None] * offsets.timbre_db
        rows = (target.astype(np.float16).reshape(len(target) // 2, -1) for target in targets)
        pairs += zip(speaker_examples, rows, strict=True)
    return pairs


def _predict_neutral_target(example: SpeechExample, pretrained: Head, converter: VoiceConverter) -> FloatArray:
    outputs = predict_vocoder_parameters(pretrained, converter.convert_to_target(example)[None])[0]
    return np.column_stack([outputs[:, :BAND_COUNT].numpy(), outputs[:, BAND_COUNT].sigmoid().numpy()])


def remove_accent(example: SpeechExample, neutral_target: FloatArray, reading: tuple[Array, FloatArray]) -> FloatArray:
    """Blends `neutral_target` with `reading`, an item of `synthesise_readings`, aligned to the example's timing."""
    reading_frames, analysis = reading
    costs = alignment.compute_frame_distances(
        dequantise_frames(example.near_field.frames).numpy(), dequantise_frames(reading_frames).numpy()
    )
    level_db = compute_level_db(analysis[::2, :BAND_COUNT])[: len(reading_frames)]
    pause_costs = costs[:, np.flatnonzero(level_db <= max(-40, level_db.min()))].min(axis=1)
    path, is_pause = alignment.align_frames(costs, pause_costs)
    smoothed_path = 2 * gaussian_filter1d(path * 1.0, 0.6)
    positions = np.interp(np.arange(len(neutral_target)) / 2, np.arange(len(path)), smoothed_path)
    aligned = np.stack([np.interp(positions, np.arange(len(column)), column) for column in analysis.T], axis=1)
    aligned += gaussian_filter1d(np.repeat(is_pause, 2) * 1.0, 1.5)[:, None] * (SILENCE_FRAME - aligned)
    refined = _refine_alignment(aligned, neutral_target)
    return np.asarray(neutral_target + READING_WEIGHT * (refined - neutral_target), np.float32)


def _refine_alignment(aligned: FloatArray, neutral_target: FloatArray) -> FloatArray:
    """Shifts `aligned` locally by up to 20 ms to match `neutral_target`, since alignment errors blur the target."""
    indices = np.arange(len(aligned))
    shifted = np.stack([aligned.take(indices + shift, axis=0, mode="clip") for shift in (0, -1, 1, -2, 2)])
    errors = uniform_filter1d(np.abs(shifted - neutral_target).mean(axis=2), 9)
    refined: FloatArray = shifted[errors.argmin(axis=0), indices]
    return refined


def transfer_emotion(
    examples: list[SpeechExample], neutral_targets: list[FloatArray], converter: VoiceConverter
) -> list[FloatArray]:
    """Returns the targets for all `examples` of one actor. The only label used is `is_neutral`.

    The actor's envelopes are warped to the target voice's vocal tract length. Their mean difference from the neutral
    targets, for each phonetic cluster in neutral speech, is the actor's identity, and is subtracted.
    """
    envelopes = [np.asarray(example.envelopes, np.float32) for example in examples]
    posteriors = [converter.compute_posteriors(example).numpy().repeat(2, axis=0) for example in examples]
    neutral_indices = [index for index, example in enumerate(examples) if example.is_neutral]
    reference_envelopes, reference_targets, reference_posteriors = (
        np.concatenate([arrays[index] for index in neutral_indices])
        for arrays in (envelopes, neutral_targets, posteriors)
    )
    weights = compute_speech_weights(compute_level_db(reference_targets[:, :BAND_COUNT]))

    def compute_residuals(factor: float) -> FloatArray:
        return np.asarray(reference_envelopes @ build_warp_matrix(factor) - reference_targets[:, :BAND_COUNT])

    warp_factor = min(
        FORMANT_WARP_FACTORS, key=lambda factor: np.cov(np.diff(compute_residuals(factor)).T, aweights=weights).trace()
    )
    identity_db = adapt_cluster_means(
        torch.tensor(reference_posteriors * weights[:, None]), torch.tensor(compute_residuals(warp_factor))
    ).numpy()
    targets = []
    for example, envelopes_db, neutral, posterior in zip(examples, envelopes, neutral_targets, posteriors, strict=True):
        voicing = (neutral[:, BAND_COUNT] + example.near_field.pitch.voiced.repeat(2)) / 2
        acted = np.column_stack([envelopes_db @ build_warp_matrix(warp_factor) - posterior @ identity_db, voicing])
        # Pauses keep the neutral target, since the actor's hold their room's noise.
        is_speech = np.interp(compute_level_db(neutral[:, :BAND_COUNT]), [-45, -30], [0, 1])
        targets.append((neutral + is_speech[:, None] * (acted - neutral)).astype(np.float32))
    return targets
