"""The commands of `lab evaluate` that measure hearing, the gate and speaker verification."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sottovoce.commands.common import PATH, CommandContext, file_arguments
from sottovoce.config import override_config
from sottovoce_lab.commands.common import (
    Group,
    corpora_argument,
    corpus_argument,
    get_bundle_directory,
    split_option,
)
from sottovoce_study.commands.common import print_findings

if TYPE_CHECKING:
    from sottovoce_lab.evaluate.scene_runs import SceneRun

scene_commands = Group()
_kinds_argument = click.argument("kind_names", metavar="[KIND]...", nargs=-1)


def _register_scene_evaluation(name: str, seed_count: int) -> Callable[[Callable[..., None]], click.Command]:
    seeds_option = click.option(
        "--seeds",
        "seed_count",
        type=click.IntRange(1),
        default=seed_count,
        show_default=True,
        help="Pool this many seeds. Real conversations are always all used.",
    )
    first_seed_option = click.option("--seed", "first_seed", type=click.IntRange(0), default=0, help="The first seed.")
    keep_option = click.option(
        "--keep",
        "output_directory",
        type=PATH,
        metavar="DIR",
        help="Keep the scenes and their data directories here. A later run reuses the scenes.",
    )
    return lambda function: scene_commands.command(name)(
        corpora_argument(split_option(first_seed_option(seeds_option(keep_option(function)))))
    )


def _run_scenes(context: CommandContext, kind: str, options: dict[str, Any]) -> Iterator[SceneRun]:
    from sottovoce_lab.evaluate.scene_runs import SceneRunner

    return SceneRunner(config_file=context.config_file, **options).run_scenes(kind)


@_register_scene_evaluation("hearing", seed_count=10)
@_kinds_argument
def evaluate_hearing(context: CommandContext, kind_names: list[str], **options: Any) -> None:
    """The utterances that `process` stores, and the noise that it stores besides.

    KIND is home (the default), home-noisy or talk.
    """
    from sottovoce_lab.evaluate.hearing import score_hearing
    from sottovoce_lab.scenes import kinds

    kinds.check_kinds(kind_names, kinds.HEARING_KINDS)
    for kind in kind_names or ["home"]:
        print_findings(context, score_hearing(kind, _run_scenes(context, kind, options)))


@_register_scene_evaluation("gate", seed_count=10)
@_kinds_argument
def evaluate_gate(context: CommandContext, kind_names: list[str], **options: Any) -> None:
    """Whose speech is stored, and how much conversation is counted, through `enrol`, `process` and `days`.

    KIND is dialogue or couple, each with -mono, -sofa or -array; visit, telephone or television, each also with
    -mono; or visit-emotional. By default it runs them all.
    """
    from sottovoce_lab.evaluate.gate import score_gate
    from sottovoce_lab.scenes import kinds

    kinds.check_kinds(kind_names, kinds.GATE_KINDS)
    for kind in kind_names or kinds.GATE_KINDS:
        print_findings(context, score_gate(kind, _run_scenes(context, kind, options)))


@_register_scene_evaluation("cases", seed_count=3)
def evaluate_cases(context: CommandContext, **options: Any) -> None:
    """What is stored of a resident who is alone, hesitates, whispers, or is talked over."""
    from sottovoce_lab.evaluate.gate import summarise_case

    print_findings(context, map(summarise_case, _run_scenes(context, "cases", options)))


@scene_commands.command("conversation")
@corpus_argument
def evaluate_conversation(context: CommandContext, corpus_directory: Path) -> None:
    """Frame F1 of what `process` stores as speech."""
    from sottovoce_lab.evaluate.hearing import evaluate_speech_detection

    print_findings(context, [evaluate_speech_detection(corpus_directory, context.config_file)])


@scene_commands.command("verification")
@corpus_argument
@split_option
def evaluate_verification(context: CommandContext, corpus_directory: Path, split: str) -> None:
    """The speaker model's error rate on single utterances, and how often `enrol` refuses one voice or accepts two."""
    from sottovoce.speakers.models import SpeakerModel
    from sottovoce.storage.bundles import load_bundle
    from sottovoce_lab.data.corpus import load_corpus
    from sottovoce_lab.evaluate import verification
    from sottovoce_lab.speakers.trials import Trials

    speaker, bundle = context.settings.speaker, load_bundle(get_bundle_directory(context))
    model = SpeakerModel.load_configured(speaker.model, bundle, speaker.calibration, speaker.window)
    trials, clips = Trials.load(corpus_directory, split), load_corpus(corpus_directory, splits=[split])
    with tempfile.TemporaryDirectory() as empty_directory:
        settings = override_config(context.settings, data=empty_directory)
        print_findings(context, [verification.measure_open_error_rate(trials, model, settings)])
        print_findings(context, [verification.measure_refusals(clips, model, settings)])


@scene_commands.command("scenes")
@file_arguments
def evaluate_scenes(context: CommandContext, files: list[Path]) -> None:
    """The array's gain, and emotion from across a room, on simulated scenes."""
    from sottovoce_lab.evaluate import front_end

    print_findings(context, [front_end.evaluate_scenes(files, get_bundle_directory(context))])


@scene_commands.command("takes")
@file_arguments
def evaluate_takes(context: CommandContext, files: list[Path]) -> None:
    """How much of real array recordings is detected, and what the array gains."""
    from sottovoce_lab.evaluate import front_end

    print_findings(context, (front_end.evaluate_array_recording(path, get_bundle_directory(context)) for path in files))


@scene_commands.command("residents")
@file_arguments
def evaluate_residents(context: CommandContext, files: list[Path]) -> None:
    """Whose speech the gate keeps in scenes. Residents are enrolled in --data, under the truth's speaker names."""
    from sottovoce_lab.evaluate.gate import evaluate_enrolled_residents

    print_findings(context, [evaluate_enrolled_residents(files, context.settings)])
