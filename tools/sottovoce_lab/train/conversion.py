"""Voice conversion in the encoder's feature space.

A voice is modelled as its mean frame in each phonetic cluster, in neutral speech. Replacing those means with another
voice's keeps the content, in any language, and the speaker's offset from their own neutral voice.
"""

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans

from sottovoce_lab.train.head import dequantise_frames
from sottovoce_lab.train.real_speech import EncodedAudio, SpeechExample, group_neutral_speech

CLUSTER_COUNT = 64  # each cluster of frames is roughly a phone
RELEVANCE_FACTOR = 30  # of MAP adaptation: the frame count at which a speaker's own cluster mean has half the weight
TEMPERATURE = 30  # of the softmax over squared distances to the centroids
MAX_AUGMENTATION = 0.7  # as a fraction of the difference between two speakers


def adapt_cluster_means(posteriors: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Returns the mean of `rows` in each cluster, MAP-adapted from the overall mean, given (rows, clusters) weights."""
    overall_mean = posteriors.sum(1) @ rows / posteriors.sum()
    return overall_mean + posteriors.T @ (rows - overall_mean) / (posteriors.sum(0)[:, None] + RELEVANCE_FACTOR)


class VoiceConverter:
    def __init__(self, examples: list[SpeechExample], target_speech: list[EncodedAudio], seed: int) -> None:
        neutral_speech = group_neutral_speech(examples)
        sample = torch.cat(
            [(frames := _concatenate_frames(speech[:4]))[::4] - frames.mean(0) for speech in neutral_speech.values()]
        )
        clustering = MiniBatchKMeans(CLUSTER_COUNT, random_state=seed).fit(sample.numpy())
        self._centroids = torch.tensor(clustering.cluster_centers_)
        self._voices = {speaker: self._fit_voice(speech) for speaker, speech in neutral_speech.items()}
        _, self._target_offsets = self._fit_voice(target_speech)
        # With one or two utterances, a speaker's offsets cannot be separated from the content.
        self._reliable_offsets = torch.stack(
            [self._voices[speaker][1] for speaker, speech in neutral_speech.items() if len(speech) > 2]
        )

    def _assign_clusters(self, centred_frames: torch.Tensor) -> torch.Tensor:
        return ((2 * centred_frames @ self._centroids.T - self._centroids.square().sum(1)) / TEMPERATURE).softmax(-1)

    def _fit_voice(self, speech: list[EncodedAudio]) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the voice's mean frame, and its offset from each centroid."""
        frames = _concatenate_frames(speech)
        posteriors = self._assign_clusters(frames - frames.mean(0))
        return frames.mean(0), adapt_cluster_means(posteriors, frames - posteriors @ self._centroids)

    @torch.autocast("cpu", enabled=False)
    def compute_posteriors(self, example: SpeechExample) -> torch.Tensor:
        """Returns (frames, CLUSTER_COUNT) cluster posteriors of the near-field encoding."""
        mean_frame, _ = self._voices[example.speaker]
        return self._assign_clusters(dequantise_frames(example.near_field.frames) - mean_frame)

    def convert_to_target(self, example: SpeechExample) -> torch.Tensor:
        """Returns the near-field frames with the speaker's cluster offsets replaced by the target voice's."""
        _, speaker_offsets = self._voices[example.speaker]
        shift = self.compute_posteriors(example) @ (self._target_offsets - speaker_offsets)
        return dequantise_frames(example.near_field.frames) + shift

    def augment_speakers(self, batch: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """Shifts each utterance by part of the difference between two random speakers, to teach speaker invariance."""
        first, second = self._reliable_offsets[rng.integers(len(self._reliable_offsets), size=(2, len(batch)))]
        fractions = torch.tensor(rng.uniform(0, MAX_AUGMENTATION, (len(batch), 1, 1))).float()
        return batch + self._assign_clusters(batch - batch.mean(1, keepdim=True)) @ (fractions * (first - second))


def _concatenate_frames(speech: list[EncodedAudio]) -> torch.Tensor:
    return dequantise_frames(np.concatenate([encoding.frames for encoding in speech]))
