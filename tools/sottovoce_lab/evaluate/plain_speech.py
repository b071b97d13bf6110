"""Evaluates a bundle's emotion model on sound that has no emotion, through the same steps as the commands."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sottovoce import config
from sottovoce.audio.samples import RawAudio
from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.pipeline.file_emotion import FileEmotionRecogniser
from sottovoce.storage.bundles import load_bundle
from sottovoce.worker.session import AnalysisSession
from sottovoce_lab.data import corpus

CORPORA = "readers", "accents", "commonvoice", "commands", "noise"


def _summarise_labels(name: str, labels: Iterable[str]) -> dict[str, Any]:
    counts = Counter(labels)
    percent = {label: round(100 * count / counts.total(), 1) for label, count in counts.most_common()}
    return {"sound": name, "count": counts.total(), "percent": percent}


def _predict_meetings(directory: Path, bundle_directory: str) -> Iterator[str]:
    """Yields the label of each utterance that a device with no residents would store."""
    with tempfile.TemporaryDirectory() as data_directory:
        defaults = config.Config(data=data_directory)
        settings = config.override_config(defaults, analysis__models=bundle_directory, features__sets=[])
        for clip in corpus.load_corpus(directory):
            session = AnalysisSession(settings)
            for segment in Segmenter(settings.segments).split_blocks(sources.read_file(clip.path, "auto")):
                utterances = session.process_segment(segment).utterances
                yield from (utterance.emotion.label for utterance in utterances if utterance.emotion)


def evaluate(corpora: Path, bundle_directory: str, split: str) -> Iterator[dict[str, Any]]:
    recogniser, older_adult_labels = FileEmotionRecogniser(load_bundle(bundle_directory), "revoice"), []
    for name in CORPORA:
        clips = corpus.load_corpus(corpora / name, splits=[split])
        labels = {clip: recogniser(RawAudio(clip.read())).label for clip in clips}
        older_adult_labels += [label for clip, label in labels.items() if clip.is_older_adult]
        yield _summarise_labels(name, labels.values())
    yield _summarise_labels("over 60", older_adult_labels)
    yield _summarise_labels("conversation", _predict_meetings(corpora / "conversation", bundle_directory))
