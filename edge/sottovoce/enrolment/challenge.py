"""The prompted voice check: it passes if the resident's own voice says the digits of the open prompt."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sottovoce.config import Config
from sottovoce.enrolment import prompts, sampling
from sottovoce.records import SampleRequest, VoiceSample
from sottovoce.speakers.gate import Gate
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.residents import load_speaker_model, load_voiceprint_set
from sottovoce.voiceprints import Resident

TIMEOUT_S = 25


@dataclass(frozen=True)
class Answer:
    result: prompts.Result
    digits: str
    score: float


def verify_answer(config: Config, resident: Resident, file: Path | None) -> Answer:
    """Consumes the open prompt, and records the result. The answer is read from `file`, or else from the microphone."""
    data_directory = DataDirectory(config.data)
    check = prompts.consume_prompt(data_directory, resident.pseudonym)
    samples = _sample_spoken_digits(
        config, SampleRequest(load_speaker_model(data_directory, resident.model), check.language), file
    )
    score, is_theirs = 0.0, False
    if samples:
        lengths_s = [sample.length_s for sample in samples]
        embedding = np.average([sample.embedding for sample in samples], 0, lengths_s)
        verdict = Gate(load_voiceprint_set(data_directory)).verify_embedding(resident.model, embedding, sum(lengths_s))
        score, is_theirs = verdict.scores[resident.name], verdict.resident == resident
    digits = "".join(sample.digits for sample in samples)
    return Answer(
        prompts.record_result(data_directory, resident.pseudonym, check, digits, score, is_theirs=is_theirs),
        digits,
        score,
    )


def _sample_spoken_digits(config: Config, request: SampleRequest, file: Path | None) -> list[VoiceSample]:
    """Omits samples without digits, so that the verified voice is the one that says them."""
    samples: list[VoiceSample] = []
    stream = (
        sampling.sample_files(config, [file], request)
        if file
        else sampling.sample_microphone(config, request, TIMEOUT_S)
    )
    with closing(stream):
        for new_samples in stream:
            samples += [sample for sample in new_samples if sample.digits]
            if not file and sum(len(sample.digits) for sample in samples) >= prompts.DIGIT_COUNT:
                break
    return samples
