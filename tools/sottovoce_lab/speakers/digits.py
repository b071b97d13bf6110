"""Digit recognition and the prompted check: the papers' systems beside ours."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.analysis.digits import DigitRecogniser
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.enrolment.prompts import DIGIT_COUNT
from sottovoce.errors import InvalidInputError
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.records import Language
from sottovoce.speakers.models import SpeakerModel
from sottovoce.speakers.scoring import Scorer
from sottovoce_lab.data import corpus
from sottovoce_lab.evaluate.metrics import compute_edit_distance
from sottovoce_lab.papers import prompted, verifiers
from sottovoce_lab.papers.utterance import CorpusUtterance
from sottovoce_lab.papers.verifiers import Utterances
from sottovoce_lab.speakers.compare import SNRS_DB, add_noise
from sottovoce_lab.speakers.trials import Trials, load_by_speaker
from sottovoce_study.reports import rendering

ANSWERS_PER_SPEAKER, ENROLMENT_PROMPTS = 40, 6
PAPER_DIGITS = {"VQ": (82.05, 81.07, 76.17, 63.35, 41.97)}  # its table 4; it gives no digit table for the others
PAPER_EER = {"Baum-Welch, no T-norm": 5.6, "MLLR, no T-norm": 4.6, "MLLR + MAP, no T-norm": 3.56}


def _splice_utterances(utterances: Utterances) -> CorpusUtterance:
    gap = np.zeros(SAMPLE_RATE // 20, np.float32)
    return CorpusUtterance(
        utterances[0].clip, np.concatenate([part for utterance in utterances for part in (utterance.samples, gap)])
    )


def _create_answers(trials: Trials) -> list[Utterances]:
    """Returns one speaker's digit utterances for each random prompt."""
    random = np.random.default_rng(0)
    answers = list[Utterances]()
    for person in dict.fromkeys(utterance.clip.person for utterance in trials.tests):
        person_utterances = [utterance for utterance in trials.tests if utterance.clip.person == person]
        answers += [
            [person_utterances[index] for index in random.integers(len(person_utterances), size=DIGIT_COUNT)]
            for _ in range(ANSWERS_PER_SPEAKER)
        ]
    return answers


def _evaluate_prompted_check(
    single_digit_trials: Trials, background: list[Utterances], bundle: Bundle, transcribe: Any
) -> Trials:
    """Impostors say the correct digits. Each target enrols with six prompts of digits, as on YOHO."""
    count = ENROLMENT_PROMPTS * DIGIT_COUNT
    answers = _create_answers(single_digit_trials)
    targets: list[Utterances] = [
        [utterances[index] for index in np.linspace(0, len(utterances) - 1, min(count, len(utterances))).astype(int)]
        for utterances in single_digit_trials.targets
    ]
    trials = Trials(targets, list(map(_splice_utterances, answers)))
    prompts = ["".join(utterance.clip.digits for utterance in utterances) for utterances in answers]

    def score_product() -> Iterator[tuple[str, FloatArray]]:
        model = SpeakerModel.load_configured("", bundle)
        voiceprints = [
            np.array(
                [
                    model(_splice_utterances(utterances[index::ENROLMENT_PROMPTS]).samples)
                    for index in range(min(len(utterances), ENROLMENT_PROMPTS))
                ]
            )
            for utterances in targets
        ]
        table = np.array(
            [
                Scorer(model.calibration, voiceprints).score_independently(model(utterance.samples), utterance.length_s)
                for utterance in trials.tests
            ]
        )
        yield "ours, voice alone", table
        right = np.array(
            [transcribe(utterance) == prompt for utterance, prompt in zip(trials.tests, prompts, strict=True)]
        )
        yield "ours, digits and voice", np.where(right[:, None], table, table.min() - 1)

    trials.evaluate_scores("Prompted check", score_product())
    system = prompted.PromptedVerifier(background)
    cepstra = [np.concatenate([utterance.mfcc for utterance in utterances]) for utterances in answers]
    for method in prompted.ENROLMENTS:
        tables = system.score(targets, list(zip(prompts, cepstra, strict=True)), method)
        trials.evaluate_scores("Prompted check", ((f"{method}, {name}", table) for name, table in tables))
    return trials


def compare_digit_systems(
    corpus_directory: Path, split: str, language: Language, bundle: Bundle
) -> tuple[list[dict[str, Any]], str]:
    """Returns the findings and the HTML report. The papers' systems are run on single digits only."""
    encoder = Encoder(bundle.read_model("encoder"))
    recognise = DigitRecogniser(bundle.read_model("digits"))
    clips = corpus.load_corpus(corpus_directory, required_columns=["speaker"])
    tested = [CorpusUtterance.load(clip) for clip in clips if clip.digits and clip.split in (split, "")]
    if not tested:
        raise InvalidInputError(f"{corpus_directory}: no clip of the {split} split has a value in the column 'digits'")

    def transcribe(speech: CorpusUtterance) -> str:
        return recognise(encoder(speech.samples), language)

    truth = [utterance.clip.digits for utterance in tested]
    noisy = [add_noise(tested, snr_db) for snr_db in SNRS_DB]
    trials = None
    transcripts = {"ours": [list(map(transcribe, utterances)) for utterances in noisy]}
    background = load_by_speaker(clip for clip in clips if clip.split == "train" and len(clip.digits) == 1)
    if max(map(len, truth)) == 1 and {
        utterance.clip.digits for utterances in background for utterance in utterances
    } == set(prompted.DIGITS):
        for name, system in verifiers.IDENTIFIERS.items():
            models = [
                system.enrol(
                    [
                        utterance
                        for utterances in background
                        for utterance in utterances
                        if utterance.clip.digits == digit
                    ]
                )
                for digit in prompted.DIGITS
            ]
            transcripts[name] = [
                list(map(str, system.score(models, utterances).argmax(axis=1))) for utterances in noisy
            ]
        if (
            all(utterance.clip.part for utterance in tested)
            and len({utterance.clip.speaker for utterance in tested}) > 1
        ):
            trials = _evaluate_prompted_check(Trials.load(corpus_directory, split), background, bundle, transcribe)
    right = {
        name: [round(100 * np.mean(np.array(hypotheses) == truth), 1) for hypotheses in rows]
        for name, rows in transcripts.items()
    }
    errors = [
        round(100 * sum(map(compute_edit_distance, truth, hypotheses, strict=True)) / sum(map(len, truth)), 1)
        for hypotheses in transcripts["ours"]
    ]
    findings: list[dict[str, Any]] = [
        {"system": name, "right": dict(zip(map(str, SNRS_DB), row, strict=True))} for name, row in right.items()
    ]
    findings += [{"system": "ours", "digit_error_rate": errors[0]}]
    findings += [
        {"system": result["system"], "spliced_eer": result["eer"]} for result in (trials.results if trials else [])
    ]
    values = {
        "corpus": clips[0].corpus,
        "count": len(tested),
        "right": right,
        "errors": errors,
        "snrs": SNRS_DB,
        "trials": trials,
    }
    return findings, rendering.render_template(
        "sottovoce_lab", "digits.html", paper={"digits": PAPER_DIGITS, "eer": PAPER_EER}, **values
    )
