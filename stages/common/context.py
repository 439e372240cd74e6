"""Load the classifier with its windows, and saved attacks."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from noifi.attacks.suite import AttackedSet
from noifi.core.settings import StrictConfig
from noifi.data.dataset import Dataset
from noifi.experiment.context import ExperimentContext
from noifi.models.contract import load_network
from stages.common.params import Params
from stages.common.tables import read_table


class ContextSpec(StrictConfig):
    """What a worker process needs to load an `ExperimentContext`."""

    windows: Path
    classifier: Path
    report_on: str
    seed: int

    @classmethod
    def from_params(cls, params: Params, windows: Path, classifier: Path) -> "ContextSpec":
        return cls(windows=windows, classifier=classifier, report_on=params.report_on, seed=params.seed)


# Cached, since a worker runs many short members on one classifier.
@lru_cache(maxsize=2)
def load_context(spec: ContextSpec) -> ExperimentContext:
    dataset = Dataset.open(spec.windows)
    return ExperimentContext.from_dataset(dataset, load_network(spec.classifier), spec.report_on, spec.seed)


def load_attack(directory: Path) -> Iterator[AttackedSet]:
    for index, outcomes in read_table(directory / "outcomes.csv").groupby("set"):
        yield AttackedSet(outcomes.reset_index(drop=True), np.load(directory / f"{index}.npy", mmap_mode="r"))
