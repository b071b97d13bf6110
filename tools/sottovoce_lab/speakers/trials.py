"""The enrolment and test utterances of a corpus, and the evaluation of score matrices on them."""

import io
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm
from sklearn.metrics import det_curve

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.errors import InvalidInputError
from sottovoce_lab.data import corpus
from sottovoce_lab.evaluate import metrics
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.papers.utterance import CorpusUtterance
from sottovoce_lab.papers.verifiers import Utterances

BACKGROUND_CORPORA = "ravdess", "an4", "librispeech"
BACKGROUND_SPEAKERS, BACKGROUND_CLIPS, PIECE_S = 24, 20, 4


def load_by_speaker(clips: Iterable[corpus.Clip]) -> list[Utterances]:
    return [list(map(CorpusUtterance.load, speaker_clips)) for speaker_clips in corpus.group_by_speaker(clips)]


def load_background(corpus_directory: Path, background_corpora: list[Path]) -> list[Utterances]:
    """Loads the training speakers of `background_corpora`, by default of this corpus and its siblings."""
    default_corpora = (corpus_directory.resolve().parent / name for name in BACKGROUND_CORPORA)
    background_speakers: list[Utterances] = []
    for directory in dict.fromkeys(
        background_corpora or [corpus_directory.resolve(), *filter(Path.is_dir, default_corpora)]
    ):
        clips = [clip for clip in corpus.load_corpus(directory, required_columns=["speaker"]) if clip.split == "train"]
        speakers = list(dict.fromkeys(clip.speaker for clip in clips))[:BACKGROUND_SPEAKERS]
        for utterances in load_by_speaker(clip for clip in clips if clip.speaker in speakers):
            pieces = [
                CorpusUtterance(utterance.clip, part)
                for utterance in utterances
                for part in np.array_split(utterance.samples, 1 + len(utterance.samples) // (PIECE_S * SAMPLE_RATE))
            ]
            background_speakers.append(pieces[:: -(-len(pieces) // BACKGROUND_CLIPS)])
    if len(background_speakers) < 3:
        raise InvalidInputError(
            "the papers' systems need other speakers to learn from: give --background, a corpus with a train split"
        )
    return background_speakers


@dataclass
class Trials:
    targets: list[Utterances]
    tests: Utterances
    results: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def load(cls, corpus_directory: Path, split: str, required_columns: Iterable[str] = ()) -> Trials:
        clips = [
            clip
            for clip in corpus.load_corpus(corpus_directory, required_columns=["speaker", "part", *required_columns])
            if clip.split in (split, "")
        ]
        targets = load_by_speaker(clip for clip in clips if clip.part == "enrol")
        tests = [CorpusUtterance.load(clip) for clip in clips if clip.part != "enrol"]
        if len(targets) < 2 or not tests:
            raise InvalidInputError(
                f"{corpus_directory}: the {split} split needs two speakers with part 'enrol' and clips with part 'test'"
            )
        return cls(targets, tests)

    def _match_column(self, name: str) -> Array:
        target_values = np.array([getattr(utterances[0].clip, name) for utterances in self.targets])
        return np.asarray(
            np.array([getattr(utterance.clip, name) for utterance in self.tests])[:, None] == target_values
        )

    def compute_identification_percent(self, table: FloatArray) -> float:
        return round(100 * float(self._match_column("speaker")[np.arange(len(table)), table.argmax(axis=1)].mean()), 1)

    def evaluate_scores(self, family: str, tables: Iterator[tuple[str, FloatArray]]) -> dict[str, FloatArray]:
        """Records each table's error rates on same-sex trials, and its CPU time per second of test speech."""
        is_target = self._match_column("speaker")
        is_same_sex = self._match_column("sex")
        tables_by_name = {}
        if is_target[is_same_sex].all():
            raise InvalidInputError("no two speakers are of one sex, so there is no impostor trial")
        emotions = np.array([utterance.clip.emotion for utterance in self.tests])
        start_cpu_s = time.process_time()
        for name, table in tables:
            cost = (time.process_time() - start_cpu_s) / sum(utterance.length_s for utterance in self.tests)
            accepted, missed, _ = det_curve(is_target[is_same_sex], table[is_same_sex])
            parts = {
                str(emotion): is_same_sex & (emotions == emotion)[:, None] for emotion in np.unique(emotions) if emotion
            }
            result = {
                "family": family,
                "system": name,
                "eer": metrics.compute_equal_error_rate(table[is_same_sex], is_target[is_same_sex]),
                "min_dcf": round(min(1, float((missed + 9.9 * accepted).min())), 3),
                "by_emotion": {
                    emotion: metrics.compute_equal_error_rate(table[mask], is_target[mask])
                    for emotion, mask in parts.items()
                    if len(set(is_target[mask])) > 1
                },
                "cost": round(cost, 4),
            }
            self.results.append(result | {"curve": (accepted, missed)})
            tables_by_name[name], start_cpu_s = table, time.process_time()
        return tables_by_name

    def render_det_plot(self, family: str) -> str:
        """Returns the DET curves of `family` as inline SVG."""
        figure = Figure(figsize=(8.5, 4), layout="constrained")
        ticks = np.array([0.5, 2, 5, 10, 20, 40, 60])
        axes = figure.subplots()
        for index, result in enumerate(result for result in self.results if result["family"] == family):
            curve = (norm.ppf(np.clip(rates, 1e-4, 1 - 1e-4)) for rates in result["curve"])
            axes.plot(*curve, ["-", "--"][index // 10 % 2], label=result["system"].replace("$", ""), linewidth=1.2)
        limits = norm.ppf([0.003, 0.7])
        axes.set(xlabel="impostors accepted (%)", ylabel="targets missed (%)", xlim=limits, ylim=limits, aspect=1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(norm.ppf(ticks / 100), [f"{tick:g}" for tick in ticks])
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right upper", fontsize=8)
        figure.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
        return svg.getvalue()[svg.getvalue().index("<svg") :]
