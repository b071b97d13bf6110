"""How much speech `process` stores with nobody enrolled, and what it stores besides."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sottovoce.capture import recording
from sottovoce_lab.data.annotations import Span, create_mask
from sottovoce_lab.evaluate.scene_runs import CommandRunner, JsonLine, SceneRun
from sottovoce_lab.evaluate.shares import Shares
from sottovoce_study.sheets.table_reader import read_table

MIN_KEPT_SHARE = 0.8
STRAY_MARGIN_S = 0.5


def score_segments(speech_spans: list[Span], stored_spans: list[Span], length_s: float) -> Shares:
    """Returns three shares.

    `utterances_kept`: of the utterances, those with at least `MIN_KEPT_SHARE` of their time stored.
    `stray_segments`: of the stored segments, those that touch no utterance.
    `stray_seconds`: of the stored time, that which lies over `STRAY_MARGIN_S` from every utterance.
    """
    is_speech, is_stored = create_mask(speech_spans, length_s), create_mask(stored_spans, length_s)
    shares = Shares()
    for span in speech_spans:
        shares.add_counts("utterances_kept", int(is_stored[create_mask([span], length_s)].mean() >= MIN_KEPT_SHARE), 1)
    for span in stored_spans:
        shares.add_counts("stray_segments", not is_speech[create_mask([span], length_s)].any(), 1)
    shares.add_masks("stray_seconds", ~create_mask(speech_spans, length_s, STRAY_MARGIN_S), is_stored)
    return shares


def score_hearing(kind: str, runs: Iterable[SceneRun]) -> Iterator[JsonLine]:
    """Yields percentages for each scene, and then for all pooled."""
    pooled = Shares()
    for run in runs:
        stored_spans = [(line["start"], line["end"]) for line in run.utterances]
        pooled.add_shares(
            shares := score_segments([turn.span_s for turn in run.annotations], stored_spans, run.length_s)
        )
        yield {"scene": run.scene.name, **shares.compute_percentages()}
    yield {"pooled": kind, "utterances": pooled.denominators["utterances_kept"], **pooled.compute_percentages()}


def evaluate_speech_detection(corpus_directory: Path, config_file: Path | None) -> dict[str, float]:
    """Returns the F1 of the stored time. The index's column `speech` holds spans such as 1.44-13.31."""
    rows = {corpus_directory / row["file"]: row for row in read_table(corpus_directory / "index.csv", "file").values()}
    with tempfile.TemporaryDirectory() as directory:
        utterances = CommandRunner(Path(directory, "data"), config_file).run_command("process", *rows)
    hit_count = speech_count = stored_count = 0
    for path, row in rows.items():
        length_s, fields = recording.measure_duration_s(path), (span.split("-") for span in row["speech"].split())
        is_speech = create_mask(((float(start), float(end)) for start, end in fields), length_s)
        own_lines = (line for line in utterances if Path(line["source"]) == path)
        is_stored = create_mask(((line["start"], line["end"]) for line in own_lines), length_s)
        hit_count += int((is_speech & is_stored).sum())
        speech_count += int(is_speech.sum())
        stored_count += int(is_stored.sum())
    return {
        "f1": round(2 * hit_count / max(1, speech_count + stored_count), 3),
        "precision": round(hit_count / max(1, stored_count), 3),
        "recall": round(hit_count / max(1, speech_count), 3),
    }
