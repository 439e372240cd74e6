"""The inputs of benchmarks.scaling, at any multiple of their nominal size."""

from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from benchmarks.guard import save_guard
from benchmarks.preprocess import generate_intel_log
from noifi.data.captures.options import ReadOptions
from noifi.data.recipe import Recipe
from noifi.project.scaffold import init_project

PACKET_COUNT = 60_000
ATTACK_STEPS = 2
ATTACK_BY_GROUP = {"paper": "pgd", "further": "pgd-l2", "radio": "smooth", "least": "smallest"}


def prepare_project(project: Path, scale: int) -> None:
    """Create `project` at `scale` times the nominal size, with `capture.dat` and its `capture-guard`."""
    init_project(project, None)
    params_file = project / "params.yaml"
    params = YAML().load(params_file)
    params["suite"] = "full"
    _reduce_workload(params)
    _scale_sample_sizes(params, scale)
    YAML().dump(params, params_file)

    generate_intel_log(scale * PACKET_COUNT, np.random.default_rng(0)).tofile(project / "capture.dat")
    # Every channel is listed, as in the recipe that the pipeline derives from a user's recordings.
    read_options = ReadOptions(antennas=(0, 1, 2), subcarriers=tuple(range(30)))
    recipe = Recipe(layout=(3, 30), mode="sliding", length=256, gap_limit=1.0, read=read_options)
    save_guard(project / "capture-guard", recipe.shape, "noifi-plus", recipe)


def _reduce_workload(params: dict) -> None:
    """Reduce the training steps, attack steps and scored sets, equally at every scale."""
    params["datasets"]["simulated"]["train"].update(epochs=2)
    # Otherwise the stage only copies a file. The small budget keeps enough windows correctly classified.
    params["harden"] = "classifier"
    params["hardening"].update(epochs=1, steps=1, eps=0.005)
    params["samplers"]["unet"].update(steps=100)
    params["samplers"]["bottleneck"].update(epochs=1)
    params["samplers"]["probe"].update(attacks=24, surrogates=1, examples=600, steps=100)
    attack = {"steps": ATTACK_STEPS}
    params["attacks"] = {
        group: {name: dict(attack, access=["white"])} for group, name in ATTACK_BY_GROUP.items()
    }
    params["benign_kinds"] = list(params["calibrate_on"])
    params["audits"][params["audit"]].update(steps=ATTACK_STEPS)
    params["audits"][params["audit"]]["universal"].update(steps=ATTACK_STEPS)
    params["opinion"] = {"epochs": 2}


def _scale_sample_sizes(params: dict, scale: int) -> None:
    simulated = params["datasets"]["simulated"]
    simulated["download"]["recordings_per_class"] *= scale
    for sample in simulated["sample"]:
        simulated["sample"][sample] *= scale
    params["audits"][params["audit"]]["windows"] *= scale
