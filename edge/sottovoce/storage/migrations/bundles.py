"""Converts a model bundle of release 0.2.0 or 0.3.0 in memory. Its files are never modified.

Each step inspects the models and not the manifest's `format`, because 0.3.0 set that to 2 whenever it replaced a model
in a bundle of 0.2.0. Each step leaves a current bundle unchanged.
"""

import hashlib
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from sottovoce.errors import ModelError
from sottovoce.inference.bundle import Bundle, Evaluation
from sottovoce.inference.graph import GraphBuilder, read_widths

_SPEAKER_MODELS = "speaker", "talker", "whitening"
# For each disguise model of 0.2.0: its groups of outputs, and the outputs in a group then and now.
_NARROW_OUTPUTS = {"revoice": (2, 65, 66), "expression": (1, 7, 9)}


def migrate_bundle(bundle: Bundle) -> Bundle:
    built_in = Bundle()
    bundle = _import_card_figures(_borrow_missing_models(bundle, built_in))
    for name, layout in _NARROW_OUTPUTS.items():
        if name in bundle.models and bundle.models[name].sha256 != built_in.models[name].sha256:
            bundle = _convert_model(bundle, name, partial(_pad_outputs, *layout))
    return _convert_linear_emotion_model(bundle)


def _borrow_missing_models(bundle: Bundle, built_in: Bundle) -> Bundle:
    """Adds the built-in models that were introduced after 0.2.0, unless they need another encoder.

    The one speaker network of 0.2.0 is replaced too. A voiceprint that it made keeps its own copy.
    """
    original_names = {"digits", "emotion", "encoder", "expression", "revoice", "speaker", "speech", "spotter"}
    names = built_in.models.keys() - bundle.models.keys() - original_names
    if "whitening" in names:
        names |= set(_SPEAKER_MODELS)
    encoders = "", *(entry.sha256 for name, entry in bundle.models.items() if name == "encoder")
    borrowed = {name: built_in.models[name] for name in sorted(names) if built_in.models[name].encoder in encoders}
    return replace(bundle, models=bundle.models | borrowed, borrowed=bundle.borrowed.union(borrowed))


def _convert_model(bundle: Bundle, name: str, convert: Callable[[bytes], bytes | None]) -> Bundle:
    """Replaces the model `name` by the result of `convert`, unless that is None."""
    model, entry = bundle.read_model(name), bundle.models[name]
    try:
        converted = convert(model)
    except (struct.error, AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{bundle.directory}: the {name} model is malformed or has the wrong shape") from error
    if converted is None:
        return bundle
    entry = replace(entry, sha256=hashlib.sha256(converted).hexdigest(), converted_from=entry.sha256, self_test=[])
    return replace(bundle, models=bundle.models | {name: entry}, converted=bundle.converted | {name: converted})


def _pad_outputs(group_count: int, old_width: int, new_width: int, model: bytes) -> bytes | None:
    """Appends zeros to each group of outputs, in place of the breath and level that 0.2.0 did not predict."""
    input_width, output_width = read_widths(model)
    if output_width != group_count * old_width:
        return None
    graph = GraphBuilder(input_width)
    groups = graph.reshape(graph.inline_model(model, graph.input), -1, old_width)
    return graph.serialise(graph.reshape(graph.pad_columns(groups, new_width - old_width), -1, group_count * new_width))


def _convert_linear_emotion_model(bundle: Bundle) -> Bundle:
    """The emotion models of 0.2.0 were linear, with no base model, arousal or valence."""
    settings = bundle.get_settings("emotion") if "emotion" in bundle.models else {"hears": "frames"}
    hears = settings.get("hears", "original")
    if hears == "frames" or settings.get("base_weight") is not None:
        return bundle
    if hears == "original":
        bundle, hears = _convert_model(bundle, "emotion", partial(_wrap_linear_model, settings)), "frames"
    entry = replace(bundle.models["emotion"], settings=settings | {"hears": hears, "has_dimensions": False})
    return replace(bundle, models=bundle.models | {"emotion": entry})


def _wrap_linear_model(settings: dict[str, Any], model: bytes) -> bytes:
    """Gives a linear model of the encoder's statistics the interface of `analysis.emotion.build_network_input`.

    The setting `adaptation` is the share of a resident's own logits at enrolment that is subtracted, relative to
    `calm`, the logits of average neutral speech. The appended zero never marks the input as unfamiliar.
    """
    graph = GraphBuilder(read_widths(model)[0] // 2, rows=6)
    has_baseline = graph.slice_columns(graph.slice_rows(graph.input, 0, 1), 0, 1)
    logits = graph.inline_model(model, graph.reshape(graph.slice_rows(graph.input, 1, 4), 2, -1))
    baseline_logits, utterance_logits = graph.slice_rows(logits, 0, 1), graph.slice_rows(logits, 1, 1)
    bias = graph.add(baseline_logits, -np.array(settings.get("calm") or [0], np.float32))
    bias = graph.multiply(graph.multiply(bias, has_baseline), np.array([settings.get("adaptation", 0)], np.float32))
    return graph.serialise(graph.pad_columns(graph.subtract(utterance_logits, bias), 1))


def _import_card_figures(bundle: Bundle) -> Bundle:
    """Up to 0.3.0, `lab train emotion` wrote its figures only into the model card, under the model's version."""
    entry, path = bundle.models.get("emotion"), bundle.directory / "emotion.md"
    if not entry or entry.evaluation or not path.is_file():
        return bundle
    card = path.read_text(encoding="utf-8-sig", errors="replace")
    if not card.startswith(f"# emotion {entry.version}"):
        return bundle

    def find_item(heading: str, pattern: str) -> str:
        match = re.search(rf"^- \*\*{heading}[^*]*:\*\* ({pattern})", card, re.MULTILINE)
        return match[1] if match else ""

    uar, current_uar = (find_item(heading, r"\d+\.?\d*") for heading in ("UAR, leaving", "UAR of the models"))
    evaluation = Evaluation(
        uar=float(uar) if uar else None,
        current_uar=float(current_uar) if current_uar else None,
        label_percent={label: int(share) for label, share in re.findall(r"(\w+) (\d+) %", find_item("Answers", ".*"))},
    )
    return replace(bundle, models=bundle.models | {"emotion": replace(entry, evaluation=evaluation)})
