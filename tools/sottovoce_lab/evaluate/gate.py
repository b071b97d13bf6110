"""Whose speech ends up in the stored clips, and how much conversation is counted."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sottovoce.api import Analyser
from sottovoce.capture import recording
from sottovoce.config import Config
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.residents import load_residents
from sottovoce_lab.data.annotations import TELEVISION, Annotation, Mask, create_mask, read_annotations
from sottovoce_lab.evaluate.scene_runs import JsonLine, SceneRun
from sottovoce_lab.evaluate.shares import Shares
from sottovoce_study.sheets.table_reader import read_table

MARGIN_S = 0.15  # another voice this close to a resident's counts as overlapped, and not as leaked
_CASE_COLUMNS = "conversation_s", "speaking_rate_hz", "pause_share", "pitch_change_st", "share_sadness"


def score_clips(
    annotations: list[Annotation], clips: list[Annotation], residents: Collection[str], length_s: float
) -> Shares:
    """Scores `clips`, whose speakers are the gate's verdicts, against the true `annotations`.

    `residents`, each of their emotions, and "resident NAME" in a couple, are speech in a clip under the right name.
    `visitors` and `television` are speech in any clip. `swapped` is a resident's speech under another's name.
    """

    def mask_turns(turns: Iterable[Annotation], margin_s: float = 0) -> Mask:
        return create_mask((turn.span_s for turn in turns), length_s, margin_s)

    shares = Shares()
    for resident in residents:
        own_turns = [turn for turn in annotations if turn.speaker == resident]
        is_speaking, is_kept = mask_turns(own_turns), mask_turns(clip for clip in clips if clip.speaker == resident)
        shares.add_masks("residents", is_kept, is_speaking)
        for emotion in sorted({turn.emotion for turn in own_turns} - {""}):
            shares.add_masks(emotion, is_kept, mask_turns(turn for turn in own_turns if turn.emotion == emotion))
        if len(residents) > 1:
            is_overlapped = mask_turns((turn for turn in annotations if turn.speaker != resident), MARGIN_S)
            is_swapped = mask_turns(clip for clip in clips if clip.speaker != resident and clip.speaker in residents)
            shares.add_masks("swapped", is_swapped, is_speaking & ~is_overlapped)
            shares.add_masks(f"resident {resident}", is_kept, is_speaking)
    is_near_resident = mask_turns((turn for turn in annotations if turn.speaker in residents), MARGIN_S)
    other_turns = [turn for turn in annotations if turn.speaker not in residents]
    for name, is_television in (("visitors", False), (TELEVISION, True)):
        is_speaking = mask_turns(turn for turn in other_turns if (turn.speaker == TELEVISION) == is_television)
        shares.add_masks(name, mask_turns(clips), is_speaking & ~is_near_resident)
    return shares


def _list_clips(run: SceneRun) -> list[Annotation]:
    return [Annotation(line["speaker"], line["start"], line["end"]) for line in run.utterances if line["clip"]]


def score_gate(kind: str, runs: Iterable[SceneRun]) -> Iterator[JsonLine]:
    """Yields percentages for each scene, and then for all pooled, with the worst resident and the worst leak."""
    pooled, kept_percentages, leaked_percentages = Shares(), [], []
    for run in runs:
        shares = score_clips(run.annotations, _list_clips(run), run.scene.residents, run.length_s)
        conversation_s = max((day["conversation_s"] or 0 for day in run.days.values()), default=0)
        shares.add_counts("conversation", conversation_s, run.scene.conversation_s)
        percentages = shares.compute_percentages()
        kept_percentages += [value for name, value in percentages.items() if name.startswith("resident")]
        leaked_percentages += [value for name, value in percentages.items() if name == "visitors"]
        pooled.add_shares(shares)
        dropped = {resident: day["share_dropped"] for resident, day in run.days.items()}
        yield {"scene": run.scene.name, **percentages, "conversation_s": conversation_s, "share_dropped": dropped}
    totals = {name: value for name, value in pooled.compute_percentages().items() if not name.startswith("resident ")}
    yield {
        "pooled": kind,
        **totals,
        "conversation_s": round(pooled.numerators["conversation"], 1),
        "worst_resident": min(kept_percentages, default=None),
        "worst_visitors": max(leaked_percentages, default=None),
    }


def summarise_case(run: SceneRun) -> JsonLine:
    """Returns the time in clips, the count of each emotion, and some of the resident's columns in `days`."""
    return {
        "scene": run.scene.name,
        "clip_s": round(sum(clip.end_s - clip.start_s for clip in _list_clips(run)), 1),
        "emotions": Counter(line["emotion"] for line in run.utterances),
        **{column: day.get(column) for day in run.days.values() for column in _CASE_COLUMNS},
    }


def evaluate_enrolled_residents(paths: list[Path], config: Config) -> dict[str, float]:
    """Scores recordings against the residents of `config`, and stores nothing. Enrolment rows are skipped."""
    analyser, pooled = Analyser(config), Shares()
    residents = [resident.name for resident in load_residents(DataDirectory(config.data))]
    for path in paths:
        rows = read_table(path.with_suffix(".csv"), "speaker").values()
        annotations = [
            turn
            for turn, row in zip(read_annotations(path), rows, strict=True)
            if not (row.get("part") == "enrol" and turn.speaker in residents)
        ]
        kept = [
            Annotation(utterance.speaker, utterance.start_s, utterance.end_s)
            for utterance in analyser.analyse_file(path)
            if utterance.speaker and utterance.speaker in residents
        ]
        pooled.add_shares(score_clips(annotations, kept, residents, recording.measure_duration_s(path)))
    return pooled.compute_percentages()
