"""Computes the voice table of one-channel audio in this process, with the gate or without it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import soundfile

from sottovoce.analysis.measures.table import VoiceMeasures, VoiceRow
from sottovoce.analysis.pitch import track_pitch
from sottovoce.analysis.speech.utterances import UtteranceExtractor
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture import sources
from sottovoce.capture.segment import Segment
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config, override_config
from sottovoce.enrolment.voiceprint import Enrolment
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.pipeline.pipeline import Pipeline
from sottovoce.records import WORDLESS, PrecedingWindow, SampleRequest, Utterance
from sottovoce.speakers.models import SpeakerModel
from sottovoce.voiceprints import Consent, VoiceprintSet

# The voice table depends on neither the disguise nor the features, so these are the cheapest settings.
_CONFIG = override_config(Config(), method=WORDLESS, keep_clips=False, features__sets=[])


def _split_segments(samples: FloatArray) -> Iterator[Segment]:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        soundfile.write(file.name, samples, SAMPLE_RATE)
        yield from Segmenter(_CONFIG.segments).split_blocks(sources.read_file(Path(file.name), "auto"))


def measure_resident(enrolment_samples: FloatArray, samples: FloatArray, bundle: Bundle) -> list[Utterance]:
    """Enrols one resident as `enrol --sure` does. Returns the utterances of `samples` that get a row of theirs."""
    pipeline, model = Pipeline(_CONFIG, bundle), SpeakerModel.load_configured("", bundle)
    enrolment = Enrolment(model, bundle.models["encoder"].sha256, None)
    for segment in _split_segments(enrolment_samples):
        enrolment.add_samples(pipeline.extract_samples(segment, SampleRequest(model.serialised)).samples)
    resident = enrolment.build_resident("Resident", "resident", [Consent(0, "clips")])
    pipeline.set_voiceprints(VoiceprintSet([resident], {model.version: model.serialised}, has_enrolment=True))
    outcomes = [*map(pipeline.process_segment, _split_segments(samples)), pipeline.flush_pending_turns()]
    return [utterance for outcome in outcomes for utterance in outcome.utterances if utterance.voice]


def measure_all_speech(samples: FloatArray, bundle: Bundle) -> list[VoiceRow]:
    """Returns the rows that a gate which keeps every utterance would give."""
    extractor = UtteranceExtractor(bundle, Encoder(bundle.get_model_path("encoder")), _CONFIG.segments.max_silence_s)
    measures, rows, preceding = VoiceMeasures(bundle), [], list[PrecedingWindow]()
    for segment in _split_segments(samples):
        for utterance in extractor(segment):
            draft = measures.create_draft(utterance, track_pitch(utterance.voice.samples), {})
            rows.append(measures.finish_draft(draft, preceding))
            preceding = [PrecedingWindow(utterance.turn, 1, is_same_speaker=True)]
    return rows
