"""Measures what a speaker verifier learns from disguised clips, and a classifier from the stored features."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from sottovoce.analysis.features import smile
from sottovoce.audio.samples import FloatArray
from sottovoce.config import Method
from sottovoce.errors import InvalidInputError
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.records import StoredSpeakerModel
from sottovoce.speakers.models import SpeakerModel
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import extract
from sottovoce_lab.data.corpus import Clip, get_column
from sottovoce_lab.evaluate import classifiers, content, metrics, voice_measures
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_study import workers

MIN_SURVIVING_CORRELATION = 0.5
POOL_SIZES, POOLS_PER_SPEAKER = (5, 20), 20
MIN_SPEAKERS = 3
MAX_FOLDS, MIN_SPEAKERS_PER_FOLD = 4, 4  # for the retrained attacker
EMBEDDING_CHUNK_SIZE = 128  # each chunk loads the verifier

Trials = tuple[FloatArray, Array]  # scores, and whether each is a target trial


@cached
def _embed_chunk(utterances: Sequence[FloatArray], verifier: StoredSpeakerModel) -> FloatArray:
    return np.array(list(map(SpeakerModel(verifier), utterances)))


def compute_embeddings(utterances: Sequence[FloatArray], verifier: StoredSpeakerModel) -> FloatArray:
    jobs = [(chunk, verifier) for chunk in workers.split_chunks(utterances, EMBEDDING_CHUNK_SIZE)]
    return np.concatenate(workers.map_jobs(_embed_chunk, jobs, "Embedding"))


def get_enrolment_mask(clips: list[Clip]) -> Array:
    """Marks the enrolment clips: by the corpus's column `part` if it has one, else every second clip."""
    is_enrolment: Array = get_column(clips, "part") == "enrol" if clips[0].part else np.arange(len(clips)) % 2 == 0
    return is_enrolment


def _find_enrolled_speakers(clips: list[Clip], is_enrolment: Array) -> Array:
    """Returns the sorted speakers who have both enrolment and test clips. There must be at least MIN_SPEAKERS."""
    speakers = get_column(clips, "speaker")
    enrolled_speakers = np.intersect1d(speakers[is_enrolment], speakers[~is_enrolment])
    if len(enrolled_speakers) < MIN_SPEAKERS:
        raise InvalidInputError(
            f"the corpus has {len(enrolled_speakers)} speakers with both enrolment and test clips; "
            f"expected at least {MIN_SPEAKERS}"
        )
    return enrolled_speakers


def _select_trials(
    scores: FloatArray, test_speakers: Array, enrolled_speakers: Array, sex_by_speaker: dict[str, str]
) -> Trials:
    """Returns the same-sex trials among `scores` (tests, enrolled speakers), and whether each is a target trial."""
    test_sexes, enrolled_sexes = (
        np.array([sex_by_speaker[speaker] for speaker in speakers]) for speakers in (test_speakers, enrolled_speakers)
    )
    is_same_sex = test_sexes[:, None] == enrolled_sexes
    return scores[is_same_sex], (test_speakers[:, None] == enrolled_speakers)[is_same_sex]


def measure_linkability(clips: list[Clip], original: FloatArray, disguised: FloatArray) -> dict[str, float]:
    """Returns each attacker's same-sex equal error rate in percent, from two (clips, width) arrays of embeddings."""
    speakers = get_column(clips, "speaker")
    is_enrolment = get_enrolment_mask(clips)
    enrolled_speakers = _find_enrolled_speakers(clips, is_enrolment)
    is_usable = np.isin(speakers, enrolled_speakers)
    is_test, is_enrolment = ~is_enrolment & is_usable, is_enrolment & is_usable
    sex_by_speaker = dict(zip(speakers, get_column(clips, "sex"), strict=True))

    def compute_eer(scores: FloatArray, test_speakers: Array) -> float:
        return metrics.compute_equal_error_rate(
            *_select_trials(scores, test_speakers, enrolled_speakers, sex_by_speaker)
        )

    def compute_cosine_eer(enrolment: FloatArray, test: FloatArray) -> float:
        voiceprints = np.array(
            [enrolment[is_enrolment & (speakers == name)].mean(axis=0) for name in enrolled_speakers]
        )
        voiceprints -= enrolment[is_enrolment].mean(axis=0)
        scores = normalize(test[is_test] - test[is_test].mean(axis=0)) @ normalize(voiceprints).T
        return compute_eer(scores, speakers[is_test])

    attacker = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    attacker.fit(disguised[is_enrolment], speakers[is_enrolment])
    error_rates = {
        "undisguised": compute_cosine_eer(original, original),
        "ignorant": compute_cosine_eer(original, disguised),
        "informed": compute_cosine_eer(disguised, disguised),
        "adapted": compute_eer(attacker.predict_log_proba(disguised[is_test]), speakers[is_test]),
    }
    rng = np.random.default_rng(0)
    pool_speakers = np.repeat(enrolled_speakers, POOLS_PER_SPEAKER)
    for size in POOL_SIZES:
        pools = [rng.choice(disguised[is_test & (speakers == name)], size).mean(axis=0) for name in pool_speakers]
        error_rates[f"pooled_{size}"] = compute_eer(attacker.predict_log_proba(pools), pool_speakers)
    return error_rates


def _run_retrained_attack(
    training_speakers: Array, training_rows: FloatArray, clips: list[Clip], is_enrolment: Array, rows: FloatArray
) -> dict[str, Trials]:
    """Fits a discriminant to `training_rows`, and returns its trials on `rows`, which are those of `clips`.

    `single` scores one test clip against a speaker's enrolment clips, and `pooled` all of a speaker's test clips.
    """
    speakers, enrolled_speakers = get_column(clips, "speaker"), _find_enrolled_speakers(clips, is_enrolment)
    sex_by_speaker = dict(zip(speakers, get_column(clips, "sex"), strict=True))
    attacker = make_pipeline(
        StandardScaler(),
        PCA(min(500, rows.shape[1], len(training_rows) // 2), random_state=0),
        LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1),
    )
    embeddings = attacker.fit(training_rows, training_speakers).transform(rows)
    embeddings = normalize(embeddings - embeddings.mean(axis=0))
    voiceprints, pools = (
        normalize([embeddings[mask & (speakers == name)].mean(axis=0) for name in enrolled_speakers])
        for mask in (is_enrolment, ~is_enrolment)
    )
    tests = {"single": (embeddings[~is_enrolment], speakers[~is_enrolment]), "pooled": (pools, enrolled_speakers)}
    return {
        attack: _select_trials(vectors @ voiceprints.T, test_speakers, enrolled_speakers, sex_by_speaker)
        for attack, (vectors, test_speakers) in tests.items()
    }


def measure_retrained_attack(
    training_clips: list[Clip], training_rows: FloatArray, clips: list[Clip], rows: FloatArray
) -> dict[str, float]:
    """Returns the equal error rates on `clips` of an attacker who trains on other speakers' disguised speech.

    `training_rows` and `rows` are (clips, width) descriptors of the disguised clips.
    """
    training_speakers = get_column(training_clips, "speaker")
    trials = _run_retrained_attack(training_speakers, training_rows, clips, get_enrolment_mask(clips), rows)
    return {attack: metrics.compute_equal_error_rate(*attack_trials) for attack, attack_trials in trials.items()}


def cross_validate_retrained_attack(clips: list[Clip], rows: FloatArray) -> dict[str, float]:
    """`measure_retrained_attack` over folds of speakers. The result is empty if there are too few for two folds."""
    speakers, is_enrolment = get_column(clips, "speaker"), get_enrolment_mask(clips)
    sex_by_speaker = dict(zip(speakers, get_column(clips, "sex"), strict=True))
    usable_speakers = sorted(_find_enrolled_speakers(clips, is_enrolment), key=sex_by_speaker.__getitem__)
    fold_count = min(MAX_FOLDS, len(usable_speakers) // MIN_SPEAKERS_PER_FOLD)
    if fold_count < 2:
        return {}
    folds = [
        _run_retrained_attack(speakers[~mask], rows[~mask], list(compress(clips, mask)), is_enrolment[mask], rows[mask])
        for mask in (np.isin(speakers, usable_speakers[fold::fold_count]) for fold in range(fold_count))
    ]
    return {
        attack: metrics.compute_equal_error_rate(
            *map(np.concatenate, zip(*(fold[attack] for fold in folds), strict=True))
        )
        for attack in folds[0]
    }


def measure_attribute_leakage(rows: FloatArray, clips: list[Clip]) -> dict[str, dict[str, float]]:
    """Returns a linear SVM's UAR on `rows`, and the chance level, for each attribute that the clips have.

    The speaker is predicted from that speaker's other clips, and every other attribute from other speakers.
    """
    results = {}
    speaker_folds = np.unique(get_column(clips, "speaker"), return_inverse=True)[1] % 10
    for attribute in ("speaker", "sex", "sentence", "emotion"):
        labels = get_column(clips, attribute)
        folds = get_enrolment_mask(clips) if attribute == "speaker" else speaker_folds
        if all(labels) and all(len(set(labels[folds != fold])) > 1 for fold in set(folds)):
            (predicted,) = classifiers.predict_held_out("SVM", rows, labels, folds, [rows])
            uar = metrics.compute_uar(labels, predicted)
            results[attribute] = {"uar": round(uar, 1), "chance": round(100 / len(set(labels)), 1)}
    return results


def evaluate_privacy(
    clips: list[Clip], method: Method, verifier: StoredSpeakerModel, models: str
) -> Iterator[dict[str, Any]]:
    """Disguises `clips`, and yields one record for each measure. `models` is a bundle's directory."""
    clips, original, disguised = extract.disguise_clips(clips, method, models)
    embeddings = compute_embeddings(disguised, verifier)
    yield {"measure": "linkability", **measure_linkability(clips, compute_embeddings(original, verifier), embeddings)}
    encoder = Encoder(load_bundle(models).get_model_path("encoder"))
    encoder_statistics = [pool_statistics(encoder(samples)) for samples in disguised]
    if error_rates := cross_validate_retrained_attack(clips, np.hstack([embeddings, encoder_statistics])):
        yield {"measure": "retrained", **error_rates}
    yield from evaluate_features(clips, original, disguised)
    voice_rows = voice_measures.compute_voice_rows(clips, original, get_enrolment_mask(clips), models)
    yield {"measure": "voice measures", **measure_attribute_leakage(voice_rows, clips)}
    yield from content.evaluate_content(clips, original, disguised)


def evaluate_features(
    clips: list[Clip], original: list[FloatArray], disguised: list[FloatArray]
) -> Iterator[dict[str, Any]]:
    """Yields what each feature set gives away, and then each eGeMAPS feature's correlation across the disguise."""
    for feature_set in ("eGeMAPSv02", "ComParE_2016"):
        for source, signals in (("original", original), ("disguised", disguised)):
            functionals = extract.extract_functionals(signals, feature_set)
            yield {"measure": f"{feature_set}, {source}", **measure_attribute_leakage(functionals, clips)}
    columns = (extract.extract_functionals(signals, "eGeMAPSv02").T for signals in (original, disguised))
    for name, before, after in zip(smile.get_feature_names("eGeMAPSv02"), *columns, strict=True):
        correlation = round(float(np.corrcoef(before, after)[0, 1]), 2) if before.std() and after.std() else 0.0
        survives = correlation >= MIN_SURVIVING_CORRELATION
        yield {"measure": "correlation", "feature": name, "r": correlation, "survives": survives}
