"""Which stages DVC itself marks as stale. The outputs are placeholders, and no stage runs."""

import shutil
from pathlib import Path

import grimp
import pytest
import yaml
from dvc.repo import Repo
from projects import ROOT, edit_params, run_command

from stages.__main__ import COMMANDS

pytestmark = pytest.mark.xdist_group("dependencies")
DEFAULTS = yaml.safe_load((ROOT / "params.yaml").read_text())
DATA = {"download", "preprocess"}
TRAIN = {"train@target", "train@surrogate"}
SCORE = {"score", "score-baselines"}
AUDIT = {"audit", "audit-baselines"}
DETECTOR_USERS = {"guard", "fit-baselines", *SCORE, *AUDIT}
CLASSIFIER_USERS = {"attack", *DETECTOR_USERS}
TORCH_USERS = {*TRAIN, "harden", "train-samplers", "example", *CLASSIFIER_USERS}
ALL_STAGES = {*DATA, *TORCH_USERS, "metrics", "report", "share"}
# A new value for each key, and the stages that read the key. `check` reads them all.
PARAM_CHANGES = {
    "suite": ("full", {"attack", "fit-baselines", *SCORE, *AUDIT, "example", "metrics"}),
    "dataset": ("wiar", {*DATA, *TRAIN, "harden", "guard", "attack", *SCORE, *AUDIT}),
    "recordings": ("pretrained", DATA),
    "push_data": (True, {"share"}),
    "seed": (1, {*TRAIN, "harden", "train-samplers", *CLASSIFIER_USERS, "metrics"}),
    "split_seed": (1, {"preprocess"}),
    "report_on": ("validation", {*CLASSIFIER_USERS, "example", "metrics"}),
    "target": ("lenet", {"train@target", "harden", *AUDIT, "metrics"}),
    "surrogate": ("lenet", {"train@surrogate"}),
    "start_from": ("README.md", {*TRAIN, *AUDIT}),
    "front_end": ("motion", {*TRAIN, *AUDIT, "metrics"}),
    "harden": ("classifier", {"harden", *AUDIT, "metrics"}),
    "sampler": ("dct", {"train-samplers", "fit-baselines", "score", "example"}),
    "n_rand": (10, {"score"}),
    "permute": ("packets", {"score"}),
    "outlier": ("knn", {"score"}),
    "noise_floor": (0.01, {"score"}),
    "scale_residual": (True, {"score"}),
    "eps_sweep": ([0.2], {"attack"}),
    "eps": ([0.1], {"attack", *AUDIT, "metrics"}),
    "false_alarm_rate": (0.05, {"guard", *SCORE, *AUDIT, "metrics"}),
    "calibrate_on": (["clean"], {"guard", *SCORE, *AUDIT, "metrics"}),
    "benign_kinds": (["clean"], SCORE),
    "audit": ("full", {*AUDIT, "metrics"}),
    "guard": ("noifi", {"fit-baselines", "score-baselines", "audit-baselines", "metrics"}),
    "suites.core.skip_noise": ([], {*SCORE, "metrics"}),
    "suites.core.sample_fraction": (1.0, {"attack", *SCORE, "metrics"}),
    "suites.full.skip_noise": (["burst"], set()),
    "hardening.steps": (9, {"harden", *AUDIT}),
    "opinion.epochs": (9, {"guard", "audit-baselines"}),
    "models.simplevitfi.positions": ("sincos", {*TRAIN, *AUDIT}),
    "samplers.unet.steps": (9, {"train-samplers", "fit-baselines", "score"}),
    "baselines.extra": ({}, {"fit-baselines", "score-baselines", "audit-baselines", "metrics"}),
    "attacks.paper.pgd.steps": (9, {"attack", *SCORE, "example", "metrics"}),
    "audits.small.steps": (9, {*AUDIT, "metrics"}),
    "audits.full.steps": (9, set()),
    "datasets.simulated.train.epochs": (9, {*TRAIN, "harden", *AUDIT}),
    "datasets.simulated.sample.attacked": (9, {"attack", *AUDIT}),
    "datasets.wiar.train.epochs": (9, set()),
}
# The stages that a new module in each package makes stale, besides `check` and `example`.
PACKAGE_CHANGES = {
    "adaptive": AUDIT,
    "attacks": {"harden", *CLASSIFIER_USERS},
    "compute": TORCH_USERS,
    "core": ALL_STAGES,
    "data": {*DATA, *DETECTOR_USERS},
    "detectors": DETECTOR_USERS,
    "evaluation": {"metrics", "report"},
    "experiment": {"harden", *CLASSIFIER_USERS},
    "guard": DETECTOR_USERS,
    "models": {*TRAIN, "harden", *CLASSIFIER_USERS},
    "project": set(),
    "samplers": {"train-samplers", *DETECTOR_USERS},
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the checkout whose dvc.lock records placeholder outputs."""
    directory = tmp_path_factory.mktemp("dependencies") / "checkout"
    for name in "src", "stages", "pretrained", "recordings":
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "dvc.yaml", "params.yaml", "constraints.txt", "README.md":
        shutil.copy(ROOT / name, directory)
    run_command(directory, "dvc", "init", "--no-scm")
    shutil.copy(ROOT / ".dvcignore", directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_SITE_CACHE_DIR", str(directory.parent / "site-cache"))
        with Repo(str(directory)) as repo:
            for output in repo.index.outs:
                Path(output.fs_path).parent.mkdir(parents=True, exist_ok=True)
                Path(output.fs_path).write_text(output.def_path)
        run_command(directory, "dvc", "commit", "--force", "--quiet")
        yield directory


def list_stale_stages(checkout):
    with Repo(str(checkout)) as repo, pytest.MonkeyPatch.context() as patch:
        patch.chdir(checkout)
        return set(repo.status())


def test_cases_cover_every_param_and_package():
    assert {key.partition(".")[0] for key in PARAM_CHANGES} == set(DEFAULTS)
    packages = {file.parent.name for file in ROOT.glob("src/noifi/*/__init__.py")}
    assert set(PACKAGE_CHANGES) == packages - {"commands"}


@pytest.mark.parametrize("key", PARAM_CHANGES)
def test_param_change_marks_exactly_its_readers_stale(checkout, key):
    value, expected = PARAM_CHANGES[key]

    def set_value(params):
        *parents, leaf = key.split(".")
        for parent in parents:
            params = params[parent]
        params[leaf] = value

    edit_params(checkout, set_value)
    try:
        assert list_stale_stages(checkout) == {"check", *expected}
    finally:
        shutil.copy(ROOT / "params.yaml", checkout)


@pytest.mark.parametrize("package", PACKAGE_CHANGES)
def test_package_change_marks_exactly_its_users_stale(checkout, package):
    module = checkout / "src/noifi" / package / "added.py"
    module.write_text("VALUE = 1\n")
    try:
        assert list_stale_stages(checkout) == {"check", "example", *PACKAGE_CHANGES[package]}
    finally:
        module.unlink()


def test_command_line_change_marks_no_stage_stale(checkout):
    module = checkout / "src/noifi/commands/added.py"
    module.write_text("VALUE = 1\n")
    try:
        assert list_stale_stages(checkout) == set()
    finally:
        module.unlink()


def test_no_stage_or_study_imports_command_line_code():
    graph = grimp.build_graph("noifi", "stages", "studies", cache_dir=None)
    ignored_modules = {"noifi.cli", *graph.find_descendants("noifi.commands")}
    importers = {name for module in ignored_modules for name in graph.find_downstream_modules(module)}
    # `python -m studies publish` is not a DVC stage.
    importers -= {"studies.__main__", *graph.find_descendants("studies.published")}

    assert importers - ignored_modules == {"noifi.project.scaffold", "noifi.project.upgrade"}


def test_library_upgrade_marks_every_stage_stale(checkout):
    assert list_stale_stages(checkout) == set()
    (checkout / "constraints.txt").write_text("torch==99\n")
    try:
        assert list_stale_stages(checkout) == {"check", *ALL_STAGES}
    finally:
        shutil.copy(ROOT / "constraints.txt", checkout)


def test_every_imported_module_is_declared_dependency(checkout):
    graph = grimp.build_graph("noifi", "stages", exclude_type_checking_imports=True, cache_dir=None)
    # params.py imports the names of noise types for the stages that score; the others do not use them.
    graph.remove_import(importer="stages.common.params", imported="noifi.noise")
    # `metrics` never imports torch, and `run_member` imports this module only if torch is loaded.
    (device_module,) = graph.find_modules_directly_imported_by(
        "stages.common.parallel"
    ) & graph.find_children("noifi.compute")
    graph.remove_import(importer="stages.common.parallel", imported=device_module)
    with Repo(str(checkout)) as repo:
        dependencies = {stage.cmd: [dep.def_path for dep in stage.deps] for stage in repo.index.stages}

    undeclared = []
    for command, paths in dependencies.items():
        module = COMMANDS[command.split()[3]].partition(":")[0]
        for name in {module, *graph.find_upstream_modules(module)} - {"stages.common"}:
            file = Path("src" if name.startswith("noifi") else "", *name.split(".")).with_suffix(".py")
            if not any(map(file.is_relative_to, paths)):
                undeclared.append(f"`{command}` imports {file}")
    assert undeclared == []
