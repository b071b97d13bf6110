"""Text-prompted verification with an HMM for each digit, as in part IV of the voice-biometrics paper."""

from collections.abc import Iterator, Sequence

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce_lab.papers.core import Hmm, adapt_mllr, find_best_path
from sottovoce_lab.papers.verifiers import Utterances

STATE_COUNT, COMPONENT_COUNT = 6, 3
ENROLMENTS = "Baum-Welch", "MLLR", "MLLR + MAP"
DIGITS = "0123456789"


def _group_by_digit(utterances: Utterances) -> list[list[FloatArray]]:
    return [[utterance.mfcc for utterance in utterances if utterance.clip.digits == digit] for digit in DIGITS]


class PromptedVerifier:
    """`background` holds single digits of other speakers, who are also the T-norm cohort."""

    def __init__(self, background: Sequence[Utterances]) -> None:
        self._background = background
        self._background_models = [
            Hmm.fit(examples, COMPONENT_COUNT, STATE_COUNT)
            for examples in _group_by_digit([utterance for utterances in background for utterance in utterances])
        ]

    def enrol(self, utterances: Utterances, method: str) -> list[Hmm]:
        examples = _group_by_digit(utterances)
        start = self._background_models if method == "Baum-Welch" else adapt_mllr(self._background_models, examples)
        if method == "MLLR":
            return start
        return [
            model.adapt_map(digit_examples, 0.1 if method == "Baum-Welch" else 6)
            for model, digit_examples in zip(start, examples, strict=True)
        ]

    def score(
        self, targets: list[Utterances], answers: Sequence[tuple[str, FloatArray]], method: str
    ) -> Iterator[tuple[str, FloatArray]]:
        """Yields scores (answers, targets) for (prompt, cepstra) `answers`: raw, and T-normalised at three levels."""
        speakers = [
            self.enrol(utterances, method)
            for utterances in (
                *targets,
                *(utterances[:: max(1, len(utterances) // len(targets[0]))] for utterances in self._background),
            )
        ]
        scores_by_method: dict[str, list[FloatArray]] = {}
        for prompt, frames in answers:
            background_likelihoods, *speaker_likelihoods = (
                Hmm.concatenate([models[int(digit)] for digit in prompt]).compute_likelihoods(frames)
                for models in (self._background_models, *speakers)
            )
            path = find_best_path(background_likelihoods)[1]
            rows = np.arange(len(frames))
            ratios = np.array(
                [scores[rows, path] - background_likelihoods[rows, path] for scores in speaker_likelihoods]
            )
            scores_by_method.setdefault("no T-norm", []).append(ratios[: len(targets)].mean(axis=1))
            for level, parts in (("utterance", 0 * path), ("unit", path // STATE_COUNT), ("state", path)):
                member = parts == np.unique(parts)[:, None]
                target_values, cohort = np.split(ratios @ member.T / member.sum(axis=1), [len(targets)])
                normed = (target_values - cohort.mean(axis=0)) / (cohort.std(axis=0) + 1e-6)
                scores_by_method.setdefault(f"T-norm by {level}", []).append(normed @ member.mean(axis=1))
        return ((name, np.array(rows)) for name, rows in scores_by_method.items())
