"""Accuracy, coverage and error among trusted labels of a verdict. Imports neither torch nor pandas."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import NonNegativeInt

from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig

if TYPE_CHECKING:
    from noifi.guard.verdict import Verdict


class Evaluation(StrictConfig):
    """Counts over labelled benign windows. A rate is None if its denominator is 0."""

    window_count: NonNegativeInt
    correct_count: NonNegativeInt
    trusted_count: NonNegativeInt
    trusted_error_count: NonNegativeInt
    """Windows whose label is trusted and wrong."""
    alarm_count: NonNegativeInt
    """Windows that are `adversarial`."""

    @property
    def accuracy(self) -> float | None:
        """Fraction of all windows whose label is correct, regardless of the status."""
        return _divide(self.correct_count, self.window_count)

    @property
    def coverage(self) -> float | None:
        """Fraction of all windows that are trusted."""
        return _divide(self.trusted_count, self.window_count)

    @property
    def trusted_error(self) -> float | None:
        """Fraction of the trusted windows whose label is wrong."""
        return _divide(self.trusted_error_count, self.trusted_count)

    def __str__(self) -> str:
        rates = {
            "accuracy": (self.correct_count, self.window_count),
            "coverage": (self.trusted_count, self.window_count),
            "error among trusted labels": (self.trusted_error_count, self.trusted_count),
            "alarms": (self.alarm_count, self.window_count),
        }
        return ", ".join(
            f"{name} {count / total:.1%} ({count} of {total})" if total else f"{name} undefined (0 of 0)"
            for name, (count, total) in rates.items()
        )


def evaluate_verdict(verdict: "Verdict", labels: Any) -> Evaluation:
    """Compare `verdict` with `labels`, each window's true class index, or -1 if it belongs to no class."""
    labels = np.asarray(labels)
    if labels.shape != verdict.label.shape or (labels.size and labels.dtype.kind not in "iu"):
        raise NoifiError(
            f"labels: expected {len(verdict.label)} class indices, got {labels.dtype} of shape {labels.shape}"
        )
    is_correct = (verdict.label == labels) & (labels >= 0)
    return Evaluation(
        window_count=len(labels),
        correct_count=int(is_correct.sum()),
        trusted_count=int(verdict.trusted.sum()),
        trusted_error_count=int((verdict.trusted & ~is_correct).sum()),
        alarm_count=int(verdict.adversarial.sum()),
    )


def _divide(count: int, total: int) -> float | None:
    return count / total if total else None
