"""A cascade of sex, emotion and speaker recognition. As in the paper, all three are trained on the enrolment."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sottovoce.audio.samples import FloatArray
from sottovoce.speakers.scoring import normalise_l2
from sottovoce_lab.data.corpus import get_column
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.papers.core import Hmm
from sottovoce_lab.papers.utterance import CorpusUtterance
from sottovoce_lab.papers.verifiers import CosineVerifier, Utterances

STATE_COUNT, COMPONENT_COUNT = 6, 10
ALPHAS = 0, 0.25, 0.5, 0.75, 1


def _get_column(utterances: Utterances, name: str) -> Array:
    return get_column((utterance.clip for utterance in utterances), name)


def _group_by_class(
    utterances: Utterances, classes: Array, class_names: Array, feature: Callable[[CorpusUtterance], FloatArray]
) -> list[list[FloatArray]]:
    return [
        [
            feature(utterance)
            for utterance, utterance_class in zip(utterances, classes, strict=True)
            if utterance_class == class_name
        ]
        for class_name in class_names
    ]


def score_hmm_cascade(targets: list[Utterances], tests: Utterances) -> Iterator[tuple[str, FloatArray]]:
    """A few clips cannot train 60 Gaussians, so each narrower HMM is adapted from the wider one."""
    enrolment = [utterance for utterances in targets for utterance in utterances]
    sexes = np.unique(_get_column(enrolment, "sex"))
    emotions = np.unique(_get_column(enrolment, "emotion"))

    def score_tests(models: list[Hmm], feature: str = "mfcc") -> FloatArray:
        return np.array([[model.score(getattr(utterance, feature)) for model in models] for utterance in tests])

    def adapt_to_emotions(model: Hmm, utterances: Utterances, feature: str = "mfcc") -> list[Hmm]:
        groups = _group_by_class(
            utterances, _get_column(utterances, "emotion"), emotions, lambda utterance: getattr(utterance, feature)
        )
        return [model.adapt_map(group) for group in groups]

    split_by_sex = [[utterance for utterance in enrolment if utterance.clip.sex == sex] for sex in sexes]
    universal_model, *by_sex = (
        Hmm.fit([utterance.mfcc for utterance in utterances], COMPONENT_COUNT, STATE_COUNT)
        for utterances in (enrolment, *split_by_sex)
    )
    # A suprasegmental state spans three acoustic ones, and sees pitch and level through a wider window.
    prosodic_model, *prosodic_by_sex = (
        Hmm.fit([utterance.prosody for utterance in utterances], 4, STATE_COUNT // 3)
        for utterances in (enrolment, *split_by_sex)
    )
    sex_scores = score_tests(by_sex)
    rows = np.arange(len(tests))
    sex = sex_scores.argmax(axis=1)
    acoustic = np.stack(
        [
            score_tests(adapt_to_emotions(model, utterances))
            for model, utterances in zip(by_sex, split_by_sex, strict=True)
        ],
        1,
    )
    prosodic = np.stack(
        [
            score_tests(adapt_to_emotions(model, utterances, "prosody"), "prosody")
            for model, utterances in zip(prosodic_by_sex, split_by_sex, strict=True)
        ],
        1,
    )

    speaker_models = [universal_model.adapt_map([utterance.mfcc for utterance in utterances]) for utterances in targets]
    sex_speaker_models = [
        by_sex[list(sexes).index(utterances[0].clip.sex)].adapt_map([utterance.mfcc for utterance in utterances])
        for utterances in targets
    ]
    yield "one stage", score_tests(speaker_models) - score_tests([universal_model])
    yield "two stages: sex", score_tests(sex_speaker_models) - sex_scores[rows, sex, None]
    emotion_scores = score_tests(adapt_to_emotions(universal_model, enrolment))
    emotion = (emotion_scores + score_tests(adapt_to_emotions(prosodic_model, enrolment, "prosody"), "prosody")).argmax(
        axis=1
    )
    claims = np.stack(
        [
            score_tests(adapt_to_emotions(model, utterances))
            for model, utterances in zip(speaker_models, targets, strict=True)
        ],
        1,
    )
    other_emotion_scores = (emotion_scores.sum(axis=1) - emotion_scores[rows, emotion]) / max(1, len(emotions) - 1)
    yield "two stages: emotion", claims[rows, :, emotion] - other_emotion_scores[:, None]

    claims = np.stack(
        [
            score_tests(adapt_to_emotions(model, utterances))
            for model, utterances in zip(sex_speaker_models, targets, strict=True)
        ],
        1,
    )

    def compute_likelihood_ratio(sex: Array, emotion: Array, share: float = 0.5) -> FloatArray:
        """Scores the claim against the other emotions of the detected sex, and against those of the other sex."""
        competing_scores = (acoustic.sum(axis=2) - acoustic[rows, :, emotion]) / max(1, len(emotions) - 1)
        return np.asarray(
            claims[rows, :, emotion]
            - share * (competing_scores[rows, sex] + competing_scores[rows, (sex + 1) % len(sexes)])[:, None]
        )

    for alpha in ALPHAS:
        emotion = ((1 - alpha) * acoustic + alpha * prosodic)[rows, sex].argmax(axis=1)
        yield (
            f"three stages, alpha {alpha}" + (" (all HMM)" if alpha == 0 else ""),
            compute_likelihood_ratio(sex, emotion),
        )
    both = acoustic + prosodic
    yield "three stages, equation 5 as printed", compute_likelihood_ratio(sex, both[rows, sex].argmax(axis=1), share=1)
    yield (
        "three stages, worst case",
        compute_likelihood_ratio(worst_sex := sex_scores.argmin(axis=1), both[rows, worst_sex].argmin(axis=1)),
    )


def score_embedding_cascade(embedder: CosineVerifier, targets: list[Utterances], tests: Utterances) -> FloatArray:
    """Returns scores (tests, targets), weighting each voiceprint towards the test clip's predicted emotion."""
    enrolment = [utterance for utterances in targets for utterance in utterances]
    sexes = _get_column(enrolment, "sex")
    emotions = _get_column(enrolment, "emotion")
    rows = embedder.compute_embeddings(enrolment)
    test_embeddings = embedder.compute_embeddings(tests)
    class_names = np.unique(emotions)

    def predict_probabilities(labels: Array, mask: Array, classes: Array) -> FloatArray:
        probabilities = np.zeros((len(tests), len(classes)))
        if len(set(labels[mask])) in (1, mask.sum()):
            return np.asarray(probabilities + np.isin(classes, labels[mask]) / len(set(labels[mask])))
        fitted = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5).fit(rows[mask], labels[mask])
        probabilities[:, np.searchsorted(classes, fitted.classes_)] = fitted.predict_proba(test_embeddings)
        return probabilities

    sex_probabilities = predict_probabilities(sexes, np.ones(len(enrolment), bool), np.unique(sexes))
    by_sex = [predict_probabilities(emotions, sexes == sex, class_names) for sex in np.unique(sexes)]
    emotion_probabilities = np.einsum("ts,ste->te", sex_probabilities, by_sex)
    columns = []
    for utterances in targets:
        speaker_embeddings = embedder.compute_embeddings(utterances)
        sums = (
            _get_column(utterances, "emotion") == class_names[:, None]
        ) @ speaker_embeddings + 2 * speaker_embeddings.mean(axis=0)
        columns.append(np.sum(normalise_l2(emotion_probabilities @ normalise_l2(sums)) * test_embeddings, axis=1))
    return np.column_stack(columns)
