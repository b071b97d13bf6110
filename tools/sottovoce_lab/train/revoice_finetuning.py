"""Fine-tunes the revoice network on real speech.

Random crops give a spectral loss against `revoice_targets`. Whole utterances also give a perceptual loss: the encoder's
frames for the vocoded output must match those of `conversion`. That needs no text, and so works in any language.
"""

from collections import Counter
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from sottovoce.analysis.disguise.rendering import NOISE_FLOOR_DB
from sottovoce.analysis.disguise.source import PAUSE_ATTENUATION_DB, compute_intonation
from sottovoce.analysis.disguise.target import VOICING_RAMP_DB
from sottovoce.analysis.disguise.vocoder import BAND_COUNT
from sottovoce.inference.network import LAYER_WIDTH, Network
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train import expression
from sottovoce_lab.train.conversion import VoiceConverter
from sottovoce_lab.train.encoder import Encoder
from sottovoce_lab.train.head import FrameSet, Head, dequantise_frames, get_weight_matrices
from sottovoce_lab.train.loop import Losses, train_network
from sottovoce_lab.train.perceptual import MelVocoder
from sottovoce_lab.train.real_speech import ACTED_CORPORA, LEARNER_CORPUS, EncodedAudio
from sottovoce_lab.train.revoice_network import (
    apply_ramp,
    compute_levels_db,
    compute_spectral_losses,
    predict_vocoder_parameters,
)
from sottovoce_lab.train.revoice_targets import TrainingPair

# For each stage: steps, learning rate, and the crops of learners, actors and noise in a batch. The last stage favours
# privacy and silent pauses.
STAGES = (2400, 1.2e-3, (10, 8, 0)), (500, 6e-4, (22, 7, 5))
CROP_FRAMES = 80
UTTERANCE_BATCH_FRAMES = 1200  # of whole utterances in each step, sampled by CORPUS_WEIGHTS
CORPUS_WEIGHTS = {
    "commonvoice": 0.42,
    "librispeech": 0.08,
    "readers": 0.13,
    "crema-d": 0.1,
    "ravdess": 0.07,
    "nemo": 0.2,
}
FAR_FIELD_PROBABILITY = 0.65  # for a whole utterance that has a far-field encoding
PAUSE_RAMP_DB = -53, -40  # lower than at inference, so that the network also learns its weakest sounds
CROP_LOSS_WEIGHT, PERCEPTUAL_LOSS_WEIGHT = 1.5, 4.0  # relative to the whole utterances' spectral loss


class FineTuner:
    def __init__(
        self,
        head: Head,
        pairs: list[TrainingPair],
        noise_examples: FrameSet,
        converter: VoiceConverter,
        encoder: Encoder,
        expression_model: bytes,
    ) -> None:
        def build_frame_set(*corpora: str) -> FrameSet:
            return FrameSet.from_examples(
                [
                    (encoding.frames, target)
                    for example, target in pairs
                    if example.corpus in corpora
                    for encoding in example.encodings
                ]
            )

        self._head = head
        self._encoder = encoder
        self._vocoder = MelVocoder()
        self._converter = converter
        self._expression = Network(expression_model)
        self._crop_sources = build_frame_set(LEARNER_CORPUS), build_frame_set(*ACTED_CORPORA), noise_examples
        self._utterances = [(example, target) for example, target in pairs if example.corpus in CORPUS_WEIGHTS]
        self._lengths = np.array([len(target) for _, target in self._utterances])
        counts = Counter(example.corpus for example, _ in self._utterances)
        self._weights = np.array(
            [CORPUS_WEIGHTS[example.corpus] / counts[example.corpus] for example, _ in self._utterances]
        )
        target_samples = [source.targets[::100] for source in self._crop_sources]
        encoder_weights = [values.numpy() for values in encoder.state_dict().values()]
        self._data_key = encoder_weights, expression_model, self._weights, target_samples

    def fit(self, seed: int) -> None:
        """Trains the head in place."""
        for stage_index, (steps, learning_rate, crop_counts) in enumerate(STAGES):
            train_network(
                self._head,
                partial(self._compute_losses, crop_counts),
                steps=steps,
                learning_rate=learning_rate,
                seed=seed + stage_index,
                name="revoice",
                data=(self._data_key, crop_counts),
                muon_parameters=get_weight_matrices(self._head),
            )

    def _compute_losses(self, crop_counts: tuple[int, ...], rng: np.random.Generator) -> Losses:
        crops = [
            source.sample_crops(count, CROP_FRAMES, rng)
            for source, count in zip(self._crop_sources, crop_counts, strict=True)
        ]
        frames, targets = map(torch.cat, zip(*crops, strict=True))
        predicted = predict_vocoder_parameters(self._head, self._converter.augment_speakers(frames, rng))
        crop_loss = torch.stack(list(compute_spectral_losses(predicted, targets).values())).sum()
        return {"crops": CROP_LOSS_WEIGHT * crop_loss, **self._compute_utterance_losses(rng)}

    def _sample_utterances(self, rng: np.random.Generator) -> list[TrainingPair]:
        """Returns a batch of whole utterances of equal length."""
        length = rng.choice(self._lengths, p=self._weights / self._weights.sum())
        weights = self._weights * (self._lengths == length)
        indices = rng.choice(len(weights), round(UTTERANCE_BATCH_FRAMES / length), p=weights / weights.sum())
        return [self._utterances[index] for index in indices]

    def _compute_utterance_losses(self, rng: np.random.Generator) -> Losses:
        examples, target_arrays = zip(*self._sample_utterances(rng), strict=True)
        encodings = [example.encodings[-1 if rng.random() < FAR_FIELD_PROBABILITY else 0] for example in examples]
        frames = dequantise_frames(np.stack([encoding.frames for encoding in encodings]))
        predicted = predict_vocoder_parameters(self._head, self._converter.augment_speakers(frames, rng))
        targets = torch.tensor(np.stack(target_arrays)).float().reshape(len(examples), -1, BAND_COUNT + 1)

        level_db = compute_levels_db(targets[..., :BAND_COUNT])
        is_vowel = ((targets[..., BAND_COUNT] > 0.27) & (level_db > -25)).numpy()
        log_mels = self._render_log_mels(predicted, encodings, is_vowel, rng)
        converted = torch.stack([self._converter.convert_to_target(example) for example in examples])
        errors = functional.smooth_l1_loss(self._encoder(log_mels)[..., 2 * LAYER_WIDTH :], converted, reduction="none")
        # Pauses get little weight, so that the network does not learn to copy background noise.
        near_speech = functional.max_pool1d(apply_ramp(level_db, -45, -25), 10, 2, 4)
        perceptual_loss = PERCEPTUAL_LOSS_WEIGHT * (errors.mean(-1) * (0.2 + 0.8 * near_speech)).mean()
        return compute_spectral_losses(predicted, targets) | {"perceptual": perceptual_loss}

    @torch.autocast("cpu", enabled=False)
    def _render_log_mels(
        self, predicted: torch.Tensor, encodings: list[EncodedAudio], is_vowel: Array, rng: np.random.Generator
    ) -> torch.Tensor:
        """A differentiable `Revoicer`, without its random perturbation and the detail of the speaker's source."""
        batch_offsets = expression.predict_trait_offsets(self._expression, encodings)
        intonations = [
            compute_intonation(encoding.pitch, vowel_mask, offsets.pitch_st, offsets.log_range)
            for encoding, vowel_mask, offsets in zip(encodings, is_vowel, batch_offsets, strict=True)
        ]
        pitch_hz, voicing_factors = (np.array(column, np.float32) for column in zip(*intonations, strict=True))
        offsets_db = np.array([offsets.timbre_db + offsets.level_db for offsets in batch_offsets], np.float32)
        breath_offsets_db = torch.tensor([[float(offsets.breath_db)] for offsets in batch_offsets])

        level_db = compute_levels_db(predicted[..., :BAND_COUNT])
        voicing = (2 * predicted[..., BAND_COUNT] + 2).sigmoid() * apply_ramp(level_db, *VOICING_RAMP_DB)
        voicing = voicing * torch.tensor(voicing_factors)[:, None]
        attenuation_db = PAUSE_ATTENUATION_DB * (1 - apply_ramp(level_db, *PAUSE_RAMP_DB))
        envelopes_db = predicted[..., :BAND_COUNT] + torch.tensor(offsets_db)[:, None] - attenuation_db[..., None]
        envelopes_db = torch.logaddexp(envelopes_db / 4, torch.tensor(NOISE_FLOOR_DB) / 4) * 4
        return self._vocoder(envelopes_db, pitch_hz, voicing, predicted[..., BAND_COUNT + 1] + breath_offsets_db, rng)
