"""How well single utterances are verified, and how often the checks of `enrol` refuse the right and the wrong audio."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice, permutations
from typing import Any

from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config
from sottovoce.enrolment.voiceprint import MIN_SPEECH_S, Enrolment
from sottovoce.errors import InvalidInputError
from sottovoce.records import SampleRequest, VoiceSample
from sottovoce.speakers.models import SpeakerModel
from sottovoce.voiceprints import Resident
from sottovoce.worker.session import AnalysisSession
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.evaluate.shares import Shares
from sottovoce_lab.speakers.compare import ProductVerifier
from sottovoce_lab.speakers.trials import Trials


def measure_open_error_rate(trials: Trials, model: SpeakerModel, config: Config) -> dict[str, Any]:
    """Each speaker in turn is the only resident, and the impostors are of their sex."""
    verifier = ProductVerifier(model, config)
    voiceprints = list(map(verifier.enrol, trials.targets))
    trials.evaluate_scores("", islice(verifier.compute_scores("", voiceprints, trials), 1))
    return {"speakers": len(voiceprints), "utterances": len(trials.tests), "open_eer": trials.results[-1]["eer"]}


def _sample_groups(clips: list[Clip], model: SpeakerModel, config: Config) -> Iterator[tuple[Clip, list[VoiceSample]]]:
    """Yields a clip and all the samples of each speaker in each emotion, if they are enough to enrol on."""
    groups = defaultdict[tuple[str, str], list[Clip]](list)
    for clip in clips:
        groups[clip.speaker, clip.emotion].append(clip)
    pipeline, request = AnalysisSession(config).pipeline, SampleRequest(model.serialised)
    for group in groups.values():
        streams = (sources.read_file(clip.path, config.capture.preset) for clip in group)
        segments = (segment for blocks in streams for segment in Segmenter(config.segments).split_blocks(blocks))
        samples = [sample for segment in segments for sample in pipeline.extract_samples(segment, request).samples]
        if sum(sample.length_s for sample in samples) >= MIN_SPEECH_S:
            yield group[0], samples


def _describe_relation(first: Clip, second: Clip) -> str:
    return "same speaker" if first.speaker == second.speaker else "same sex" if first.sex == second.sex else "other sex"


def measure_refusals(clips: list[Clip], model: SpeakerModel, config: Config) -> dict[str, Any]:
    """Returns the percentage refused of one group alone, of two groups together, and of one added to another."""
    groups, refusals = list(_sample_groups(clips, model, config)), Shares()

    def try_enrolment(case: str, samples: list[VoiceSample], previous: Resident | None = None) -> Enrolment:
        (enrolment := Enrolment(model, "", previous)).add_samples(samples)
        try:
            enrolment.validate("", [], is_sure=False)
        except InvalidInputError:
            refusals.add_counts(case, 1, 1)
        else:
            refusals.add_counts(case, 0, 1)
        return enrolment

    residents = {clip: try_enrolment("alone", samples).build_resident("", "", []) for clip, samples in groups}
    for (first, first_samples), (second, second_samples) in combinations(groups, 2):
        try_enrolment(f"together, {_describe_relation(first, second)}", first_samples + second_samples)
    for (first, _), (second, samples) in permutations(groups, 2):
        try_enrolment(f"added, {_describe_relation(first, second)}", samples, residents[first])
    return {"groups": len(groups), "refused": dict(sorted(refusals.compute_percentages().items()))}
