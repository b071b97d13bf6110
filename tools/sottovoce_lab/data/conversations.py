"""Simulated stretches of a day at home, with reference annotations, on which the gate is trained."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import oaconvolve

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data import corpus
from sottovoce_lab.data.annotations import Annotation
from sottovoce_lab.data.array_rooms import ANECHOIC_ROOM, Room, load_measured_rooms, simulate_room
from sottovoce_lab.data.rooms import apply_random_filter, change_speed, compute_rms

# Speaker indices. Each is also the index of that speaker's usual position in a `Room`.
HOST, GUESTS, TELEVISION = 0, (1, 2), 3
# Corpora and splits of the speakers. The speaker networks have heard none of the dev split, so it is drawn most often.
SPEAKER_POOLS = (
    ("readers", "dev"), ("crema-d", "dev"), ("readers", "train"), ("speechocean", "dev"), ("crema-d", "train"),
    ("readers", "train"), ("an4", "dev"), ("crema-d", "dev"), ("speechocean", "train"),
)  # fmt: skip
EPISODE_PROBABILITIES = {
    "host alone": 0.22, "guest alone": 0.06, "visit": 0.47, "guests only": 0.05, "crosstalk": 0.03,
    "television": 0.14, "television only": 0.03,
}  # fmt: skip
CONVERSATION_S, EPISODE_RANGE_S = 190, (25, 80)
SPEECH_DBFS = -34
# At a mismatch of 1, an enrolment differs from the conversation by this much, as on another day with a cold.
MAX_SPEED_MISMATCH, MAX_FILTER_MISMATCH_DB = 0.04, 5


@dataclass(frozen=True)
class Conversation:
    channels: FloatArray  # (samples, microphones)
    annotations: list[Annotation]  # whose speakers are indices
    enrolments: list[tuple[int, list[FloatArray]]]  # a speaker, and clips of shape (samples, microphones)


@cache
def _read_speech(clip: corpus.Clip) -> FloatArray:
    """Returns the clip without the silence at its ends."""
    samples = clip.read()
    energy = uniform_filter1d(samples**2, 400)
    first, last = np.flatnonzero(energy >= energy.max() / 100)[[0, -1]]
    return samples[first:last]


def _render(samples: FloatArray, response: FloatArray, level_dbfs: float) -> FloatArray:
    wet = oaconvolve(samples[:, None], response, axes=0)
    return np.asarray(wet * np.float32(10 ** (level_dbfs / 20) / compute_rms(wet[: len(samples), 0])))


class _Script:
    """Mixes episodes of speech by a host, two guests and a television in one room. `cast` has the people's clips."""

    def __init__(self, cast: list[list[corpus.Clip]], room: Room, random: np.random.Generator) -> None:
        self._room, self._random = room, random
        self._pose_count = random.integers(1, len(room[0]) + 1)
        self._floor_dbfs = random.uniform(-66, -52)
        self._speeds = random.uniform(0.92, 1.08) * random.uniform(0.98, 1.02, len(cast))
        self._gains_db = random.uniform(-3, 3, len(cast))
        self._positions = list(range(len(cast)))
        self._sources: list[tuple[int, FloatArray]] = []
        self.annotations: list[Annotation] = []
        self.enrolments: list[tuple[int, list[FloatArray]]] = []
        self._clips = [cycle(self._enrol(speaker, clips)) for speaker, clips in enumerate(cast)]

    def _enrol(self, speaker: int, clips: list[corpus.Clip]) -> list[corpus.Clip]:
        """Renders enrolments from neutral or enrolment clips, and returns the other clips, shuffled."""
        random, speech, missing_s = self._random, [], self._random.uniform(13, 24)
        clips = [clips[index] for index in random.permutation(len(clips))]
        for clip in [clip for clip in clips if (clip.emotion == "neutral" if clip.emotion else clip.part == "enrol")]:
            if missing_s > 0:
                speech.append(_read_speech(clip))
                missing_s -= len(speech[-1]) / SAMPLE_RATE
                clips.remove(clip)
        for mismatch in (0, random.uniform(0, 0.6), random.uniform(0.4, 1)) if speaker == HOST else [random.random()]:
            speed = self._speeds[speaker] * (1 + random.choice([-1, 1]) * mismatch * MAX_SPEED_MISMATCH)
            samples = apply_random_filter(
                change_speed(np.concatenate(speech), speed), random, mismatch * MAX_FILTER_MISMATCH_DB
            )
            channels = self._add_floor(_render(samples, self._room[speaker][0], SPEECH_DBFS))
            boundaries = (np.cumsum([len(part) for part in speech[:-1]]) / speed).astype(int)
            self.enrolments.append((speaker, np.split(channels[: len(samples)], boundaries)))
        return clips

    def _add_floor(self, channels: FloatArray) -> FloatArray:
        noise = self._random.standard_normal(channels.shape, np.float32)
        return channels + noise * np.float32(10 ** (self._floor_dbfs / 20))

    def add_source(self, samples: FloatArray, response: FloatArray, start_s: float, gain_db: float) -> float:
        """Plays `samples` from `start_s`. Returns the end time."""
        level_dbfs = SPEECH_DBFS + gain_db + self._random.uniform(-3, 3)
        self._sources.append((int(start_s * SAMPLE_RATE), _render(samples, response, level_dbfs)))
        return start_s + len(samples) / SAMPLE_RATE

    def _add_utterance(self, speaker: int, start_s: float, max_length_s: float = 10) -> float:
        random = self._random
        samples = _read_speech(next(self._clips[speaker]))[: int(max_length_s * SAMPLE_RATE)]
        samples = change_speed(samples, self._speeds[speaker] * random.uniform(0.99, 1.01))
        response = self._room[self._positions[speaker]][random.integers(self._pose_count)]
        end_s = self.add_source(apply_random_filter(samples, random, 0.7), response, start_s, self._gains_db[speaker])
        self.annotations.append(Annotation(str(speaker), start_s, end_s))
        return end_s

    def add_episode(self, start_s: float, programme: Iterator[corpus.Clip]) -> float:
        """Adds one of `EPISODE_PROBABILITIES`. Returns the end time."""
        random = self._random
        if random.random() < 0.3:
            self._positions = random.permutation(self._positions).tolist()
        guests, end_s = random.permutation(GUESTS).tolist(), start_s + random.uniform(*EPISODE_RANGE_S)
        match random.choice(list(EPISODE_PROBABILITIES), p=list(EPISODE_PROBABILITIES.values())):
            case "host alone":
                self._add_speech_alone(HOST, start_s, end_s)
            case "guest alone":
                self._add_speech_alone(guests[0], start_s, end_s)
            case "visit":
                self._add_conversation([HOST, *guests[: random.choice([1, 1, 1, 2])]], start_s, end_s)
            case "guests only":
                self._add_conversation(guests, start_s, end_s)
            case "crosstalk":
                self._add_monologue(guests[0], start_s, end_s := start_s + EPISODE_RANGE_S[0], (0.05, 0.4))
                self._add_monologue(HOST, start_s + random.uniform(0, 3), end_s, (0.3, 3))
            case "television":
                self._add_television(programme, start_s, end_s)
                self._add_monologue(HOST, start_s + random.uniform(2, 9), end_s - 5, (3, 12))
            case "television only":
                self._add_television(programme, start_s, end_s)
        return max(annotation.end_s for annotation in self.annotations)

    def _add_television(self, programme: Iterator[corpus.Clip], time_s: float, end_s: float) -> None:
        gain_db, max_pause_s = self._random.uniform(-10, -1), self._random.uniform(0.3, 0.9)
        while time_s < end_s:
            start_s = time_s + self._random.uniform(0.1, max_pause_s)
            time_s = self.add_source(_read_speech(next(programme)), self._room[TELEVISION][0], start_s, gain_db)
            self.annotations.append(Annotation(str(TELEVISION), start_s, time_s))

    def _add_speech_alone(self, speaker: int, start_s: float, end_s: float) -> None:
        """Adds unhurried sentences, fluent talk, or short bursts as on the telephone."""
        styles = ((0.6, 4), 10), ((0.6, 4), 10), ((0.1, 0.9), 10), ((0.8, 6), 2)
        pause_range_s, max_length_s = styles[self._random.integers(len(styles))]
        self._add_monologue(speaker, start_s, end_s, pause_range_s, max_length_s, self._random.choice([0, 0, 0, 0.3]))

    def _add_monologue(
        self,
        speaker: int,
        time_s: float,
        end_s: float,
        pause_range_s: tuple[float, float],
        max_length_s: float = 10,
        move_probability: float = 0,
    ) -> None:
        random = self._random
        while time_s < end_s:
            if random.random() < move_probability:
                self._positions = random.permutation(self._positions).tolist()
            time_s = self._add_utterance(speaker, time_s, max_length_s * random.uniform(0.3, 1))
            time_s += random.uniform(*pause_range_s)

    def _add_conversation(self, speakers: list[int], time_s: float, end_s: float) -> None:
        """Each speaker has their own typical turn length, from a phrase to a story."""
        random = self._random
        speakers = random.permutation(speakers).tolist()
        typical_turn_s = random.lognormal(1.4, 0.5) * random.lognormal(0, 0.5, TELEVISION)
        backchannel_probability, extra_gap_s = random.choice([0, 0.15, 0.3]), random.choice([0, 0, 0.6])
        while time_s < end_s:
            turn_end_s = time_s + min(typical_turn_s[speakers[0]] * random.lognormal(0, 0.7), 40)
            while True:
                start_s, time_s = time_s, self._add_utterance(speakers[0], time_s, max(turn_end_s - time_s, 0.5))
                if random.random() < backchannel_probability:
                    self._add_utterance(speakers[1], random.uniform(start_s, time_s), random.uniform(0.3, 1))
                if time_s > turn_end_s - 0.7:
                    break
                time_s += random.lognormal(-1.3, 0.7)
            gap_s = random.lognormal(-0.6, 0.7) - 0.5 + extra_gap_s * random.random()
            time_s = max(start_s, time_s + (-random.uniform(0.5, 2.5) if random.random() < 0.07 else gap_s))
            speakers.insert(0, speakers.pop(random.integers(1, len(speakers))))

    def mix(self) -> FloatArray:
        length = max(start + len(wet) for start, wet in self._sources) + SAMPLE_RATE
        channels = np.zeros((length, self._room[0][0].shape[1]), np.float32)
        for start, wet in self._sources:
            channels[start : start + len(wet)] += wet
        return self._add_floor(channels)


class ConversationSimulator:
    def __init__(self, corpora: Path, seed: int, room_count: int) -> None:
        self._corpora, self._seed, self._room_count = corpora, seed, room_count
        self._pools = [
            corpus.group_by_speaker(corpus.load_corpus(corpora / name, splits=[split])) for name, split in SPEAKER_POOLS
        ]
        self._programme = corpus.load_corpus(corpora / "commonvoice", splits=["dev"])
        self._noises = corpus.load_corpus(corpora / "noise", splits=["dev"])

    @cached_property
    def _rooms(self) -> list[Room]:
        """Even indices have their positions apart, and odd ones side by side. The measured rooms come last."""
        random = np.random.default_rng(self._seed)
        simulated = [simulate_room(random, is_side_by_side=index % 2 == 1) for index in range(self._room_count)]
        return simulated + load_measured_rooms(self._corpora)

    def _draw_room(self, microphone_count: int, random: np.random.Generator) -> Room:
        if microphone_count == 1 and random.random() < 0.25:
            return ANECHOIC_ROOM
        room = self._rooms[random.integers(len(self._rooms))]
        return [[response[:, :microphone_count] for response in poses] for poses in room]

    def simulate(self, index: int, microphone_count: int) -> Conversation:
        """Returns conversation number `index`, among three speakers of one corpus who are mostly of one sex."""
        random = np.random.default_rng([self._seed, index, microphone_count])
        pool = self._pools[index % len(self._pools)]
        pool = [pool[position] for position in random.permutation(len(pool))]
        if random.random() < 0.75:
            sex = pool[0][0].sex
            pool.sort(key=lambda clips: clips[0].sex != sex)
        room = self._draw_room(microphone_count, random)
        script = _Script([pool[speaker % len(pool)] for speaker in (HOST, *GUESTS)], room, random)
        programme = self._programme
        if len(pool) > TELEVISION and random.random() < 0.4:  # a presenter, or an interview
            programme = [clip for clips in pool[TELEVISION:][: random.integers(1, 3)] for clip in clips]
        shuffled_programme = cycle(programme[position] for position in random.permutation(len(programme)))
        time_s = 1.0
        while time_s < CONVERSATION_S:
            time_s = script.add_episode(time_s, shuffled_programme) + random.uniform(4, 16)
        for start_s in random.uniform(0, time_s - 20, 6):
            if (noise := self._noises[random.integers(len(self._noises))].read()).any():
                script.add_source(noise, room[TELEVISION][-1], start_s, random.uniform(-14, -6))
        return Conversation(script.mix(), script.annotations, script.enrolments)
