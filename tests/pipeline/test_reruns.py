import csv
import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from dvc.repo import Repo
from projects import (
    ROOT,
    commit_all,
    edit_params,
    read_metric_files,
    run_command,
    run_dvc,
)

import noifi
from noifi import Guard, Verdict
from noifi.compute.weights import load_weights
from noifi.data.captures.read import read_capture
from noifi.data.dataset import Dataset
from noifi.models.contract import build_network, load_network, save_network
from stages.common.tables import read_table

# On one worker, so that the pipeline is built once.
pytestmark = pytest.mark.xdist_group("pipeline")
LAST_STAGES = {"metrics", "report"}


def test_second_repro_runs_nothing_and_status_is_clean(project):
    assert run_dvc(project, "repro") == set()
    assert json.loads(run_command(project, "dvc", "status", "--json").stdout) == {}


def test_edited_n_rand_is_visible_to_status_and_dry_runs(project):
    # A dry experiment runs in a temporary copy, into which DVC checks out no data.
    assert "train@target" in run_dvc(project, "exp", "run", "--dry", "-C", "data", "-S", "seed=4")

    edit_params(project, {"n_rand": 10})

    assert "n_rand" in run_command(project, "dvc", "status", "score").stdout
    assert run_dvc(project, "repro", "--dry") == {"check", "score"}
    assert run_dvc(project, "repro", "--single-item", "score") == {"score"}


def test_n_rand_reruns_only_noifi_and_metrics_diff_fits_screen(project):
    assert run_dvc(project, "exp", "run", "-S", "n_rand=10") == {"check", "score", "audit", *LAST_STAGES}
    commit_all(project)

    table = run_command(
        project, "dvc", "exp", "show", "--csv", "--drop", ".*", "--keep", "n_rand|params.yaml:"
    )
    workspace = next(csv.DictReader(table.stdout.splitlines()))
    assert (workspace["n_rand"], workspace["params.yaml:recordings"]) == ("10", "recordings")
    diff = run_command(project, "dvc", "metrics", "diff", "--all", "HEAD~", "HEAD").stdout.splitlines()
    assert any("noisec.auroc" in line for line in diff)
    assert len(diff) <= 29 and max(map(len, diff)) <= 100
    run_command(project, "dvc", "plots", "diff", "HEAD~", "HEAD")
    assert '"detector": "noisec"' in (project / "dvc_plots" / "index.html").read_text()


@pytest.mark.slow
def test_force_recomputes_and_gc_frees_replaced_results(project):
    edit_params(project, {"seed": 1})
    run_dvc(project, "repro", "train@surrogate")
    forced = run_command(project, "dvc", "repro", "--force", "--single-item", "train@surrogate")
    cache_size = len(list((project / ".dvc/cache/files").rglob("*/*/*")))

    run_dvc(project, "gc", "--workspace", "--force")

    assert "validation accuracy" in forced.stdout
    assert len(list((project / ".dvc/cache/files").rglob("*/*/*"))) == cache_size - 1
    with Repo(str(project)) as repo:
        outputs = [output.fs_path for output in repo.index.outs]
    files = filter(Path.is_file, (project / "data").rglob("*"))
    assert all(any(map(file.is_relative_to, outputs)) for file in files)


def test_truncated_intermediate_files_do_not_change_metrics(project, completed_project):
    for file in project / "data/scores/guard/scores.csv", project / "data/attacks/pgd/outcomes.csv":
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:3]))
    shutil.rmtree(project / "metrics")

    run_dvc(project, "repro")

    assert read_metric_files(project) == read_metric_files(completed_project)


@pytest.mark.slow
def test_same_seed_gives_same_bytes(project, completed_project):
    assert len(run_dvc(project, "repro", "--force")) == 18
    assert read_metric_files(project) == read_metric_files(completed_project)
    assert (project / "dvc.lock").read_bytes() == (completed_project / "dvc.lock").read_bytes()


def test_stage_runs_by_hand_with_debugger_in_user_detector(project):
    (project / "src/noifi/detectors/paused.py").write_text(
        "from noifi.detectors.squeezing import METHOD as Base\n"
        "class METHOD(Base):\n    def fit(self, data):\n        breakpoint()\n        super().fit(data)\n"
    )
    edit_params(project, {"baselines": {"paused": {}}})
    command = "python", "-m", "stages", "fit-baselines", "--jobs", "1", "--output", "by-hand"

    result = run_command(project, *command, input="p data.training.shape[1:]\ncontinue\n")
    usage = run_command(project, "python", "-m", "stages", "score", "--help").stdout

    assert "(1, 12, 16)" in result.stdout
    assert (project / "by-hand/paused/detector.safetensors").is_file()
    assert all(word in usage for word in ("--attacks", "Input:", "Output:", "data/scores", "--jobs"))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--temp", "--queue"])
def test_experiment_runs_queued_code_and_sees_untracked_files(project, mode):
    module = project / "src/noifi/models/mine.py"
    code = "from noifi.models.lenet import LeNet as METHOD\n"
    module.write_text(code)
    run_command(project, "git", "add", module)
    save_network(project / "pretrained/old.safetensors", "lenet", build_network("lenet", (1, 12, 16), 8))
    settings = "-Starget=mine", "-Sstart_from=pretrained/old.safetensors"

    run_command(project, "dvc", "exp", "run", mode, "--name", "mine", *settings, "train@target")
    module.write_text("raise SystemExit('edited after it was queued')")
    if mode == "--queue":
        run_command(project, "dvc", "exp", "run", "--run-all")
        while "mine" not in run_command(project, "dvc", "exp", "list").stdout:
            assert re.search("Queued|Running|Success", run_command(project, "dvc", "queue", "status").stdout)
            time.sleep(1)
    run_command(project, "dvc", "exp", "apply", "mine")

    assert load_weights(project / "data/models/target.safetensors")[1]["name"] == "mine"


def test_compare_and_guard_fit_match_pipeline_scores(completed_project):
    params, dataset = (
        yaml.safe_load((completed_project / "params.yaml").read_text()),
        Dataset.open(completed_project / "data/windows"),
    )
    model, test = (
        load_network(completed_project / "data/models/classifier.safetensors"),
        dataset.split("test"),
    )
    fit_arguments = model, *(np.array(dataset.split(name).windows) for name in ("train", "calibration"))
    common = {"false_alarm_rate": 0.1, "time_axis": 2}
    probe, windows = params["samplers"]["probe"], np.array(test.windows)

    guard = Guard.fit(*fit_arguments, detector_options=probe, opinion_options=params["opinion"], **common)
    report = noifi.compare(
        *(*fit_arguments, windows, test.labels),
        detectors=["noifi-plus"],
        detector_options={"noifi-plus": probe},
        attacks={"pgd": {"steps": 3}},
        attacked=6,
        audited=0,
        **common,
    )

    scores = read_table(completed_project / "data/scores/noifi-plus/scores.csv")
    clean, attacked = (
        scores.query(rule)
        for rule in (
            "role == 'benign' and name == 'clean'",
            "role == 'attack' and name == 'pgd' and access == 'white'",
        )
    )
    np.testing.assert_allclose(guard.check(windows[clean["window"]]).score, clean["score"], atol=1e-3)
    np.testing.assert_allclose(
        guard.check(report.examples["pgd"][attacked["window"]]).score, attacked["score"], atol=1e-3
    )
    library_rows, pipeline_rows = (
        table.query(
            "detector == 'noifi-plus' and attack == 'pgd' and access == 'white' and negative == 'permuted'"
        )
        for table in (report.tables["detection"], pd.read_csv(completed_project / "metrics/detection.csv"))
    )
    assert library_rows["auroc"].tolist() == pytest.approx(pipeline_rows["auroc"].tolist(), abs=1e-3)


@pytest.mark.slow
def test_extending_page_works_as_written(project):
    page = (ROOT / "docs/extending.md").read_text()
    detector, attack = re.findall(r"`(src/noifi/\S+\.py)`:\n\n```python\n(.*?)```", page, re.DOTALL)
    add_detector, add_attack = (
        line.split()[1:] for line in re.findall(r"^dvc exp run .*", page.replace("'", ""), re.M)
    )

    (project / detector[0]).write_text(detector[1])
    assert run_dvc(project, *add_detector) >= {"fit-baselines", "score-baselines", *LAST_STAGES}
    assert "roughness" in json.loads((project / "metrics/summary.json").read_text())
    (project / attack[0]).write_text(attack[1])
    executed = run_dvc(project, *add_attack)

    assert {"attack", "score", *LAST_STAGES} <= executed
    assert not executed & {"train@target", "train@surrogate", "train-samplers"}
    detection = pd.read_csv(project / "metrics/detection.csv")
    assert (
        len(detection.query("detector == 'roughness' and attack == 'broadband' and negative == 'permuted'"))
        == 1
    )


def test_guard_matches_pipeline_verdicts_on_raw_recordings(completed_project):
    guard = Guard.load(completed_project / "data/guard")
    scores = read_table(completed_project / "data/scores/noifi-plus/scores.csv").query(
        "role == 'benign' and name == 'clean'"
    )
    recordings = pd.read_csv(completed_project / "data/windows/test.csv")["recording"]

    captures = (
        read_capture(completed_project / "data/download" / name, guard.recipe.read) for name in recordings
    )
    verdict = Verdict.concatenate([guard.check_capture(capture, seed=0)[2] for capture in captures])

    assert verdict.score[scores["window"]] == pytest.approx(scores["score"].to_numpy(), abs=1e-3)
    assert verdict.adversarial.mean() == pytest.approx(
        pd.read_csv(completed_project / "metrics/guard.csv").loc[0, "flagged":"unusable"].sum(), abs=1e-3
    )
    summary = json.loads((completed_project / "metrics/summary.json").read_text())
    held_out = guard.config.provenance.held_out
    assert summary["guard"]["trusted_error"] == pytest.approx(held_out.trusted_error, abs=1e-4)


def test_invalid_param_stops_first_stage_with_short_error(project):
    params = yaml.safe_load((project / "params.yaml").read_text())
    params["attacks"]["paper"]["pgd"]["steps"] = 0
    (project / "params.yaml").write_text(yaml.safe_dump(params))

    result = run_command(project, "python", "-m", "stages", "check", check=False)

    assert result.returncode == 1
    assert result.stderr == "error: attacks.paper.pgd.steps: Input should be greater than 0, got 0\n"
