"""Percentages that are pooled over scenes by their counts."""

from collections import Counter
from dataclasses import dataclass, field

from sottovoce_lab.data.annotations import Mask


@dataclass
class Shares:
    numerators: Counter[str] = field(default_factory=Counter)
    denominators: Counter[str] = field(default_factory=Counter)

    def add_counts(self, name: str, numerator: float, denominator: float) -> None:
        self.numerators.update({name: numerator})
        self.denominators.update({name: denominator})

    def add_masks(self, name: str, is_counted: Mask, is_eligible: Mask) -> None:
        self.add_counts(name, int((is_counted & is_eligible).sum()), int(is_eligible.sum()))

    def add_shares(self, other: Shares) -> None:
        self.numerators.update(other.numerators)
        self.denominators.update(other.denominators)

    def compute_percentages(self) -> dict[str, float]:
        totals = self.denominators.items()
        return {name: round(100 * self.numerators[name] / total, 1) for name, total in totals if total}
