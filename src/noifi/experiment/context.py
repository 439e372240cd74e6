"""A trained classifier with its data splits, which every step after training takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noifi.attacks.contract import Job
from noifi.compute.batches import map_windows
from noifi.core.errors import NoifiError
from noifi.core.seeds import make_rng
from noifi.data.dataset import Dataset, Split
from noifi.detectors.calibration import compute_min_window_count
from noifi.models.contract import Classifier


@dataclass(frozen=True)
class ExperimentContext:
    classifier: Classifier
    training: Split
    validation: np.ndarray | None
    """The windows on which supervised baselines are fitted."""
    calibration: Split
    reported: Split
    """The split that is attacked and scored."""
    classes: list[str]
    antennas: int
    seed: int

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, classifier: Classifier, report_on: str, seed: int
    ) -> "ExperimentContext":
        calibration = dataset.split("calibration")
        # No detector may be fitted on the split that it is reported on.
        validation = dataset.split("validation") if report_on == "test" else calibration
        return cls(
            classifier=classifier,
            training=dataset.split("train"),
            validation=validation.windows,
            calibration=calibration,
            reported=dataset.split(report_on),
            classes=dataset.classes,
            antennas=dataset.antennas,
            seed=seed,
        )

    @cached_property
    def logits(self) -> np.ndarray:
        """The classifier's output on the reported split, as (window, class)."""
        return map_windows(self.classifier, self.reported.windows).cpu().numpy()

    def compute_accuracy(self, split: Split) -> float:
        """Return the classifier's accuracy on `split`."""
        predictions = map_windows(self.classifier, split.windows).argmax(1).cpu().numpy()
        return float((predictions == split.labels).mean())

    def select_correct_indices(self, count: int | None = None) -> np.ndarray:
        """Return up to `count` correctly classified windows. A smaller `count` gives a prefix."""
        order = make_rng(self.seed, "victims").permutation(len(self.reported))
        is_correct = self.logits.argmax(1) == self.reported.labels
        if not is_correct.any():
            raise NoifiError("the classifier misclassifies every window, so there is nothing to attack")
        return order[is_correct[order]][:count]

    def select_calibration_indices(self, count: int, false_alarm_rate: float) -> np.ndarray:
        """Return `count` calibration windows that do not overlap, or more if the rate needs them."""
        count = max(count, compute_min_window_count(false_alarm_rate))
        independent = np.flatnonzero(self.calibration.independent)
        return np.sort(make_rng(self.seed, "calibration rows").permutation(independent)[:count])

    def select_benign_indices(self, count: int) -> np.ndarray:
        return np.sort(make_rng(self.seed, "benign rows").permutation(len(self.reported))[:count])

    def make_job(self, eps: float, *rng_labels: object) -> Job:
        """Return an attack's input for the whole reported split. `rng_labels` select its random stream."""
        return Job(
            self.classifier,
            self.reported.windows,
            self.reported.labels,
            eps,
            make_rng(self.seed, *rng_labels),
            self.training.windows,
            self.classes,
            self.antennas,
        )
