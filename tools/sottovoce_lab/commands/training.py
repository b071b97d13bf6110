"""Training: a study's own emotion model, and the recipes of the built-in models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from sottovoce.commands.common import PATH, CommandContext
from sottovoce.commands.terminal import print_notice
from sottovoce.config import Method
from sottovoce.inference.bundle import Bundle
from sottovoce_lab.commands.common import (
    Group,
    command,
    corpora_argument,
    get_bundle_directory,
    method_option,
    scale_option,
    seed_option,
)
from sottovoce_lab.export import bundles
from sottovoce_lab.train.scale import get_scale
from sottovoce_study.commands.common import print_findings, scheduler_option

train = Group("train", help="Train a model.")
_INPUTS = click.Choice(["clips", "eGeMAPSv02", "ComParE_2016", "emobase", "IS13"])
_out_option = click.option(
    "--out",
    "output_directory",
    type=PATH,
    required=True,
    metavar="DIR",
    help="The bundle to write it to. A new one starts as a copy of the built-in one.",
)


def _register_recipe(name: str) -> Callable[[Callable[..., None]], click.Command]:
    return lambda function: train.command(name)(corpora_argument(_out_option(seed_option(scale_option(function)))))


def _prepare_bundle(context: CommandContext, output_directory: Path) -> Bundle:
    return bundles.open_or_copy_bundle(output_directory, get_bundle_directory(context))


def _write_network(output_directory: Path, name: str, network: Any, *, uses_encoder: bool = True) -> None:
    """Writes the LiteRT file of the torch `network`, and its checkpoint."""
    from sottovoce_lab.train.checkpoints import save_checkpoint

    bundles.write_model(output_directory, name, network.export(), uses_encoder=uses_encoder)
    save_checkpoint(Bundle(output_directory), name, network)


@train.command("emotion")
@_out_option
@click.option("--input", "input_name", type=_INPUTS, default="clips", help="The disguised clips, or their functionals.")
@method_option(default="revoice")
@scheduler_option
def adapt_emotion_model(context: CommandContext, output_directory: Path, input_name: str, method: Method) -> None:
    """Adapt the built-in emotion model to the labels of the study in --data, and measure it on homes left out."""
    from sottovoce_lab.adaptation import training

    hears: Any = "disguised" if input_name == "clips" else input_name
    summary = training.train(
        context.data_directory.path, hears, method, output_directory, get_bundle_directory(context)
    )
    print_findings(context, [summary])
    print_notice(training.format_summary(summary))


@_register_recipe("encoder")
def train_encoder(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The shared encoder. Every other model must then be trained again."""
    from sottovoce_lab.train import encoder

    _prepare_bundle(context, output_directory)
    _write_network(output_directory, "encoder", encoder.train(corpora, seed), uses_encoder=False)


@_register_recipe("spotter")
def train_spotter(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The first stage of speech detection, which needs no encoder."""
    from sottovoce_lab.train import speech

    _prepare_bundle(context, output_directory)
    _write_network(output_directory, "spotter", speech.train_spotter(corpora, seed), uses_encoder=False)


@_register_recipe("speech")
def train_speech_verifier(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The second stage of speech detection, on the encoder."""
    from sottovoce_lab.train import speech

    encoder = _prepare_bundle(context, output_directory).read_model("encoder")
    _write_network(output_directory, "speech", speech.train_check(corpora, encoder, seed))


@_register_recipe("overlap")
def train_overlap_detector(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The network that detects two voices at once. The gate must then be fitted again."""
    from sottovoce_lab.train import overlap

    _prepare_bundle(context, output_directory)
    _write_network(output_directory, "overlap", overlap.train_overlap_detector(corpora, seed), uses_encoder=False)


@train.command("gate")
@corpora_argument
@click.option("--out", "output_path", type=PATH, required=True, metavar="FILE", help="The .npz file to write.")
@seed_option
@scale_option
def fit_gate(context: CommandContext, corpora: Path, output_path: Path, seed: int) -> None:
    """The gate's parameters. They ship with the code, as sottovoce/speakers/parameters.npz."""
    version = _fit_gate(corpora, get_bundle_directory(context), output_path, seed)
    context.print_result({"file": str(output_path), "gate_model": version}, f"Wrote {output_path}")


def _fit_gate(corpora: Path, bundle_directory: str, output_path: Path, seed: int) -> str:
    """Writes the gate's parameters, and returns their version."""
    from sottovoce.storage.bundles import load_bundle
    from sottovoce_lab.train import gate

    model = gate.train_gate(corpora, load_bundle(bundle_directory), seed)
    gate.save_gate_model(model, output_path)
    return model.version


@_register_recipe("revoice")
def train_disguise(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The default disguise: its voice and its expression."""
    from sottovoce_lab.train import checkpoints, revoice, revoice_network

    bundle = _prepare_bundle(context, output_directory)
    network, settings, expression_model = revoice.train_revoice_models(corpora, bundle, seed)
    bundles.write_model(output_directory, "revoice", revoice_network.export_network(network), settings)
    bundles.write_model(output_directory, "expression", expression_model)
    checkpoints.save_checkpoint(Bundle(output_directory), "revoice", network)


@_register_recipe("acted-emotion")
@click.option("--without", multiple=True, metavar="SPLIT", help="Leave out the actors of this split, to test on them.")
@scheduler_option
def train_emotion_model(
    context: CommandContext, corpora: Path, output_directory: Path, seed: int, without: Sequence[str] = ()
) -> None:
    """The built-in emotion model, from four acted corpora and plain speech."""
    from sottovoce_lab.train import emotion, emotion_compensation, emotion_data

    encoder = _prepare_bundle(context, output_directory).read_model("encoder")
    examples = emotion_data.load_examples(corpora, encoder, seed)
    examples = [example for example in examples if not (example.is_acted and example.clip.split in without)]
    pairs = emotion_compensation.load_pairs(corpora, encoder, seed)
    bundles.write_model(output_directory, "emotion", emotion.train(examples, pairs, seed), emotion.SETTINGS)


@_register_recipe("timing")
def train_timing_model(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The network that finds pauses and counts syllables, for the voice measures."""
    from sottovoce_lab.train import timing

    encoder = _prepare_bundle(context, output_directory).read_model("encoder")
    _write_network(output_directory, "timing", timing.train(corpora, encoder, seed))


@_register_recipe("phonation")
def train_phonation_model(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The network that detects whispered speech."""
    from sottovoce_lab.train import phonation

    encoder = _prepare_bundle(context, output_directory).read_model("encoder")
    _write_network(output_directory, "phonation", phonation.train(corpora, encoder, seed))


@_register_recipe("speaker")
def train_speaker_models(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The speaker and talker models, the whitening that joins them, and its calibration."""
    from sottovoce.speakers.models import SpeakerModel, create_joint_embedder, pack_joint_model
    from sottovoce_lab.speakers import calibration, whitening
    from sottovoce_lab.train import speaker, talker

    _prepare_bundle(context, output_directory)
    speaker_network, talker_network = speaker.train(corpora, seed), talker.train(corpora, seed)
    speaker_model, talker_model = speaker_network.export(), talker_network.export()
    whitening_model = whitening.fit(corpora, create_joint_embedder(speaker_model, talker_model), seed)
    joint_model = SpeakerModel(pack_joint_model([speaker_model, talker_model, whitening_model], {}))
    settings = calibration.calibrate(corpora, joint_model, seed)
    _write_network(output_directory, "speaker", speaker_network, uses_encoder=False)
    _write_network(output_directory, "talker", talker_network, uses_encoder=False)
    bundles.write_model(output_directory, "whitening", whitening_model, settings, uses_encoder=False)


@_register_recipe("digits")
def train_digit_recogniser(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """The digit recogniser."""
    from sottovoce_lab.train import digits

    encoder = _prepare_bundle(context, output_directory).read_model("encoder")
    _write_network(output_directory, "digits", digits.train(corpora, encoder, seed))


# The recipes of a bundle, in dependency order, each with the models that it writes.
BUNDLE_RECIPES = {
    "encoder": ["encoder"],
    "spotter": ["spotter"],
    "speech": ["speech"],
    "timing": ["timing"],
    "phonation": ["phonation"],
    "digits": ["digits"],
    "acted-emotion": ["emotion"],
    "revoice": ["revoice", "expression"],
    "speaker": ["speaker", "talker", "whitening"],
    "overlap": ["overlap"],
}


@_register_recipe("all")
def train_all_models(context: CommandContext, corpora: Path, output_directory: Path, seed: int) -> None:
    """Every built-in model, and then the gate's parameters. Run it again to continue after an interruption."""
    from sottovoce.speakers.parameters import PARAMETERS_PATH
    from sottovoce_lab.data.corpus import require_training_corpora
    from sottovoce_lab.train.progress import TrainingProgress

    progress = TrainingProgress(output_directory, require_training_corpora(corpora), seed, get_scale())
    files_by_recipe = {recipe: [f"{name}.tflite" for name in names] for recipe, names in BUNDLE_RECIPES.items()}
    for recipe in progress.iter_pending(files_by_recipe | {"gate": [PARAMETERS_PATH.name]}):
        print_notice(f"Training {recipe}")
        if recipe == "gate":
            # Barely trained networks may find no speech to fit it on.
            bundle_directory = str(output_directory) if get_scale() >= 1 else get_bundle_directory(context)
            _fit_gate(corpora, bundle_directory, output_directory / PARAMETERS_PATH.name, seed)
        else:
            run_recipe: Any = train.commands[recipe].callback
            run_recipe(context, corpora, output_directory, seed)
    context.print_result({"bundle": str(output_directory)}, f"Wrote {output_directory}")


@command("demo")
@click.argument("output_directory", metavar="OUT", type=PATH)
@seed_option
def create_demo(context: CommandContext, output_directory: Path, seed: int) -> None:
    """Synthesise the demo scene and the tests' spoken digits into the directory OUT."""
    from sottovoce_lab.data.demo import write, write_counting

    output_directory.mkdir(parents=True, exist_ok=True)
    write(output_directory / "demo.flac", seed)
    write_counting(output_directory, seed)
    context.print_result({"out": str(output_directory)}, f"Wrote {output_directory}")


@command("calibrate")
@corpora_argument
@click.argument("model")
@seed_option
def calibrate_speaker_model(context: CommandContext, corpora: Path, model: str, seed: int) -> None:
    """Print the setting speaker.calibration for an ONNX speaker MODEL: a file, or a name on Hugging Face."""
    from sottovoce.speakers.models import SpeakerModel
    from sottovoce_lab.speakers import calibration

    speaker_model = SpeakerModel.load_configured(model, Bundle())
    parameters = msgspec.structs.asdict(calibration.calibrate(corpora, speaker_model, seed))
    assignments = ", ".join(f"{name} = {value}" for name, value in parameters.items())
    context.print_result(parameters, f"calibration = {{ {assignments} }}")
