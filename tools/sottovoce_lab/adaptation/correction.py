"""Fits a linear correction of the built-in emotion model to a study's labels and ratings.

A target is corrected only if, on held-out homes, the correction beats both the built-in model and a constant, and keeps
the response to sadness. The disguise weakens sadness, so annotators who hear the clips miss some that the model finds
in the real voice, and an unconstrained fit would learn to suppress it.
"""

from collections.abc import Collection
from dataclasses import dataclass, fields
from enum import StrEnum

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import t as t_distribution
from sklearn.utils.extmath import randomized_svd

from sottovoce.analysis.emotion import softmax
from sottovoce.audio.samples import FloatArray
from sottovoce_lab.evaluate.metrics import compute_uar
from sottovoce_lab.export import tflite_builder
from sottovoce_lab.export.tflite_builder import Array

DIMENSIONS = "arousal", "valence"
TARGETS = "label", *DIMENSIONS
COMPONENT_COUNT = 128
FEATURE_PENALTIES = 3000.0, 300.0, 30.0, 1.0  # from little more than a bias to an almost free fit
BIAS_PENALTY, BASE_WEIGHT_PENALTY, DISGUISE_PENALTY = 0.3, 10.0, 0.01
FOLD_COUNT = 4
MIN_CLIPS, SIGNIFICANCE = 4, 0.01
MIN_SADNESS_RESPONSE = 0.9  # on held-out homes, relative to the built-in model's
NO_LABEL = -1
_FIRST_FEATURE_COLUMN = 2  # of the design matrix, after the bias and `is_base_from_clip`


class Decision(StrEnum):
    """Whether a target was corrected, or else why not."""

    CORRECTED = "corrected"
    TOO_FEW_CLIPS = "too few clips"
    LOW_AGREEMENT = "the annotators agree too little"
    NOT_BETTER_THAN_CONSTANT = "no better than a constant"
    NOT_BETTER_THAN_BASE = "no better than the built-in model"
    WEAKENS_SADNESS = "it would weaken the response to sadness"


@dataclass(frozen=True)
class Examples:
    """One row for each clip."""

    features: FloatArray  # of the disguised clip
    base_outputs: FloatArray  # the built-in model's logit for each label, then its arousal and valence
    base_sadness: FloatArray  # its probability of sadness, whatever the labels are
    is_base_from_clip: Array  # whether it was run on the clip, because the device ran another model on the voice
    labels: Array  # indices, or NO_LABEL
    ratings: FloatArray  # arousal and valence from -1 to 1, or NaN
    homes: Array

    def __getitem__(self, mask: Array) -> Examples:
        return Examples(*(getattr(self, field.name)[mask] for field in fields(self)))


@dataclass(frozen=True)
class Correction:
    mean: FloatArray
    deviation: FloatArray
    weights: FloatArray  # (outputs, features)
    bias: FloatArray
    base_weight: float

    def export(self) -> bytes:
        return tflite_builder.build_linear_model(self.mean, self.deviation, self.weights, self.bias)


def split_folds(examples: Examples, fold_count: int) -> list[Array]:
    """Returns a mask for each fold of whole homes. With only one home, the folds are stratified by label."""
    group_indices = np.unique(examples.homes, return_inverse=True)[1]
    if not group_indices.any():
        group_indices = np.argsort(np.argsort(examples.labels, kind="stable"))
    return [group_indices % fold_count == fold for fold in np.unique(group_indices % fold_count)]


def _is_significantly_positive(gains: FloatArray) -> bool:
    """Applies a one-sided t-test to the mean of `gains`."""
    if len(gains) < MIN_CLIPS:
        return False
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > t_distribution.isf(SIGNIFICANCE, len(gains) - 1) * standard_error)


def _build_penalties(design: FloatArray, feature_penalty: float) -> FloatArray:
    feature_count = design.shape[1] - _FIRST_FEATURE_COLUMN
    return np.array([BIAS_PENALTY, DISGUISE_PENALTY] + [feature_penalty] * feature_count)[:, None]


def _compute_sadness_response(outputs: FloatArray, examples: Examples) -> FloatArray:
    """Returns the covariance of `outputs`, or of each column, with the built-in model's probability of sadness."""
    sadness = examples.base_sadness.astype(float)
    return np.asarray((sadness - sadness.mean()) @ outputs / len(sadness))


def _compute_margins(logits: FloatArray, label_index: int) -> FloatArray:
    """Returns a label's logit less the best other. Its mean over its deviation says how often that label wins."""
    return np.asarray(logits[:, label_index] - np.delete(logits, label_index, axis=1).max(axis=1))


@dataclass(frozen=True)
class _LabelFitter:
    """Multinomial logistic regression whose logits are added to the scaled logits of the built-in model."""

    label_names: list[str]

    def fit(self, design: FloatArray, examples: Examples, feature_penalty: float) -> tuple[FloatArray, float]:
        """Returns the weights, (design columns, labels), and the factor for the built-in model's logits."""
        base = examples.base_outputs[:, :-2] - examples.base_outputs[:, :-2].mean(axis=1, keepdims=True)
        targets = np.eye(base.shape[1])[examples.labels]
        penalties = _build_penalties(design, feature_penalty)
        preconditioner = 1 / np.sqrt(penalties + len(base) / 10)

        def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
            weights = preconditioner * parameters[1:].reshape(len(penalties), -1)
            base_change = parameters[0]
            log_probabilities = log_softmax((1 + base_change) * base + design @ weights, axis=1)
            errors = np.exp(log_probabilities) - targets
            regulariser = (np.sum(penalties * weights**2) + BASE_WEIGHT_PENALTY * base_change**2) / 2
            base_gradient = np.sum(errors * base) + BASE_WEIGHT_PENALTY * base_change
            gradient = np.append(base_gradient, preconditioner * (design.T @ errors + penalties * weights))
            return regulariser - np.sum(log_probabilities * targets), gradient

        initial = np.zeros(1 + design.shape[1] * base.shape[1])
        # The base's logits may only be scaled up, so that a sadder voice than any in the study still shows.
        bounds = [(0, 1), *[(None, None)] * (len(initial) - 1)]
        solution = minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}
        ).x
        weights = preconditioner * solution[1:].reshape(len(penalties), -1)
        base_weight = 1 + float(solution[0])
        for restore in (self._restore_neutral, self._restore_sadness):
            weights[0] += restore(base, base_weight * base + design @ weights, examples)
        return weights, base_weight

    def _restore_neutral(self, base: FloatArray, logits: FloatArray, examples: Examples) -> FloatArray:
        """Returns the bias that keeps plain speech neutral, although annotators get mostly emotional clips."""
        bias = np.zeros(len(self.label_names))
        if "neutral" in self.label_names:
            index = self.label_names.index("neutral")
            if (is_neutral := examples.labels == index).any():
                before = _compute_margins(base[is_neutral], index)
                after = _compute_margins(logits[is_neutral], index)
                bias[index] = max(0, before.mean() / (before.std() + 0.1) * (after.std() + 0.1) - after.mean())
        return bias

    def _restore_sadness(self, base: FloatArray, logits: FloatArray, examples: Examples) -> FloatArray:
        """Returns the smallest bias that gives sadness its full response, or zeros if none does."""
        direction = np.array([name == "sadness" for name in self.label_names], float)
        biases = (size * direction for size in np.arange(0, 10, 0.1))
        return next((bias for bias in biases if self.keeps_sadness(base, logits + bias, examples, 1)), 0 * direction)

    def keeps_sadness(self, base: FloatArray, logits: FloatArray, examples: Examples, min_ratio: float) -> bool:
        if "sadness" not in self.label_names:
            return True
        index = self.label_names.index("sadness")
        before, after = (_compute_sadness_response(softmax(values)[:, index], examples) for values in (base, logits))
        return bool(after >= min_ratio * before - 1e-12)


def _fit_labels(
    design: FloatArray, examples: Examples, label_names: list[str], *, is_required: bool
) -> tuple[Decision, tuple[FloatArray, float] | None]:
    """With `is_required`, as for labels that the built-in model lacks, the best fit is returned in any case."""
    design, examples = design[examples.labels != NO_LABEL], examples[examples.labels != NO_LABEL]
    base = examples.base_outputs[:, :-2]
    labels = examples.labels
    fitter = _LabelFitter(label_names)
    if len(labels) < (2 if is_required else MIN_CLIPS):
        return Decision.TOO_FEW_CLIPS, None
    constant = np.empty_like(base)
    held_out = {penalty: np.empty_like(base) for penalty in FEATURE_PENALTIES}
    for fold in split_folds(examples, FOLD_COUNT):
        constant[fold] = np.log(np.bincount(labels[~fold], minlength=len(label_names)) + 0.1)
        for penalty, logits in held_out.items():
            weights, base_weight = fitter.fit(design[~fold], examples[~fold], penalty)
            logits[fold] = base_weight * base[fold] + design[fold] @ weights

    def compute_log_likelihoods(logits: FloatArray) -> FloatArray:
        return np.asarray(np.log(softmax(logits)[np.arange(len(labels)), labels] + 1e-3))

    def decide(logits: FloatArray) -> Decision:
        log_likelihoods = compute_log_likelihoods(logits)
        if not _is_significantly_positive(log_likelihoods - compute_log_likelihoods(constant)):
            return Decision.NOT_BETTER_THAN_CONSTANT
        loses_recall = compute_uar(labels, logits.argmax(axis=1)) < compute_uar(labels, base.argmax(axis=1))
        if loses_recall or not _is_significantly_positive(log_likelihoods - compute_log_likelihoods(base)):
            return Decision.NOT_BETTER_THAN_BASE
        if not fitter.keeps_sadness(base, logits, examples, MIN_SADNESS_RESPONSE):
            return Decision.WEAKENS_SADNESS
        return Decision.CORRECTED

    decisions = {penalty: decide(logits) for penalty, logits in held_out.items()}
    best_penalty = max(
        held_out,
        key=lambda penalty: (
            decisions[penalty] == Decision.CORRECTED,
            compute_log_likelihoods(held_out[penalty]).sum(),
        ),
    )
    if decisions[best_penalty] != Decision.CORRECTED and not is_required:
        return decisions[best_penalty], None
    return decisions[best_penalty], fitter.fit(design, examples, best_penalty)


def _fit_ratings(design: FloatArray, examples: Examples, dimension: int) -> tuple[Decision, FloatArray | None]:
    """Fits ridge regression to the built-in model's errors in the column `dimension` of the ratings."""
    is_rated = np.isfinite(examples.ratings[:, dimension])
    design, examples = design[is_rated], examples[is_rated]
    if len(design) < MIN_CLIPS:
        return Decision.TOO_FEW_CLIPS, None
    ratings = examples.ratings[:, dimension]
    base = examples.base_outputs[:, dimension - len(DIMENSIONS)]

    def solve(mask: Array, penalty: float) -> FloatArray:
        """Sadness lowers both dimensions, so the correction is constrained not to rise with it."""
        gram = design[mask].T @ design[mask] + np.diagflat(_build_penalties(design, penalty))
        constraint = _compute_sadness_response(design[mask], examples[mask])
        constraint[:_FIRST_FEATURE_COLUMN] = 0
        right_sides = np.column_stack([design[mask].T @ (ratings - base)[mask], constraint])
        weights, direction = np.linalg.solve(gram, right_sides).T
        if (rise := constraint @ weights) > 0:
            weights = weights - direction * rise / (constraint @ direction)
        return np.asarray(weights)

    constant = np.empty_like(base)
    held_out = {penalty: base.copy() for penalty in FEATURE_PENALTIES}
    for fold in split_folds(examples, FOLD_COUNT):
        constant[fold] = ratings[~fold].mean()
        for penalty, predictions in held_out.items():
            predictions[fold] += design[fold] @ solve(~fold, penalty)

    def decide(predictions: FloatArray) -> Decision:
        squared_errors = np.square(predictions - ratings)
        if not _is_significantly_positive(np.square(constant - ratings) - squared_errors):
            return Decision.NOT_BETTER_THAN_CONSTANT
        if not _is_significantly_positive(np.square(base - ratings) - squared_errors):
            return Decision.NOT_BETTER_THAN_BASE
        before, after = (_compute_sadness_response(values, examples) for values in (base, predictions))
        return Decision.WEAKENS_SADNESS if before < 0 and after > MIN_SADNESS_RESPONSE * before else Decision.CORRECTED

    decisions = {penalty: decide(predictions) for penalty, predictions in held_out.items()}
    best_penalty = max(
        held_out,
        key=lambda penalty: (decisions[penalty] == Decision.CORRECTED, -np.square(held_out[penalty] - ratings).sum()),
    )
    is_accepted = decisions[best_penalty] == Decision.CORRECTED
    return decisions[best_penalty], solve(np.ones(len(design), bool), best_penalty) if is_accepted else None


def fit_correction(
    examples: Examples, label_names: list[str], unreliable_targets: Collection[str], *, has_new_labels: bool
) -> tuple[Correction | None, dict[str, Decision]]:
    """Returns the correction, or None if it would change nothing, and the decision on each of TARGETS.

    `unreliable_targets` are those on which the annotators agree too little. The disguise biases the built-in model when
    that is run on clips. This bias gets a term in the fit which is then discarded, since a device runs it on the voice.
    """
    mean = examples.features.mean(axis=0)
    deviation = examples.features.std(axis=0) + 1e-6
    z_scores = ((examples.features - mean) / deviation).clip(-tflite_builder.MAX_Z_SCORE, tflite_builder.MAX_Z_SCORE)
    components = randomized_svd(z_scores, min(COMPONENT_COUNT, *z_scores.shape), random_state=0)[2]
    components *= np.sqrt(COMPONENT_COUNT / z_scores.shape[1])  # so that a penalty suits every feature set
    design = np.column_stack([np.ones(len(z_scores)), examples.is_base_from_clip, z_scores @ components.T])

    decisions = dict.fromkeys(TARGETS, Decision.LOW_AGREEMENT)
    weights = np.zeros((design.shape[1], examples.base_outputs.shape[1]))
    base_weight = 1.0
    if "label" not in unreliable_targets or has_new_labels:
        decision, label_fit = _fit_labels(design, examples, label_names, is_required=has_new_labels)
        decisions["label"] = Decision.LOW_AGREEMENT if "label" in unreliable_targets else decision
        if label_fit:
            weights[:, :-2], base_weight = label_fit
    for index, name in enumerate(DIMENSIONS):
        if name not in unreliable_targets:
            decisions[name], rating_weights = _fit_ratings(design, examples, index)
            if rating_weights is not None:
                weights[:, len(label_names) + index] = rating_weights
    if not has_new_labels and Decision.CORRECTED not in decisions.values():
        return None, decisions
    feature_weights = weights[_FIRST_FEATURE_COLUMN:].T @ components
    return Correction(mean, deviation, feature_weights, weights[0], round(base_weight, 4)), decisions
