"""Commands that measure the disguise. One writes a corpus's disguised clips, and the others score such clips."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sottovoce import config
from sottovoce.commands.common import PATH, CommandContext
from sottovoce.config import Method
from sottovoce.errors import ConflictError, InvalidInputError
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.commands.common import (
    command,
    corpora_argument,
    corpus_argument,
    get_bundle_directory,
    method_option,
    split_option,
)
from sottovoce_study.commands.common import print_findings, scheduler_option

if TYPE_CHECKING:
    from sottovoce.records import StoredSpeakerModel
    from sottovoce_lab.data.corpus import Clip

_verifier_option = click.option(
    "--verifier", required=True, help="An ONNX speaker model (a file, or a name on Hugging Face), or built-in."
)
_step_option = click.option(
    "--step", type=click.IntRange(1), default=1, metavar="N", help="Every Nth row of the index."
)


def _add_corpus_parameters(function: Callable[..., None]) -> Any:
    """Adds CORPUS, DISGUISED and --split."""
    disguised_argument = click.argument("disguised_directory", metavar="DISGUISED", type=PATH)
    return corpus_argument(disguised_argument(split_option(function)))


def _load_clips(corpus_directory: Path, split: str, *required_columns: str) -> list[Clip]:
    """Keeps the order of the index, which `--step` and `--count` sample."""
    from sottovoce_lab.data.corpus import Clip
    from sottovoce_study.corpus_index import read_corpus_index

    columns = "speaker", *required_columns
    rows = read_corpus_index(corpus_directory, splits=[split], required_columns=columns, sort=False)
    return [Clip(path, **row) for path, row in rows.items()]


def _load_verifier(context: CommandContext, name: str) -> StoredSpeakerModel:
    from sottovoce.speakers.models import SpeakerModel

    bundle = load_bundle(get_bundle_directory(context))
    return SpeakerModel.load_configured("" if name == "built-in" else name, bundle).serialised


@command("disguise")
@_add_corpus_parameters
@_step_option
@method_option(default="revoice")
@click.option("--resident", "is_enrolled", is_flag=True, help="Enrol each speaker with their neutral `enrol` clips.")
@click.option("--far", "corpora", type=PATH, metavar="CORPORA", help="First play it in the split's rooms and noise.")
def disguise_corpus(
    context: CommandContext,
    corpus_directory: Path,
    disguised_directory: Path,
    split: str,
    step: int,
    method: Method,
    is_enrolled: bool,
    corpora: Path | None,
) -> None:
    """Write a corpus's clips to DISGUISED as `sottovoce disguise` does, for the commands that score them."""
    from sottovoce_lab.data.disguised_corpus import select_enrolment_clips, write_disguised_clips
    from sottovoce_lab.data.rooms import RoomSimulator

    clips = _load_clips(corpus_directory, split)
    write_disguised_clips(
        clips[::step],
        disguised_directory,
        config.override_config(context.settings, method=method),
        load_bundle(get_bundle_directory(context)),
        enrolment_clips=select_enrolment_clips(clips) if is_enrolled else None,
        rooms=RoomSimulator(corpora, [split]) if corpora else None,
    )
    print_findings(context, [{"directory": str(disguised_directory)}])


@command("linkability")
@_add_corpus_parameters
@_verifier_option
def evaluate_linkability(
    context: CommandContext, corpus_directory: Path, disguised_directory: Path, split: str, verifier: str
) -> None:
    """Whether a speaker verifier still tells who speaks in disguised clips."""
    from sottovoce_lab.data.disguised_corpus import read_disguised_clips
    from sottovoce_lab.evaluate import privacy

    model = _load_verifier(context, verifier)
    clips, disguised = read_disguised_clips(_load_clips(corpus_directory, split), disguised_directory)
    embeddings = (
        privacy.compute_embeddings(signals, model) for signals in ([clip.read() for clip in clips], disguised)
    )
    print_findings(context, [privacy.measure_linkability(clips, *embeddings)])


@command("retrained")
@_add_corpus_parameters
@click.option(
    "--training", "training_directory", type=PATH, metavar="DIR", help="The train split, if not in DISGUISED."
)
def evaluate_retrained_attack(
    context: CommandContext,
    corpus_directory: Path,
    disguised_directory: Path,
    split: str,
    training_directory: Path | None,
) -> None:
    """The same for an attacker who trains a verifier on the disguised train split, with whisper-base."""
    from sottovoce_lab.data.disguised_corpus import read_disguised_clips
    from sottovoce_lab.evaluate import privacy, whisper

    if split == "train":
        raise ConflictError("--split train is what the attacker trains on; choose another split")
    clips, disguised = read_disguised_clips(_load_clips(corpus_directory, split), disguised_directory)
    training_clips, training_signals = read_disguised_clips(
        _load_clips(corpus_directory, "train"), training_directory or disguised_directory
    )
    training_rows, rows = map(whisper.compute_encoder_statistics, (training_signals, disguised))
    print_findings(context, [privacy.measure_retrained_attack(training_clips, training_rows, clips, rows)])


@command("listener")
@corpora_argument
@click.argument("output_path", metavar="FILE", type=PATH)
def fit_listener(context: CommandContext, corpora: Path, output_path: Path) -> None:
    """Fit the listener of `feeling` to the training actors' real voices, with whisper-base."""
    from sottovoce_lab.evaluate import feeling, whisper

    if output_path.exists():
        raise ConflictError(f"{output_path} exists; choose another name")
    clips = feeling.load_training_clips(corpora)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    rows = whisper.compute_encoder_statistics([clip.read() for clip in clips])
    feeling.write_listener(output_path, feeling.fit_listener(clips, rows))
    print_findings(context, [{"listener": str(output_path), "clips": len(clips)}])


@command("feeling")
@_add_corpus_parameters
@_step_option
@click.option("--listener", "listener_path", type=PATH, required=True, metavar="FILE", help="Made by `listener`.")
def evaluate_feeling(
    context: CommandContext,
    corpus_directory: Path,
    disguised_directory: Path,
    split: str,
    step: int,
    listener_path: Path,
) -> None:
    """Whether a model of real voices, and one adapted to the disguise, hear the emotion in disguised clips."""
    from sottovoce_lab.data.disguised_corpus import read_disguised_clips
    from sottovoce_lab.evaluate import feeling, whisper

    listener = feeling.read_listener(listener_path)
    clips = feeling.select_labelled_clips(_load_clips(corpus_directory, split, "emotion")[::step])
    clips, disguised = read_disguised_clips(clips, disguised_directory)
    original_rows, rows = map(whisper.compute_encoder_statistics, ([clip.read() for clip in clips], disguised))
    print_findings(context, [feeling.measure_feeling(clips, original_rows, rows, listener)])


@command("words")
@_add_corpus_parameters
@click.option("--count", type=click.IntRange(1), default=40, show_default=True, help="Of evenly spaced clips.")
@click.option("--language", default="en", show_default=True, help="Its code in Whisper.")
def evaluate_words(
    context: CommandContext, corpus_directory: Path, disguised_directory: Path, split: str, count: int, language: str
) -> None:
    """The share of words that whisper-base hears differently after the disguise."""
    import numpy as np

    from sottovoce_lab.data.disguised_corpus import read_disguised_clips
    from sottovoce_lab.evaluate import content, whisper

    clips = _load_clips(corpus_directory, split)
    clips = [clips[index] for index in np.unique(np.linspace(0, len(clips) - 1, count).astype(int))]
    clips, disguised = read_disguised_clips(clips, disguised_directory)
    transcripts = (
        whisper.transcribe_utterances(signals, language) for signals in ([clip.read() for clip in clips], disguised)
    )
    print_findings(context, [{"words_changed": content.measure_changed_words(*transcripts)}])


@command("content")
@_add_corpus_parameters
@_step_option
def evaluate_content(
    context: CommandContext, corpus_directory: Path, disguised_directory: Path, split: str, step: int
) -> None:
    """Whether a classifier trained on disguised clips names their digits or sentence."""
    from sottovoce_lab.data.disguised_corpus import read_disguised_clips
    from sottovoce_lab.evaluate import content

    clips, disguised = read_disguised_clips(_load_clips(corpus_directory, split)[::step], disguised_directory)
    if not (findings := list(content.evaluate_content(clips, [clip.read() for clip in clips], disguised))):
        raise InvalidInputError(f"{corpus_directory}: expected two speakers, and two values of 'digits' or 'sentence'")
    print_findings(context, findings)


@command("features")
@_add_corpus_parameters
def evaluate_features(context: CommandContext, corpus_directory: Path, disguised_directory: Path, split: str) -> None:
    """What the features of disguised clips give away, and which of them survive the disguise."""
    from sottovoce_lab.data.disguised_corpus import read_disguised_clips
    from sottovoce_lab.evaluate import privacy

    clips, disguised = read_disguised_clips(_load_clips(corpus_directory, split), disguised_directory)
    print_findings(context, privacy.evaluate_features(clips, [clip.read() for clip in clips], disguised))


@command("privacy")
@corpus_argument
@_verifier_option
@method_option(default="revoice")
@click.option("--split", "splits", multiple=True, help="Only these splits of the index; repeatable.")
@scheduler_option
def measure_privacy(
    context: CommandContext, corpus_directory: Path, verifier: str, method: Method, splits: list[str]
) -> None:
    """What disguised clips and their ARFF still give away, and which features survive."""
    from sottovoce_lab.data import corpus
    from sottovoce_lab.evaluate.privacy import evaluate_privacy

    clips = corpus.load_corpus(corpus_directory, splits=splits, required_columns=["speaker"])
    model = _load_verifier(context, verifier)
    print_findings(context, evaluate_privacy(clips, method, model, get_bundle_directory(context)))


EVALUATE_COMMANDS = (
    disguise_corpus,
    evaluate_linkability,
    evaluate_retrained_attack,
    fit_listener,
    evaluate_feeling,
    evaluate_words,
    evaluate_content,
    evaluate_features,
)
