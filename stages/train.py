"""The stage that trains a classifier."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from noifi.data.dataset import Dataset
from noifi.experiment.config import TrainingConfig
from noifi.experiment.training import train_network
from noifi.models.contract import Network, save_network
from stages.common.options import MODELS, PARAMS, WINDOWS, ParamsFile, Windows
from stages.common.parallel import get_training_thread_count, run_member
from stages.common.params import read_params


def train(
    role: Annotated[
        Literal["target", "surrogate"], Argument(help="The key of params.yaml that names the model.")
    ],
    params_file: ParamsFile = PARAMS,
    windows: Windows = WINDOWS,
    output: Annotated[Path, Option(help="Output: the directory of ROLE.safetensors.")] = MODELS,
) -> None:
    """Train the target classifier, or the surrogate on which black-box attacks are computed."""
    params = read_params(params_file)
    config = params.get_training_config(role)
    initial_weights = params.initial_weights if role == "target" else None
    member = partial(write_network, output / f"{role}.safetensors", windows, config, initial_weights)
    run_member(f"train {role} {config.name}", member, get_training_thread_count())


def write_network(output: Path, windows: Path, config: TrainingConfig, initial_weights: Path | None) -> None:
    dataset = Dataset.open(windows)
    network = train_network(dataset, config, initial_weights)
    save_network(output, config.name, network)
    print_accuracy(f"{config.role} ({config.name})", network, dataset)


def print_accuracy(title: str, network: Network, dataset: Dataset) -> None:
    validation = dataset.split("validation")
    accuracy = (network.predict(validation.windows) == validation.labels).mean()
    print(f"{title}: validation accuracy {accuracy:.1%}")
