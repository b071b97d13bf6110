"""Adapts the built-in emotion model to a study's labels, evaluates the result, and writes it to a bundle."""

import hashlib
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from sottovoce.analysis.emotion import BASE_MODEL_NAME, EmotionModel, InputKind, encode_emotion
from sottovoce.audio.samples import FloatArray
from sottovoce.config import Method
from sottovoce.errors import ModelError, NotFoundError
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, MANIFEST_NAME, VERSION_LENGTH, Bundle, Evaluation
from sottovoce.records import Emotion
from sottovoce.storage import arff
from sottovoce.storage.bundles import load_bundle
from sottovoce.storage.label_database import NON_EMOTION_LABELS, LabelStore
from sottovoce_lab.adaptation import replay
from sottovoce_lab.adaptation.correction import DIMENSIONS, NO_LABEL, Decision, Examples, fit_correction, split_folds
from sottovoce_lab.adaptation.replay import EmotionWeights, ReplayResult
from sottovoce_lab.evaluate.metrics import compute_uar_interval
from sottovoce_lab.export import bundles
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_study import workers
from sottovoce_study.annotation.agreement import summarise_agreement
from sottovoce_study.dataset import builder
from sottovoce_study.dataset.builder import LabelledSegment
from sottovoce_study.publishing.quality_gate import MIN_AGREEMENT
from sottovoce_study.reports import rendering

MIN_CLIPS_PER_LABEL = 2
EVALUATION_FOLD_COUNT = 10
_ALPHA_KEYS = {"label": "alpha", "arousal": "alpha_arousal", "valence": "alpha_valence"}
Summary = dict[str, Any]


@dataclass(frozen=True)
class Adapter:
    """Everything but the examples that determines an adapted model."""

    base: EmotionWeights
    labels: list[str]
    hears: InputKind
    method: Method
    agreement: dict[str, float | None]  # Krippendorff's alpha for each target; None if it cannot be measured

    @property
    def has_new_labels(self) -> bool:
        return self.labels != self.base.settings.labels

    def fit(self, examples: Examples) -> tuple[EmotionWeights, dict[str, Decision]]:
        """Returns the adapted model, or the base model if no target is corrected, and the decision on each target."""
        unreliable = [name for name, alpha in self.agreement.items() if alpha is not None and alpha < MIN_AGREEMENT]
        correction, decisions = fit_correction(examples, self.labels, unreliable, has_new_labels=self.has_new_labels)
        if not correction:
            return self.base, decisions
        changes = {"labels": self.labels, "hears": self.hears, "method": self.method}
        settings = replace(self.base.settings, **changes, base_weight=correction.base_weight)
        model = correction.export()
        return EmotionWeights(model, settings, hashlib.sha256(model).hexdigest()[:VERSION_LENGTH], self.base), decisions


def compute_outputs(model: EmotionModel, examples: Examples) -> FloatArray:
    """Returns (examples, outputs): a logit for each label, then arousal and valence."""
    if not model.base:
        return examples.base_outputs
    return np.asarray(examples.base_outputs * model.base_weights + model.network(examples.features))


def _select_base(bundle: Bundle) -> EmotionWeights:
    """Returns the model to correct: the bundle's own if it has arousal and valence, or else the built-in one."""
    weights = EmotionWeights.from_bundle(bundle)
    if (base := weights.base or weights).settings.has_dimensions:
        return base
    if bundle.models["encoder"].sha256 != Bundle().models["encoder"].sha256:
        raise ModelError(f"{bundle.directory}: it has its own encoder, so run `lab train acted-emotion` on it first")
    return EmotionWeights.from_bundle(Bundle())


def _get_label(segment: LabelledSegment) -> str | None:
    return None if segment.label in (arff.MISSING, *NON_EMOTION_LABELS) else segment.label


def _get_ratings(segment: LabelledSegment) -> FloatArray:
    """Maps the annotators' scale of 1 to 5 onto -1 to 1. A missing rating is NaN."""
    return (np.array([segment.verdict.arousal, segment.verdict.valence], np.float32) - 3) / 2


def _load_annotated_segments(study_directory: Path, method: str) -> list[LabelledSegment]:
    """Returns only the segments of the disguise `method`, so that clips with and without words are never mixed."""
    segments = builder.load_labelled_segments(study_directory)
    segments = [segment for segment in segments if _get_label(segment) or np.isfinite(_get_ratings(segment)).any()]
    if not any(map(_get_label, segments)):
        raise NotFoundError(f"{study_directory}: no segment has an emotion label from its annotators")
    if not (segments := [segment for segment in segments if replay.has_method(segment.result, method)]):
        raise NotFoundError(f"no labelled segment was disguised by {method!r}; see --method")
    return segments


def _measure_agreement(study_directory: Path, segments: list[LabelledSegment]) -> dict[str, float | None]:
    clips = {segment.segment for segment in segments}
    with LabelStore(study_directory) as label_store:
        summary = summarise_agreement([answer for answer in label_store.list_answers() if answer.clip in clips], ())
    return {target: summary[key] for target, key in _ALPHA_KEYS.items()}


def _replay_base(
    segments: list[LabelledSegment], base: EmotionWeights, encoder: bytes, hears: str, method: str
) -> list[ReplayResult]:
    results = list[ReplayResult]()
    for batch in workers.split_chunks(segments, 2048):
        chunks = workers.split_chunks(replay.read_segments(batch, hears, method), 128)
        jobs = [(chunk, base, encoder, hears) for chunk in chunks]
        results += [result for chunk in workers.map_jobs(replay.replay_segments, jobs, "Encoding") for result in chunk]
    return results


def _select_labels(counts: Counter[str], built_in_labels: list[str]) -> list[str]:
    """Returns the built-in labels, unless the study uses another one. Then it returns the study's labels."""
    frequent = sorted(label for label, count in counts.items() if count >= MIN_CLIPS_PER_LABEL)
    if len(frequent) < 2:
        available = ", ".join(f"{count} {label}" for label, count in counts.items()) or "none"
        raise NotFoundError(f"training needs two labels with {MIN_CLIPS_PER_LABEL} clips each, and has {available}")
    return built_in_labels if set(frequent) <= set(built_in_labels) else frequent


def _build_examples(
    inputs: list[tuple[LabelledSegment, Emotion, FloatArray]], adapter: Adapter, previous: EmotionWeights
) -> Examples:
    """Where a device ran the `previous` correction, subtracting it recovers the base model's outputs for the voice."""
    previous_model = previous.load()
    labels = adapter.labels
    rows = []
    previous_settings = previous.settings.labels, previous.settings.hears, previous.settings.method
    can_subtract = previous.base == adapter.base and previous_settings == (labels, adapter.hears, adapter.method)
    for segment, emotion, features in inputs:
        outputs = encode_emotion(emotion, labels)
        is_from_clip = not adapter.base.is_source_of(segment.result)
        sadness = emotion.scores.get("sadness", 0)
        if can_subtract and previous.is_source_of(segment.result) and segment.result.arousal is not None:
            corrected = encode_emotion(replay.get_stored_emotion(segment.result), labels)
            outputs = (corrected - previous_model.network(features[None])[0]) / previous_model.base_weights
            is_from_clip = False
            sadness = previous_model.decode_outputs(outputs).scores.get("sadness", sadness)
        label_index = labels.index(segment.label) if segment.label in labels else NO_LABEL
        rows.append((features, outputs, sadness, is_from_clip, label_index, _get_ratings(segment), segment.row["home"]))
    return Examples(*map(np.array, zip(*rows, strict=True)))


def _compute_label_percent(model: EmotionModel, examples: Examples) -> dict[str, int]:
    counts = Counter(model.decode_outputs(outputs).label for outputs in compute_outputs(model, examples))
    return {label: round(100 * count / counts.total()) for label, count in counts.most_common()}


def _predict_held_out(adapter: Adapter, examples: Examples, is_held_out: Array) -> FloatArray:
    """Returns the outputs of a quantised model that was fitted to the other examples."""
    return compute_outputs(adapter.fit(examples[~is_held_out])[0].load(), examples[is_held_out])


def _score_outputs(examples: Examples, outputs: FloatArray) -> dict[str, float]:
    """Returns the UAR, and the mean absolute error in each dimension that was rated."""
    has_label = examples.labels != NO_LABEL
    errors = np.abs(outputs[:, -2:].clip(-1, 1) - examples.ratings).T
    predictions = outputs[has_label, :-2].argmax(axis=1)
    return compute_uar_interval(examples.labels[has_label], predictions, examples.homes[has_label]) | {
        f"{name}_error": round(float(np.nanmean(column)), 3)
        for name, column in zip(DIMENSIONS, errors, strict=True)
        if np.isfinite(column).any()
    }


def _evaluate(adapter: Adapter, examples: Examples, segments: list[LabelledSegment]) -> Summary:
    """Scores the results that the devices stored as "current", and the adaptation on held-out homes as "new"."""
    scores: Summary = {"current": None, "new": None}
    if all(segment.label in segment.result.scores for segment in segments if segment.label in adapter.labels):
        stored = [encode_emotion(replay.get_stored_emotion(segment.result), adapter.labels) for segment in segments]
        scores["current"] = _score_outputs(examples, np.array(stored))
    if len(set(examples.homes[examples.labels != NO_LABEL])) > 1:
        outputs = np.empty_like(examples.base_outputs)
        folds = split_folds(examples, EVALUATION_FOLD_COUNT)
        fold_outputs = workers.map_jobs(_predict_held_out, [(adapter, examples, fold) for fold in folds], "Folds")
        for fold, values in zip(folds, fold_outputs, strict=True):
            outputs[fold] = values
        scores["new"] = _score_outputs(examples, outputs)
    return scores


def format_summary(summary: Summary) -> str:
    """Explains the result of `train` in a few sentences."""
    lines = []
    for target, decision in summary["decisions"].items():
        alpha = summary["agreement"][target]
        agreement = "agreement not measured" if alpha is None else f"alpha {alpha:.2f}; the floor is {MIN_AGREEMENT}"
        lines.append(f"{target}: {decision} ({agreement}).")
    if not summary["adapted"]:
        lines.append("Nothing was corrected, so the bundle has the built-in model as it is.")
    elif not summary["new"]:
        lines.append("The new model is not measured: with one home, there is none to leave out.")
    elif not summary["current"]:
        lines.append("The boxes' model lacks some of these labels, so the two cannot be compared.")
    else:
        gain = summary["new"]["uar"] - summary["current"]["uar"]
        comparison = "better" if gain >= 0 else "WORSE"
        lines.append(f"The new model is {abs(gain):.1f} points {comparison} than what the boxes ran.")
    return " ".join(lines)


def _write_bundle(output_directory: Path, weights: EmotionWeights, adapter: Adapter, summary: Summary) -> None:
    if not weights.base:
        bundles.write_model(output_directory, "emotion", weights.model, weights.settings)
        shutil.copyfile(BUILT_IN_DIRECTORY / "emotion.md", output_directory / "emotion.md")
        return
    agreement = {name: alpha for name, alpha in adapter.agreement.items() if summary["decisions"][name] == "corrected"}
    if adapter.has_new_labels:  # they overrule no built-in prediction, so only a measured disagreement counts
        agreement.pop("label", None)
        if (alpha := adapter.agreement["label"]) is not None:
            agreement["label"] = alpha
    evaluation = Evaluation(
        uar=summary["new"] and summary["new"]["uar"],
        current_uar=summary["current"] and summary["current"]["uar"],
        label_percent=summary["answers"],
        agreement=agreement,
    )
    bundles.write_model(output_directory, BASE_MODEL_NAME, weights.base.model, weights.base.settings)
    uses_encoder = weights.settings.hears == "disguised"
    bundles.write_model(
        output_directory, "emotion", weights.model, weights.settings, uses_encoder=uses_encoder, evaluation=evaluation
    )
    shutil.copyfile(BUILT_IN_DIRECTORY / "emotion.md", output_directory / f"{BASE_MODEL_NAME}.md")
    card = rendering.render_template("sottovoce_lab", "card.md", method=adapter.method, **summary)
    (output_directory / "emotion.md").write_text(card, encoding="utf-8")


def train(
    study_directory: Path, hears: InputKind, method: Method, output_directory: Path, source_directory: str
) -> Summary:
    """Adapts the bundle in `output_directory`, which starts as a copy of `source_directory` if there is none."""
    segments = _load_annotated_segments(study_directory, method)
    bundle = load_bundle(output_directory if (output_directory / MANIFEST_NAME).exists() else source_directory)
    base = _select_base(bundle)
    replayed = _replay_base(segments, base, bundle.read_model("encoder"), hears, method)
    if all(result.features is None for result in replayed):
        raise NotFoundError(
            f"no labelled segment has {'a clip' if hears == 'disguised' else f'{hears} features'} stored"
        )
    inputs = [
        (segment, result.emotion, result.features)
        for segment, result in zip(segments, replayed, strict=True)
        if result.features is not None and result.emotion and result.emotion.arousal is not None
    ]
    usable_segments = [segment for segment, _, _ in inputs]
    label_counts = Counter(filter(None, map(_get_label, usable_segments)))
    labels = _select_labels(label_counts, base.settings.labels)
    adapter = Adapter(base, labels, hears, method, _measure_agreement(study_directory, usable_segments))
    examples = _build_examples(inputs, adapter, EmotionWeights.from_bundle(bundle))
    weights, decisions = adapter.fit(examples)
    summary = {
        "version": weights.version,
        "adapted": weights is not base,
        "decisions": {target: decision.value for target, decision in decisions.items()},
        "agreement": adapter.agreement,
        "hears": weights.settings.hears,
        "homes": len(set(examples.homes)),
        "clips": {label: label_counts[label] for label in labels if label_counts[label]},
        "too_rare": sorted(set(label_counts) - set(labels)),
        "unusable": len(segments) - len(inputs),
        "without_voice": int(examples.is_base_from_clip.sum()),
        "answers": _compute_label_percent(weights.load(), examples),
        **_evaluate(adapter, examples, usable_segments),
    }
    bundles.open_or_copy_bundle(output_directory, source_directory)
    _write_bundle(output_directory, weights, adapter, summary)
    return summary
