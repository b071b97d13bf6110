"""The checks that a study's own emotion model must pass before `lab publish` releases it."""

from sottovoce.inference.bundle import Bundle
from sottovoce.storage.bundles import load_bundle

# Percentages of the model's predictions. Ordinary conversation can be 90 % neutral.
MAX_UNCERTAIN_PERCENT, MAX_LABEL_PERCENT = 80, 98
MIN_AGREEMENT = 0.3  # Krippendorff's alpha; 0 is chance


def get_objections(bundle: Bundle) -> list[str]:
    """Returns one phrase for each failed check. A model without evaluation figures, as the built-in one, has none."""
    entry = load_bundle(bundle.directory).models.get("emotion")
    if not (entry and entry.evaluation):
        return []
    objections, labels = [], entry.settings.get("labels", [])
    uar, current_uar = entry.evaluation.uar, entry.evaluation.current_uar
    if uar is not None and current_uar is not None and uar < current_uar:
        objections.append(f"its UAR is {uar:g} %, and that of the models in use {current_uar:g} %")
    if uar is not None and labels and uar <= round(100 / len(labels), 1):
        objections.append(f"its UAR of {uar:g} % is no better than guessing")
    for label, percent in entry.evaluation.label_percent.items():
        if percent > (MAX_UNCERTAIN_PERCENT if label == "uncertain" else MAX_LABEL_PERCENT):
            objections.append(f"it answers {label} to {percent} % of the clips")
    for target, alpha in entry.evaluation.agreement.items():
        if alpha is None:
            objections.append(f"agreement on its {target} was not measured, since no two annotators judged one clip")
        elif alpha < MIN_AGREEMENT:
            objections.append(f"agreement on its {target} is {alpha:g}, and the floor is {MIN_AGREEMENT}")
    return objections
