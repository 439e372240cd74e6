"""The stage that runs the non-adaptive attacks."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from typer import Option

from noifi.attacks.suite import plan_attacks
from noifi.core.files import write_directory_atomically, write_json
from noifi.data.dataset import Dataset
from noifi.experiment.attacking import attack_classifier, summarize_classifier
from noifi.experiment.config import AttackConfig, Options
from noifi.models.contract import load_network
from stages.common.context import ContextSpec, load_context
from stages.common.options import (
    ATTACKS,
    CLASSIFIER,
    CLASSIFIER_SUMMARY,
    MODELS,
    PARAMS,
    WINDOWS,
    Classifier,
    Jobs,
    Output,
    ParamsFile,
    Windows,
)
from stages.common.parallel import run_members
from stages.common.params import read_params

_SURROGATE = MODELS / "surrogate.safetensors"


def attack(
    params_file: ParamsFile = PARAMS,
    windows: Windows = WINDOWS,
    classifier: Classifier = CLASSIFIER,
    surrogate: Annotated[Path, Option(help="Input: the surrogate from `train`.", exists=True)] = _SURROGATE,
    output: Output = ATTACKS,
    jobs: Jobs = None,
) -> None:
    """Run the attacks that know no defence, and write one directory of perturbations per attack."""
    params = read_params(params_file)
    context = ContextSpec.from_params(params, windows, classifier)
    with write_directory_atomically(output) as directory:
        members = {}
        # `uap` is by far the slowest, so it starts first.
        for name, group in sorted(params.attack_groups.items(), key=lambda item: item[0] != "uap"):
            options = params.attacks[group][name]
            config = params.get_attack_config(group)
            members[f"attack {name}"] = partial(
                write_attack, directory / name, context, surrogate, name, options, config
            )
        members["summarize classifier"] = partial(
            write_classifier_summary, directory / CLASSIFIER_SUMMARY, context, params.get_attack_config()
        )
        run_members(members, jobs)


def write_attack(
    output: Path,
    context: ContextSpec,
    surrogate: Path | None,
    name: str,
    options: Options,
    config: AttackConfig,
) -> None:
    """Write `outcomes.csv`, and the perturbations of each value of its column `set` as `<set>.npy`."""
    output.mkdir()
    (plan,) = plan_attacks({name: options})
    surrogate_network = (
        load_network(surrogate) if surrogate and any(map(plan.uses_surrogate, plan.accesses)) else None
    )
    tables = []
    for index, attacked in enumerate(
        attack_classifier(load_context(context), plan, surrogate_network, config)
    ):
        np.save(output / f"{index}.npy", attacked.perturbations)
        tables.append(attacked.outcomes.assign(set=index))
    outcomes = pd.concat(tables) if tables else pd.DataFrame(columns=["set"])
    outcomes.to_csv(output / "outcomes.csv", index=False)


def write_classifier_summary(output: Path, context: ContextSpec, config: AttackConfig) -> None:
    dataset = Dataset.open(context.windows)
    unenrolled = dataset.load_unenrolled()
    summary = summarize_classifier(load_context(context), config, unenrolled.windows if unenrolled else None)
    about = {
        "dataset": dataset.name,
        "simulated": dataset.simulated,
        "split_by": dataset.split_by,
        "validation_accuracy": load_context(context).compute_accuracy(dataset.split("validation")),
    }
    write_json(
        output / "summary.json", {"about": about, "classes": dataset.classes, "controls": summary.controls}
    )
    summary.windows.to_csv(output / "windows.csv", index=False)
    summary.identity.to_csv(output / "identity.csv", index=False)
