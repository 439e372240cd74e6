"""The stage that trains the samplers, which estimate the noise in a window."""

from functools import partial
from pathlib import Path

from noifi.core.files import write_directory_atomically
from noifi.core.methods import find_method
from noifi.core.settings import validate_options
from noifi.data.dataset import Dataset
from noifi.experiment.config import Options
from noifi.samplers.contract import fit_sampler, save_sampler
from stages.common.options import PARAMS, SAMPLERS, WINDOWS, Jobs, Output, ParamsFile, Windows
from stages.common.parallel import run_members
from stages.common.params import read_params


def train_samplers(
    params_file: ParamsFile = PARAMS, windows: Windows = WINDOWS, output: Output = SAMPLERS, jobs: Jobs = None
) -> None:
    """Train the sampler that `sampler` names, and the paper's denoising autoencoder."""
    params = read_params(params_file)
    with write_directory_atomically(output) as directory:
        members = {}
        for name in params.sampler, "bottleneck":
            file = directory / f"{name}.safetensors"
            options = params.samplers.get(name, {})
            members[f"train sampler {name}"] = partial(
                write_sampler, file, windows, name, options, params.seed
            )
        run_members(members, jobs)


def write_sampler(output: Path, windows: Path, name: str, options: Options, seed: int) -> None:
    options = validate_options(find_method("samplers", name), options, f"samplers.{name}")
    save_sampler(output, fit_sampler(name, options, Dataset.open(windows).split("train").windows, seed))
