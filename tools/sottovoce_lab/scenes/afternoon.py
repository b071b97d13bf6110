"""An enrolled resident's afternoon: with visitors, on the telephone, or silent beside the television."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import cycle
from pathlib import Path

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.errors import InvalidInputError
from sottovoce_lab.data.annotations import TELEVISION, Annotation
from sottovoce_lab.data.corpus import read_index_rows
from sottovoce_lab.scenes import acoustics
from sottovoce_lab.scenes.scene import Scene

_MAX_ENROLMENT_CLIPS = 10
_SOLO_UTTERANCE_COUNT, _VISIT_TURN_COUNT, _BURST_COUNT = 12, 24, 30
_TELEVISION_GAIN_DB, _NOISE_GAIN_DB = -6, -10
_NOISE_INTERVAL_S = 30


class _Position(IntEnum):
    USUAL_SEAT = 0
    VISITOR_SEAT = 1
    OTHER_SEAT = 2
    TELEVISION = 3
    KITCHEN = 4


def _read_trimmed(row: dict[str, str]) -> FloatArray:
    samples = acoustics.read_samples(Path(row["file"]))
    return samples[slice(*acoustics.find_loud_span(samples, 1 / 100))]


class _Afternoon:
    """Mixes sounds in one random room. Each `add_` method takes a start time and returns the end time, in seconds.

    The seed selects the resident, taking the split's speakers in turn. The first visitor is of the resident's sex.
    """

    def __init__(self, corpora: Path, split: str, seed: int, corpus_name: str, microphone_count: int) -> None:
        self._corpora, self._split, self._seed, self._microphone_count = corpora, split, seed, microphone_count
        self.random = np.random.default_rng(seed)
        rows = read_index_rows(corpora / corpus_name, split, ["speaker", "sex"])
        self.resident, *self.visitors = speakers = self._select_speakers(rows, corpora / corpus_name)
        own_rows = {speaker: self._shuffle([row for row in rows if row["speaker"] == speaker]) for speaker in speakers}
        self._responses = acoustics.simulate_responses(len(_Position), self.random.uniform(0.3, 0.55), self.random)
        self._sounds: list[tuple[int, FloatArray]] = []
        self._annotations: list[Annotation] = []
        self._enrolment = self._render_enrolment(own_rows[self.resident])
        self._rows = {speaker: cycle(speaker_rows) for speaker, speaker_rows in own_rows.items()}

    def _select_speakers(self, rows: list[dict[str, str]], corpus_directory: Path) -> list[str]:
        sexes = dict(sorted((row["speaker"], row["sex"]) for row in rows))
        resident = list(sexes)[self._seed % len(sexes)]
        peers = [speaker for speaker, sex in sexes.items() if speaker != resident and sex == sexes[resident]]
        if not peers or len(sexes) < 3:
            raise InvalidInputError(
                f"{corpus_directory}: the split {self._split} needs three speakers, two of {resident}'s sex"
            )
        peer = str(self.random.choice(peers))
        return [resident, peer, str(self.random.choice([name for name in sexes if name not in (resident, peer)]))]

    def _shuffle(self, rows: list[dict[str, str]]) -> list[dict[str, str]]:
        return [rows[index] for index in self.random.permutation(len(rows))]

    def _render_enrolment(self, rows: list[dict[str, str]]) -> FloatArray:
        """Renders neutral clips, or those of the part `enrol` if `rows` have no emotion, and removes them from it."""
        plain_rows = [row for row in rows if row.get("emotion", row.get("part")) in ("neutral", "enrol")]
        time_s = 1.0
        for row in plain_rows[:_MAX_ENROLMENT_CLIPS]:
            time_s = self._add_sound(_read_trimmed(row), _Position.USUAL_SEAT, time_s) + 0.7
            rows.remove(row)
        return self._mix_sounds()

    def _add_sound(self, samples: FloatArray, position: _Position, start_s: float, gain_db: float = 0) -> float:
        amplitude = acoustics.to_amplitude(acoustics.SPEECH_DBFS + gain_db + self.random.uniform(-3, 3))
        rendered = acoustics.reverberate(samples, self._responses[position]) * amplitude
        self._sounds.append((int(start_s * SAMPLE_RATE), rendered))
        return start_s + len(samples) / SAMPLE_RATE

    def _mix_sounds(self) -> FloatArray:
        """Returns the mix of the sounds added since the last call."""
        length = max(offset + len(rendered) for offset, rendered in self._sounds) + SAMPLE_RATE
        channels = acoustics.sample_noise_floor((length, self._responses[0].shape[1]), self.random)
        for offset, rendered in self._sounds:
            channels[offset:][: len(rendered)] += rendered
        self._sounds = []
        return channels[:, : self._microphone_count]

    def add_utterance(self, speaker: str, position: _Position, start_s: float, max_length_s: float = 3600) -> float:
        row = next(self._rows[speaker])
        end_s = self._add_sound(_read_trimmed(row)[: int(max_length_s * SAMPLE_RATE)], position, start_s)
        self._annotations.append(Annotation(speaker, start_s, end_s, row.get("emotion", "")))
        return end_s

    def add_programme(self, time_s: float, length_s: float) -> float:
        rows, end_s = cycle(self._shuffle(read_index_rows(self._corpora / "commonvoice", self._split))[::-1]), time_s
        while end_s < time_s + length_s:
            start_s = end_s
            end_s = self._add_sound(_read_trimmed(next(rows)), _Position.TELEVISION, start_s, _TELEVISION_GAIN_DB)
            self._annotations.append(Annotation(TELEVISION, start_s, end_s))
            end_s += 0.3
        return end_s

    def add_conversation(self, positions: dict[str, _Position], time_s: float) -> float:
        """The speakers of `positions` take turns. Half of all replies come within 0.25 s, and some overlap."""
        for _, (speaker, position) in zip(range(_VISIT_TURN_COUNT), cycle(positions.items())):
            for _ in range(self.random.integers(1, 3)):
                time_s = self.add_utterance(speaker, position, time_s) + 0.2
            time_s += self.random.lognormal(-0.6, 0.7) - 0.5
        return time_s

    def create_scene(self, end_s: float, conversation_s: float = 0) -> Scene:
        """Adds household noises until `end_s`, and mixes the scene."""
        rows = read_index_rows(self._corpora / "noise", self._split)
        rows = [row for row in rows if acoustics.read_samples(Path(row["file"])).any()]
        for start_s in self.random.uniform(0, end_s - 5, int(end_s / _NOISE_INTERVAL_S)):
            noise = _read_trimmed(rows[self.random.choice(len(rows))])
            self._add_sound(noise, _Position.KITCHEN, start_s, _NOISE_GAIN_DB)
        annotations = sorted(self._annotations, key=lambda annotation: annotation.start_s)
        return Scene(str(self._seed), self._mix_sounds(), annotations, {self.resident: self._enrolment}, conversation_s)


def create_visit_scene(
    corpora: Path, split: str, seed: int, *, corpus_name: str = "readers", microphone_count: int = 8
) -> Iterator[Scene]:
    """The resident talks alone, beside the television, and with two visitors. The second takes the resident's seat."""
    afternoon = _Afternoon(corpora, split, seed, corpus_name, microphone_count)
    resident, random, time_s = afternoon.resident, afternoon.random, 1.0
    for _ in range(_SOLO_UTTERANCE_COUNT):
        time_s = afternoon.add_utterance(resident, _Position.USUAL_SEAT, time_s) + random.uniform(1, 4)
    last_remark_s, programme_end_s = time_s + 55, afternoon.add_programme(time_s, 60)
    while (time_s := time_s + random.uniform(4, 9)) < last_remark_s:
        time_s = afternoon.add_utterance(resident, _Position.USUAL_SEAT, time_s)
    first_visit = {resident: _Position.USUAL_SEAT, afternoon.visitors[0]: _Position.VISITOR_SEAT}
    second_visit = {resident: _Position.OTHER_SEAT, afternoon.visitors[1]: _Position.USUAL_SEAT}
    start_s, interval_s = programme_end_s + 5, 20
    end_s = afternoon.add_conversation(second_visit, afternoon.add_conversation(first_visit, start_s) + interval_s)
    yield afternoon.create_scene(end_s, conversation_s=end_s - start_s - interval_s)


def create_telephone_scene(corpora: Path, split: str, seed: int, *, microphone_count: int = 8) -> Iterator[Scene]:
    """A resident who enrolled from another recording is alone, and speaks in bursts of 0.6 to 2 s."""
    afternoon = _Afternoon(corpora, split, seed, "readers", microphone_count)
    time_s = 1.0
    for length_s, pause_s in afternoon.random.uniform((0.6, 1), (2, 4), (_BURST_COUNT, 2)):
        time_s = afternoon.add_utterance(afternoon.resident, _Position.USUAL_SEAT, time_s, length_s) + pause_s
    yield afternoon.create_scene(time_s)


def create_television_scene(corpora: Path, split: str, seed: int, *, microphone_count: int = 8) -> Iterator[Scene]:
    """The television plays for two minutes, and the resident is silent."""
    afternoon = _Afternoon(corpora, split, seed, "readers", microphone_count)
    yield afternoon.create_scene(afternoon.add_programme(1, 120))
