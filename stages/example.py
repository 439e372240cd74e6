"""The stage that draws one attacked window with its residual."""

from functools import partial
from pathlib import Path

import torch

from noifi.compute.device import to_tensor
from noifi.compute.scaling import apply_perturbation, scale
from noifi.core.errors import NoifiError
from noifi.core.files import write_bytes
from noifi.data.dataset import Dataset
from noifi.evaluation.plots import plot_example
from noifi.samplers.contract import load_sampler
from stages.common import options as cli
from stages.common.context import load_attack
from stages.common.parallel import run_members
from stages.common.params import read_params


def draw_example(
    params_file: cli.ParamsFile = cli.PARAMS,
    windows: cli.Windows = cli.WINDOWS,
    attacks: cli.Attacks = cli.ATTACKS,
    samplers: cli.Samplers = cli.SAMPLERS,
    output: cli.Output = Path("plots/example.png"),
) -> None:
    """Draw the first window of the first attack, with the residual that the sampler extracts."""
    params = read_params(params_file)
    attack = attacks / next(iter(params.attack_groups))
    sampler = samplers / f"{params.sampler}.safetensors"
    run_members({"example": partial(_write_example, output, windows, params.report_on, attack, sampler)}, 1)


@torch.no_grad()
def _write_example(output: Path, windows: Path, split: str, attack: Path, sampler_file: Path) -> None:
    attacked = next(load_attack(attack), None)
    if attacked is None:
        raise NoifiError(f"attacks: the first attack, {attack.name}, applies to no window")
    outcome = attacked.outcomes.iloc[0]
    perturbation = attacked.perturbations[:1]
    sampler = load_sampler(sampler_file)
    window = to_tensor(Dataset.open(windows).split(split).windows[[outcome["window"]]])
    residual = sampler(scale(apply_perturbation(window, to_tensor(perturbation)))[0])
    title = f"{outcome['access']}-box {outcome['attack']}, with the {sampler.config['name']} sampler"
    write_bytes(
        output, plot_example(title, scale(window)[0].cpu().numpy(), perturbation, residual.cpu().numpy())
    )
