"""Builds a pool of utterances for each actor, by running the models on their clips in simulated rooms."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.analysis.emotion import EmotionInput, EmotionModel
from sottovoce.analysis.measures.table import VoiceMeasures
from sottovoce.analysis.measures.voice import measure_voice
from sottovoce.analysis.pitch import track_pitch
from sottovoce.analysis.speech.utterances import RawUtterance, UtteranceExtractor
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, to_pcm
from sottovoce.capture.segment import Segment
from sottovoce.config import EMOTIONS, Config
from sottovoce.errors import InvalidInputError, ModelError
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator, change_speed, compute_rms
from sottovoce_lab.simulation.residents import (
    MEASURES,
    MOODS,
    PREDICTED_LABELS,
    ROOM_CONDITIONS,
    UtterancePool,
    draw_measures,
)
from sottovoce_study import workers
from sottovoce_study.reports.codebook import FLUENCY

TAKE_COUNTS = 32, 24, 10  # for each of MOODS, in each room condition
SPEECH_DBFS, SNR_DB, FAN_SNR_DB = -34, 28, 12
Take = tuple[int, int, FloatArray]  # indices into MOODS and ROOM_CONDITIONS, and the audio


def _simulate_room(
    dry: FloatArray, rooms: RoomSimulator, person: str, condition: str, random: np.random.Generator
) -> FloatArray:
    """Each `person` has one impulse response for each seat, and one fan."""
    seed = zlib.crc32(person.encode())
    dry = np.pad(change_speed(dry, random.uniform(0.97, 1.03)), (SAMPLE_RATE // 5, SAMPLE_RATE // 3))
    wet = rooms.reverberate(dry, np.random.default_rng([seed, condition == "chair"]))
    rms = compute_rms(dry)
    wet += rooms.sample_stationary_noise(len(dry), random) * (rms * 10 ** (-SNR_DB / 20))
    fan = rooms.sample_stationary_noise(len(dry), np.random.default_rng(seed)) * (rms * 10 ** (-FAN_SNR_DB / 20))
    return wet + fan if condition == "fan" else wet


def _render_takes(clips: list[corpus.Clip], rooms: RoomSimulator) -> tuple[list[FloatArray], list[Take]]:
    """Returns one person's enrolment in the usual seat, and their other clips in each room condition."""
    person = clips[0].person
    by_mood = defaultdict[str, list[corpus.Clip]](list)
    enrolment = list[corpus.Clip]()
    for clip in clips:
        is_enrolment = (clip.part, clip.emotion) == ("enrol", "neutral")
        (enrolment if is_enrolment else by_mood[clip.emotion if clip.emotion in MOODS else "other"]).append(clip)
    if not (enrolment and all(by_mood[mood] for mood in MOODS)):
        raise InvalidInputError(f"{person} needs neutral clips to enrol with, and other clips in each of {MOODS}")
    takes = list[Take]()
    random = np.random.default_rng(zlib.crc32(person.encode()))
    for mood_index, (mood, count) in enumerate(zip(MOODS, TAKE_COUNTS, strict=True)):
        signals = [by_mood[mood][index].read() for index in random.permutation(len(by_mood[mood]))[:count]]
        for take, (condition_index, condition) in itertools.product(range(count), enumerate(ROOM_CONDITIONS)):
            take_random = np.random.default_rng([mood_index, take])
            audio = _simulate_room(signals[take % len(signals)], rooms, person, condition, take_random)
            takes.append((mood_index, condition_index, audio))
    return [_simulate_room(clip.read(), rooms, person, "usual", random) for clip in enrolment], takes


@cached
def _analyse_takes(
    enrolment: list[FloatArray], takes: list[Take], bundle_directory: str, _versions: object
) -> UtterancePool:
    """`_versions` only keys the cache. A single sentence has no turn to measure, so fluency is drawn at random."""
    bundle = load_bundle(bundle_directory)
    encoder = Encoder(bundle.get_model_path("encoder"))
    measure_utterance = VoiceMeasures(bundle)
    emotion_model = EmotionModel.from_bundle(bundle, "revoice")
    extractor = UtteranceExtractor(bundle, encoder, Config().segments.max_silence_s)

    def extract_utterances(audio: FloatArray) -> Iterator[RawUtterance]:
        """As the device cuts them. The model finds less sadness in those than in whole clips, with their silences."""
        pcm = to_pcm(audio * (10 ** (SPEECH_DBFS / 20) / compute_rms(audio)))
        return extractor(Segment(pcm.data.cast("B"), 1, (), 0, 0, 0))

    enrolled = [utterance for audio in enrolment for utterance in extract_utterances(audio)]
    baseline = np.mean([pool_statistics(utterance.frames) for utterance in enrolled], axis=0)
    traits = list(filter(None, (measure_voice(item.voice, track_pitch(item.voice.samples)) for item in enrolled)))
    usual_voice = {name: float(np.mean([item[name] for item in traits])) for name in traits[0]}
    rows = []
    for mood, condition, audio in takes:
        for utterance in extract_utterances(audio):
            emotion = emotion_model(EmotionInput(utterance.frames, utterance.speech, baseline, _refuse_clip), encoder)
            values = {"arousal": emotion.arousal, "valence": emotion.valence}
            values |= measure_utterance(utterance, track_pitch(utterance.voice.samples), usual_voice)
            scores = [emotion.scores[label] for label in EMOTIONS]
            duration_s = len(utterance.voice.samples) / SAMPLE_RATE
            measures = np.array([*map(values.get, MEASURES)], float)
            rows.append((mood, condition, duration_s, PREDICTED_LABELS.index(emotion.label), scores, measures))
    pool = UtterancePool(*map(np.array, zip(*rows, strict=True)))
    synthetic = draw_measures(np.random.default_rng(zlib.crc32(enrolment[0].tobytes())), pool.moods)
    pool.measures[:, -len(FLUENCY) :] = synthetic[:, -len(FLUENCY) :]
    return pool


def _refuse_clip() -> Any:
    raise ModelError("this simulation needs an emotion model whose input is the real voice, not the disguised clip")


def build_utterance_pools(corpora: Path, split: str, bundle_directory: str) -> list[UtterancePool]:
    """Returns a pool for each of CREMA-D's actors in `split`."""
    by_person = defaultdict[str, list[corpus.Clip]](list)
    rooms = RoomSimulator(corpora, [split])
    for clip in corpus.load_corpus(corpora / "crema-d", splits=[split]):
        by_person[clip.person].append(clip)
    versions = load_bundle(bundle_directory).get_versions("revoice") | {"disguise": ""}
    jobs = ((*_render_takes(clips, rooms), bundle_directory, versions) for clips in by_person.values())
    return list(workers.run_jobs(_analyse_takes, jobs, "Analysing", len(by_person)))
