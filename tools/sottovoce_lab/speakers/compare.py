"""Compares every speaker system on one corpus."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.config import Config
from sottovoce.enrolment import sampling
from sottovoce.enrolment.voiceprint import Enrolment
from sottovoce.records import SampleRequest
from sottovoce.speakers.models import SpeakerModel
from sottovoce.speakers.scoring import Scorer, compute_similarity
from sottovoce_lab.data.rooms import add_white_noise
from sottovoce_lab.papers import cohorts, three_stage, verifiers
from sottovoce_lab.papers.utterance import CorpusUtterance
from sottovoce_lab.papers.verifiers import Utterances, Verifier
from sottovoce_lab.speakers.trials import Trials
from sottovoce_study.reports import rendering

log = logging.getLogger(__name__)
NamedScores = Iterator[tuple[str, FloatArray]]
SNRS_DB = None, 20, 15, 10, 5
# Each on its own corpus. Equal error rates from the three-stage paper; accuracies are the mean of the sexes' rows.
PAPER_EER = {"one stage": 14.75, "two stages: sex": 11.67, "two stages: emotion": 7.75, "three stages, alpha 0.5": 5.67}
PAPER_IDENTIFIED = {
    "VQ": (90.0, 85.6, 78.5, 76.2, 62.9),
    "GMM": (95.4, 95.7, 92.5, 88.0, 70.1),
    "VQ+GMM": (97.7, 97.5, 94.6, 90.5, 87.5),
}


class ProductVerifier(verifiers.CosineVerifier):
    """A speaker model as the device uses it: enrolled through the pipeline, and scored per embedding."""

    def __init__(self, model: SpeakerModel, config: Config) -> None:
        super().__init__(lambda speech: model(speech.samples))
        self._model, self._config = model, config

    def enrol(self, utterances: Utterances) -> FloatArray:
        enrolment = Enrolment(self._model, "", None)
        for samples in sampling.sample_files(
            self._config, [utterance.clip.path for utterance in utterances], SampleRequest(self._model.serialised)
        ):
            enrolment.add_samples(samples)
        return enrolment.compute_embeddings()

    def score(self, models: Sequence[FloatArray], utterances: Utterances) -> FloatArray:
        return np.column_stack(
            [compute_similarity(voiceprint, self.compute_embeddings(utterances)) for voiceprint in models]
        )

    def compute_scores(self, name: str, voiceprints: list[FloatArray], trials: Trials) -> NamedScores:
        scorer = Scorer(self._model.calibration, voiceprints)
        embedded_tests = list(
            zip(self.compute_embeddings(trials.tests), (utterance.length_s for utterance in trials.tests), strict=True)
        )
        yield f"{name}, open", np.array([scorer.score_independently(*test) for test in embedded_tests])
        yield f"{name}, all enrolled", np.array([scorer(*test) for test in embedded_tests])
        yield f"{name}, plain cosine", super().score(voiceprints, trials.tests)


def add_noise(utterances: Utterances, snr_db: float | None) -> Utterances:
    random = np.random.default_rng(0)
    return (
        utterances
        if snr_db is None
        else [
            CorpusUtterance(utterance.clip, add_white_noise(utterance.samples, snr_db, random))
            for utterance in utterances
        ]
    )


def _score_baselines(
    trials: Trials, background: list[Utterances], matrices_by_system: dict[str, cohorts.ScoreMatrices]
) -> NamedScores:
    """Each system's cost includes training on the background."""

    def iter_systems() -> Iterator[tuple[str, Verifier]]:
        yield "GMM-UBM", (gmm_ubm := verifiers.GmmUbm(background))
        yield "supervector SVM, NAP", verifiers.Supervectors(gmm_ubm.ubm, background[::2])
        yield "i-vector, WCCN", verifiers.train_ivector_verifier(gmm_ubm.ubm, background)
        yield "prosodic bigrams", verifiers.train_prosodic_verifier(background)
        yield "phonotactic bigrams", verifiers.train_phonotactic_verifier(background)

    for name, system in iter_systems():
        log.info("%s", name)
        # The SVM has seen half the background as negatives, so its cohort is the other half.
        matrices_by_system[name] = cohorts.ScoreMatrices.compute(
            system, trials.targets, background[1::2] if "SVM" in name else background, trials.tests
        )
        yield name, matrices_by_system[name].raw
    weights = {name: 0.3 if "bigrams" in name else 1 for name in matrices_by_system}
    yield (
        "fusion of these five",
        np.sum(
            [weights[name] * matrices.apply_adaptive_s_norm() for name, matrices in matrices_by_system.items()], axis=0
        ),
    )


def _score_cohort_methods(scored: cohorts.ScoreMatrices) -> NamedScores:
    yield from (
        (f"{method}, {pooling}", scored.apply_cohort_norm(method, pooling))
        for method in cohorts.SELECTION_METHODS
        for pooling in ("max", "mean")
    )
    yield "Z-norm", scored.apply_z_norm()
    yield "T-norm", scored.apply_t_norm()
    yield "adaptive S-norm", scored.apply_adaptive_s_norm()


def compare_speaker_systems(
    trials: Trials, background: list[Utterances], models: dict[str, SpeakerModel], config: Config
) -> tuple[list[dict[str, Any]], str]:
    """Returns the findings and the HTML report. The first of `models` is the built-in one."""
    product_verifiers = {name: ProductVerifier(model, config) for name, model in models.items()}
    voiceprints = {
        name: [system.enrol(utterances) for utterances in trials.targets] for name, system in product_verifiers.items()
    }
    tables = trials.evaluate_scores(
        "Ours",
        (
            table
            for name in product_verifiers
            for table in product_verifiers[name].compute_scores(name, voiceprints[name], trials)
        ),
    )
    if all(utterance.clip.emotion and utterance.clip.sex for utterances in trials.targets for utterance in utterances):
        log.info("three stages")
        trials.evaluate_scores("Three stages", three_stage.score_hmm_cascade(trials.targets, trials.tests))
        cascades = (
            (
                f"cascade over {name}",
                three_stage.score_embedding_cascade(product_verifiers[name], trials.targets, trials.tests),
            )
            for name in product_verifiers
        )
        trials.evaluate_scores("Three stages", cascades)
    matrices_by_system: dict[str, cohorts.ScoreMatrices] = {}
    trials.evaluate_scores("Spectral and higher-level", _score_baselines(trials, background, matrices_by_system))
    trials.evaluate_scores("Cohorts, on GMM-UBM", _score_cohort_methods(matrices_by_system["GMM-UBM"]))
    built_in_name = next(iter(product_verifiers))
    fused = tables[f"{built_in_name}, open"] + matrices_by_system["GMM-UBM"].apply_adaptive_s_norm()
    trials.evaluate_scores("Ours", iter([(f"{built_in_name}, open, fused with GMM-UBM", fused)]))

    log.info("identification")
    identifiers = verifiers.IDENTIFIERS
    voiceprints |= {
        name: [system.enrol(utterances) for utterances in trials.targets] for name, system in identifiers.items()
    }
    noisy = [add_noise(trials.tests, snr_db) for snr_db in SNRS_DB]
    identified = {
        name: [
            trials.compute_identification_percent(system.score(voiceprints[name], utterances)) for utterances in noisy
        ]
        for name, system in (identifiers | product_verifiers).items()
    }

    families = list(dict.fromkeys(result["family"] for result in trials.results))
    page = rendering.render_template(
        "sottovoce_lab",
        "speakers.html",
        trials=trials,
        background=len(background),
        plots={family: trials.render_det_plot(family) for family in families},
        identified=identified,
        snrs=SNRS_DB,
        paper={"eer": PAPER_EER, "identified": PAPER_IDENTIFIED},
    )
    findings = [{name: value for name, value in result.items() if name != "curve"} for result in trials.results]
    return findings + [
        {"system": name, "identified": dict(zip(map(str, SNRS_DB), row, strict=True))}
        for name, row in identified.items()
    ], page
