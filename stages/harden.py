"""The stage that fine-tunes the target adversarially."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from noifi.core.files import write_bytes
from noifi.experiment.config import HardeningConfig, TrainingConfig
from stages.common.options import CLASSIFIER, MODELS, PARAMS, WINDOWS, Output, ParamsFile, Windows
from stages.common.parallel import get_training_thread_count, run_member
from stages.common.params import read_params

_TARGET = MODELS / "target.safetensors"


def harden(
    params_file: ParamsFile = PARAMS,
    windows: Windows = WINDOWS,
    target: Annotated[Path, Option(help="Input: the target from `train`.", exists=True)] = _TARGET,
    output: Output = CLASSIFIER,
) -> None:
    """Fine-tune the target against PGD if `harden` asks for it; otherwise copy it."""
    params = read_params(params_file)
    if params.harden == "none":
        write_bytes(output, target.read_bytes())
        return
    # Imported here so that the copy above does not wait for it. `run_member` configures it once it is loaded.
    import torch  # noqa: F401

    training = params.get_training_config("target")
    member = partial(write_hardened_network, output, windows, target, training, params.hardening)
    run_member("harden", member, get_training_thread_count())


def write_hardened_network(
    output: Path, windows: Path, target: Path, training: TrainingConfig, hardening: HardeningConfig
) -> None:
    from noifi.data.dataset import Dataset
    from noifi.experiment.hardening import harden_network
    from noifi.models.contract import load_network, save_network
    from stages.train import print_accuracy

    dataset = Dataset.open(windows)
    network = load_network(target, trainable=True)
    harden_network(network, dataset, training, hardening)
    save_network(output, training.name, network)
    print_accuracy("hardened", network, dataset)
