"""Compares `delay_s` with the annotated turns of real conversations, with each speaker in turn as the resident."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture import recording
from sottovoce.inference.bundle import Bundle
from sottovoce_lab.evaluate.voice_table import measure_resident
from sottovoce_study.sheets.table_reader import read_table

ENROLMENT_S = 16
MAX_DIALOGUE_S = 180
MIN_REPLY_S = 1.0  # a shorter turn is a backchannel, which need not be found
REPLY_TOLERANCE_S = 1.0  # between the start of an utterance and the annotated start of its reply
MIN_DELAY_COUNT = 2  # for a speaker's mean to be compared


class AnnotatedTurn(NamedTuple):
    speaker: str
    start_s: float
    end_s: float


class Reply(NamedTuple):
    turn: AnnotatedTurn
    gap_s: float  # negative if it starts before the other speaker has finished


@dataclass(frozen=True)
class SpeakerDelays:
    replies: list[Reply]
    delays_s: dict[float, float]  # by the start of the utterance

    def match_delays(self) -> dict[Reply, float]:
        """Gives each reply the delay of the nearest utterance within `REPLY_TOLERANCE_S`. No delay is used twice."""
        matches, unused = {}, dict(self.delays_s)
        for reply in self.replies:
            # After an overlap, the utterance can start as late as the other speaker's end.
            starts_s = reply.turn.start_s, reply.turn.start_s - min(reply.gap_s, 0)
            distances_s = {start_s: abs(start_s - float(np.clip(start_s, *starts_s))) for start_s in unused}
            if min(distances_s.values(), default=np.inf) < REPLY_TOLERANCE_S:
                matches[reply] = unused.pop(min(distances_s, key=distances_s.__getitem__))
        return matches


def find_replies(turns: Sequence[AnnotatedTurn], speaker: str) -> list[Reply]:
    """Returns the turns with which `speaker` takes over from someone else. `turns` are in order of their starts."""
    replies = []
    for index, turn in enumerate(turns[1:], 1):
        previous = max(turns[:index], key=lambda earlier: earlier.end_s)
        if turn.speaker == speaker != previous.speaker and turn.end_s > previous.end_s:
            replies.append(Reply(turn, turn.start_s - previous.end_s))
    return replies


def _read_dialogues(directory: Path, split: str) -> Iterator[tuple[FloatArray, list[AnnotatedTurn]]]:
    """Yields the first `MAX_DIALOGUE_S` of each recording, and its turns in order of their starts."""
    for row in read_table(directory / "index.csv", "file").values():
        if row["split"] == split:
            fields = (turn.replace(":", "-").split("-") for turn in row["turns"].split())
            turns = [AnnotatedTurn(speaker, float(start), float(end)) for speaker, start, end in fields]
            turns = sorted((turn for turn in turns if turn.start_s < MAX_DIALOGUE_S), key=lambda turn: turn.start_s)
            blocks = islice(recording.read_blocks(directory / row["file"]), MAX_DIALOGUE_S)  # of one second each
            yield np.concatenate(list(blocks))[:, 0], turns


def _extract_enrolment(samples: FloatArray, turns: Sequence[AnnotatedTurn], speaker: str) -> FloatArray:
    """Returns the first `ENROLMENT_S` in which `speaker` talks alone, or less if there is no more."""
    is_own, is_other = np.zeros((2, len(samples)), bool)
    for name, start_s, end_s in turns:
        (is_own if name == speaker else is_other)[int(start_s * SAMPLE_RATE) : int(end_s * SAMPLE_RATE)] = True
    return samples[is_own & ~is_other][: ENROLMENT_S * SAMPLE_RATE]


def measure_delays(directory: Path, bundle: Bundle, split: str) -> Iterator[SpeakerDelays]:
    """Skips a speaker with too little speech to enrol."""
    for samples, turns in _read_dialogues(directory, split):
        for speaker in sorted({turn.speaker for turn in turns}):
            if len(enrolment := _extract_enrolment(samples, turns, speaker)) == ENROLMENT_S * SAMPLE_RATE:
                delays_s = {
                    utterance.start_s: delay_s
                    for utterance in measure_resident(enrolment, samples, bundle)
                    if (delay_s := utterance.voice["delay_s"]) is not None
                }
                yield SpeakerDelays(find_replies(turns, speaker), delays_s)


def _compare_delays(pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
    """`pairs` are (true, measured), in seconds."""
    if len(pairs) < 3:
        return {"count": len(pairs)}
    true_s, measured_s = np.transpose(pairs)
    return {
        "count": len(pairs),
        "r": round(float(np.corrcoef(true_s, measured_s)[0, 1]), 2),
        "median_error_s": round(float(np.median(np.abs(measured_s - true_s))), 2),
        "mean_bias_s": round(float(np.mean(measured_s - true_s)), 2),
    }


def summarise_delays(speakers: Sequence[SpeakerDelays]) -> dict[str, Any]:
    """A reply that overlaps has the true delay 0. A speaker's means are over all true and all stored delays."""
    matches = {reply: delay_s for speaker in speakers for reply, delay_s in speaker.match_delays().items()}
    replies = (reply for speaker in speakers for reply in speaker.replies)
    clear = [reply for reply in replies if reply.gap_s >= 0 and reply.turn.end_s - reply.turn.start_s >= MIN_REPLY_S]
    means_s = [
        (fmean(max(reply.gap_s, 0) for reply in speaker.replies), fmean(speaker.delays_s.values()))
        for speaker in speakers
        if speaker.replies and len(speaker.delays_s) >= MIN_DELAY_COUNT
    ]
    return {
        "experiment": "delays",
        "replies_after_silence": len(clear),
        "of_those_found": sum(reply in matches for reply in clear),
        "false_delays": sum(len(speaker.delays_s) for speaker in speakers) - len(matches),
        "by_reply": _compare_delays([(max(reply.gap_s, 0), delay_s) for reply, delay_s in matches.items()]),
        "by_speaker": _compare_delays(means_s),
    }
