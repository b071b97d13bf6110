"""Commands that evaluate the product and compare it with the papers."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click

from sottovoce import config
from sottovoce.commands.common import PATH, CommandContext, create_choice
from sottovoce.config import Method
from sottovoce.errors import ConflictError
from sottovoce.records import Language
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.commands.common import (
    Group,
    corpora_argument,
    corpus_argument,
    get_bundle_directory,
    method_option,
    scale_option,
    seed_option,
    split_option,
)
from sottovoce_lab.commands.disguise_evaluation import EVALUATE_COMMANDS
from sottovoce_lab.commands.scenes import scene_commands
from sottovoce_study.commands.common import print_findings, scheduler_option

evaluate = Group("evaluate", help="Measure the product.")
reproduce = Group("reproduce", help="Run a paper's experiments.")
compare = Group("compare", help="Put the papers' systems beside ours.")
for evaluate_command in (*EVALUATE_COMMANDS, *scene_commands.commands.values()):
    evaluate.add_command(evaluate_command)


def _check_report_path(_context: object, _option: object, path: Path) -> Path:
    """Only an earlier report may be overwritten, never an input such as the corpus index."""
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise ConflictError(f"--out {path} exists and is no HTML file; choose another name")
    return path


_report_option = partial(
    click.option,
    "--out",
    "output_path",
    type=PATH,
    metavar="FILE",
    show_default=True,
    callback=_check_report_path,
    help="The HTML report.",
)


def _write_report(context: CommandContext, output_path: Path, findings: list[dict[str, Any]], page: str) -> None:
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_text(page, encoding="utf-8")
    print_findings(context, [*findings, {"report": str(output_path)}])


@evaluate.command("emotion")
@corpora_argument
@seed_option
@scale_option
@scheduler_option
def evaluate_emotion(context: CommandContext, corpora: Path, seed: int) -> None:
    """The built-in emotion recipe, by cross-validation over speakers and across corpora."""
    from sottovoce_lab.evaluate import emotion

    print_findings(
        context, emotion.evaluate(corpora, load_bundle(get_bundle_directory(context)).read_model("encoder"), seed)
    )


@evaluate.command("plain-speech")
@corpora_argument
@split_option
def evaluate_plain_speech(context: CommandContext, corpora: Path, split: str) -> None:
    """What the emotion model in use says of reading, meetings, single words and noises."""
    from sottovoce_lab.evaluate import plain_speech

    print_findings(context, plain_speech.evaluate(corpora, get_bundle_directory(context), split))


@evaluate.command("voice-measures")
@corpora_argument
@split_option
@seed_option
def evaluate_voice_measures(context: CommandContext, corpora: Path, split: str, seed: int) -> None:
    """How the voice measures agree between a close microphone and rooms, and the rate with the text."""
    from sottovoce_lab.evaluate import voice_measures

    print_findings(context, voice_measures.evaluate_across_rooms(corpora, get_bundle_directory(context), split, seed))


@evaluate.command("turn-timing")
@corpora_argument
@split_option
@seed_option
def evaluate_turn_timing(context: CommandContext, corpora: Path, split: str, seed: int) -> None:
    """The timing of whole turns against pauses of known length, and delay_s against real conversations."""
    from sottovoce_lab.evaluate import reply_delays, turn_timing

    bundle = load_bundle(get_bundle_directory(context))
    for with_gate in (False, True):
        print_findings(context, [turn_timing.evaluate_pauses(corpora, bundle, split, seed, with_gate=with_gate)])
    speakers = list(reply_delays.measure_delays(corpora / "dialogues", bundle, split))
    print_findings(context, [reply_delays.summarise_delays(speakers)])


@evaluate.command("unfamiliar-speech")
@corpora_argument
@split_option
@seed_option
def evaluate_unfamiliar_speech(context: CommandContext, corpora: Path, split: str, seed: int) -> None:
    """The emotion model in use, on whispered, creaky and hoarse speech and through processed channels."""
    from sottovoce_lab.evaluate import unfamiliar_speech

    bundle = load_bundle(get_bundle_directory(context))
    print_findings(context, unfamiliar_speech.evaluate(corpora, bundle, split, seed))


@evaluate.command("month")
@corpus_argument
@split_option
@click.option("--pairs", type=click.IntRange(1), default=5, show_default=True, help="Of a resident and a carer.")
@seed_option
def evaluate_month(context: CommandContext, corpus_directory: Path, split: str, pairs: int, seed: int) -> None:
    """A simulated month of a growing voiceprint, with a daily carer and a voice that slowly changes."""
    from sottovoce.speakers.models import SpeakerModel
    from sottovoce_lab.evaluate import voiceprint_drift

    print_findings(
        context,
        voiceprint_drift.evaluate_voiceprint_drift(
            corpus_directory,
            split,
            SpeakerModel.load_configured("", load_bundle(get_bundle_directory(context))),
            pairs,
            seed,
        ),
    )


@reproduce.command("disguised-speech")
@corpus_argument
@_report_option(default="disguised-speech.html")
@method_option(default="pitch")
@scheduler_option
def reproduce_disguised_speech(
    context: CommandContext, corpus_directory: Path, output_path: Path, method: Method
) -> None:
    """Four experiments, three feature sets, six classifiers, beside the paper's tables."""
    from sottovoce_lab.data import corpus
    from sottovoce_lab.evaluate import disguised_speech

    clips = corpus.load_corpus(corpus_directory, required_columns=["speaker", "emotion"])
    experiments, page = disguised_speech.run_experiments(clips, method, get_bundle_directory(context))
    best = [
        {
            "experiment": experiment.title,
            "best": " ".join(experiment.best),
            "uar": round(experiment.compute_uar(*experiment.best), 2),
        }
        for experiment in experiments
    ]
    _write_report(context, output_path, best, page)


@compare.command("speakers")
@corpus_argument
@_report_option(default="speakers.html")
@click.option("--model", help="Also this ONNX speaker model.")
@click.option("--background", type=PATH, metavar="CORPUS", multiple=True, help="Its train split is used.")
@split_option
def compare_speakers(
    context: CommandContext,
    corpus_directory: Path,
    output_path: Path,
    model: str | None,
    background: list[Path],
    split: str,
) -> None:
    """The four speaker papers' systems and ours: error rates, DET curves and cost."""
    from sottovoce.speakers.models import SpeakerModel
    from sottovoce_lab.speakers import compare, trials

    names = {"built-in": ""} | ({Path(model).stem: model} if model else {})
    models = {
        name: SpeakerModel.load_configured(model_name, load_bundle(get_bundle_directory(context)))
        for name, model_name in names.items()
    }
    corpus_trials = trials.Trials.load(corpus_directory, split)
    background_speakers = trials.load_background(corpus_directory, list(background))
    with tempfile.TemporaryDirectory() as empty_directory:
        _write_report(
            context,
            output_path,
            *compare.compare_speaker_systems(
                corpus_trials,
                background_speakers,
                models,
                config.override_config(context.settings, data=empty_directory),
            ),
        )


@compare.command("digits")
@corpus_argument
@_report_option(default="digits.html")
@click.option("--language", type=create_choice(Language), help="Unless given, Arabic if the directory's name says so.")
@split_option
def compare_digits(
    context: CommandContext, corpus_directory: Path, output_path: Path, language: Language | None, split: str
) -> None:
    """The papers' digit recognisers and prompted verifiers, and ours."""
    from sottovoce_lab.speakers import digits

    language = language or ("ar" if "arab" in corpus_directory.resolve().name.lower() else "en")
    _write_report(
        context,
        output_path,
        *digits.compare_digit_systems(corpus_directory, split, language, load_bundle(get_bundle_directory(context))),
    )
