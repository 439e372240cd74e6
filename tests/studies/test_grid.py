"""Expanding studies into tasks, and caching their results."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from projects import ROOT, edit_params, run_dvc

from noifi.models.contract import build_network, save_network
from stages.common.params import read_params
from studies.grid import execution
from studies.grid.cells import expand_cells
from studies.grid.declaration import read_declarations
from studies.grid.runner import build_goals
from studies.grid.task import sort_topologically
from studies.measures.contract import find_measure
from studies.published.replication import list_variants
from studies.published.results import build_graph
from studies.published.runs import RUNS

pytestmark = pytest.mark.xdist_group("studies")
DECLARATIONS = read_declarations(ROOT / "studies/params.yaml")
LENET = ("run", "models", "-Smodel=lenet", "-Sseed=0")


def list_tasks(name, size="small", datasets=None, **overrides):
    study = DECLARATIONS.get_study(name)
    study = study.model_copy(update={"datasets": datasets or study.datasets})
    measure = find_measure(study.measure)
    cells = expand_cells(study, measure, read_params(), size, DECLARATIONS.sizes[size], overrides)
    return sort_topologically(build_goals(cells, study.measure))


def count_by_name(tasks):
    return Counter(task.name.partition(" (")[0] for task in tasks)


def read_entry_inodes():
    """The inode of each cache entry, which changes when the entry is recomputed."""
    return {file.parent.name: file.stat().st_ino for file in Path("data/study-cache").glob("*/entry.json")}


@pytest.mark.parametrize("name", DECLARATIONS.studies)
def test_every_study_expands_at_both_sizes_and_on_other_data(name, monkeypatch):
    monkeypatch.chdir(ROOT)

    for size, datasets in ("small", None), ("paper", None), ("small", ["custom"]), ("paper", ["padova-pi"]):
        assert (
            count_by_name(list_tasks(name, size, datasets, seed=0))[DECLARATIONS.studies[name].measure] >= 1
        )


@pytest.mark.parametrize("name", RUNS)
def test_every_published_run_uses_full_suite(name, monkeypatch):
    monkeypatch.chdir(ROOT)

    for run in RUNS[name]:
        files = build_graph(run.changes).build_results(list(run.defences))
        assert files["about"]["suite"] == "full" and len(files["attacks"]) == 21


def test_replication_uses_paper_autoencoder_for_every_baseline(monkeypatch):
    monkeypatch.chdir(ROOT)
    run = dict(list_variants())["paper"]

    tasks = sort_topologically(build_graph(run.changes).build_results(list(run.defences))["scores"].values())

    assert [task.name for task in tasks if "sampler" in task.name] == ["train sampler bottleneck"]


def test_cells_share_tasks_with_equal_params(monkeypatch):
    monkeypatch.chdir(ROOT)

    samplers = count_by_name(list_tasks("samplers"))
    sweep = count_by_name(list_tasks("adaptive", "paper"))
    incremental = count_by_name(list_tasks("incremental", datasets=["esp32-har"]))

    assert samplers["train target cnn"] == samplers["attack pgd"] == 1 and samplers["fit noifi"] == 5
    assert sweep.pop("adaptive") == 45 and set(sweep.values()) == {1}
    assert count_by_name(list_tasks("samplers", seed=3, n_rand=7)) == samplers
    # Three seeds of: the pretrained model, the one not adapted, and two methods on two amounts of data.
    assert incremental["train target simplevitfi"] == 3 * (2 + 2 * 2)


def test_new_recording_changes_every_task(fresh_project):
    before = {task.id for task in list_tasks("noise")}
    (fresh_project / "recordings/new.csv").write_text("1")

    assert not before & {task.id for task in list_tasks("noise")}


def test_cache_reuses_entries_and_recomputes_truncated_one(fresh_project, run_studies):
    run_studies(*LENET)
    entries = read_entry_inodes()
    table = (fresh_project / "studies/results/models/table.csv").read_bytes()
    (windows,) = Path("data/study-cache").glob("*/result/test.npy")
    windows.write_bytes(windows.read_bytes()[:200])

    run_studies(*LENET)

    assert {key for key, _ in entries.items() ^ read_entry_inodes().items()} == {windows.parents[1].name}
    assert (fresh_project / "studies/results/models/table.csv").read_bytes() == table


@pytest.mark.parametrize("change", ["threads", "source", "libraries"])
def test_cache_key_covers_threads_source_and_libraries(fresh_project, run_studies, monkeypatch, change):
    command = "run", "inference", "-Swindow=own", "-Smodel=gru"
    run_studies(*command)
    entry_count = len(read_entry_inodes())
    if change == "threads":
        monkeypatch.setattr(execution, "count_usable_cores", lambda: 2)
        edit_params(fresh_project, {"threads": 2}, "studies/params.yaml")
    elif change == "source":
        (fresh_project / "helper.py").write_text("LIMIT = 1\n")
    else:
        monkeypatch.setattr(execution, "describe_environment", lambda: "torch==99")

    run_studies(*command)

    assert len(read_entry_inodes()) == 2 * entry_count


@pytest.mark.slow
def test_cache_is_trimmed_to_its_size_limit(fresh_project, run_studies):
    edit_params(fresh_project, {"cache_gigabytes": 1e-5}, "studies/params.yaml")

    run_studies(*LENET)

    assert (fresh_project / "studies/results/models/table.csv").is_file()
    assert (
        sum(file.stat().st_size for file in Path("data/study-cache").glob("*/**/*") if file.is_file()) < 1e4
    )


def test_interrupted_study_resumes_from_finished_tasks(fresh_project, run_studies, monkeypatch):
    run_call = execution.run_call

    def interrupt_measure(name, *arguments):
        if name.startswith("accuracy"):
            raise KeyboardInterrupt
        run_call(name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(execution, "run_call", interrupt_measure)
        run_studies(*LENET, exit_code=130)
    finished = read_entry_inodes()
    assert len(finished) == 3 and not (fresh_project / "studies/results/models").exists()

    run_studies(*LENET)

    assert finished.items() < read_entry_inodes().items() and len(read_entry_inodes()) == 4


def test_compare_writes_paired_differences_and_scores(study_project, run_studies):
    from sklearn.metrics import roc_auc_score

    run_studies("compare", "squeezing", "--seeds", 2)

    directory = study_project / "studies/results/compare"
    table, cells, scores = (pd.read_csv(directory / f"{name}.csv") for name in ("table", "cells", "scores"))
    by_seed = cells.pivot(index="seed", columns="detector", values="auroc")
    squeezing = table.set_index("detector").loc["squeezing"]
    assert squeezing["auroc_diff"] == pytest.approx(
        (by_seed["squeezing"] - by_seed["noifi"]).mean(), abs=1e-5
    )
    assert squeezing["auroc_sd"] == pytest.approx(by_seed["squeezing"].std(), abs=1e-5)
    attacked = scores.query("seed == 1 and detector == 'squeezing' and role in ('attack', 'permuted')")
    aurocs = [
        roc_auc_score(part["role"] == "attack", part["score"])
        for _, part in attacked.groupby(["name", "access"])
    ]
    assert sum(aurocs) / len(aurocs) == pytest.approx(by_seed.loc[1, "squeezing"], abs=1e-5)
    assert b"/Image" not in (directory / "figure.pdf").read_bytes().replace(b"/ImageB /ImageC /ImageI", b"")


@pytest.mark.slow
def test_study_fine_tunes_user_model(study_project, run_studies, tmp_path):
    save_network(tmp_path / "mine.safetensors", "gru", build_network("gru", (1, 12, 16), 8))
    command = "run", "models", "-Sseed=0", f"-Sstart_from={tmp_path}/mine.safetensors"

    run_studies(*command, "-Smodel=gru")

    assert "start_from" in run_studies(*command, "-Smodel=lenet", exit_code=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "pcb"], r"unknown study 'pcb' \(allowed: pca"),
        (["run", "pca", "--dataset", "wair"], "dataset: unknown name 'wair'"),
        (["run", "pca", "-Snrand=3"], "nrand: unknown parameter"),
        (["run", "pca", "-Sn_rand"], "expected KEY=VALUE"),
        (["run", "pca", "-Sseed.x=1"], "seed has no keys"),
        (["run", "models", "-Smodel=vit"], r"model: unknown name 'vit' \(allowed: simplevitfi"),
        (["run", "models", "-Sseed=1,1"], "none twice"),
        (["run", "models", "-Sstart_from=nowhere"], "start_from: nowhere is not a file"),
        (["run", "pca", "--out", "stages"], "stages holds __init__.py, which no study wrote"),
        (["compare", "mine"], r"detector: unknown name 'mine' \(allowed: artifacts"),
    ],
)
def test_invalid_input_is_rejected_before_any_work(study_project, run_studies, arguments, message):
    assert re.fullmatch(f"error: .*{message}.*\n", run_studies(*arguments, exit_code=1))


@pytest.mark.slow
def test_dvc_runs_study_once_with_external_recordings(fresh_project, tmp_path):
    (tmp_path / "my recordings").mkdir()
    edit_params(fresh_project, {"recordings": f"{tmp_path}/my recordings"})
    grid = {"model": {"lenet": {"target": "lenet"}}}
    edit_params(
        fresh_project,
        lambda values: values["studies"]["models"]["small"].update(grid=grid),
        "studies/params.yaml",
    )
    pipeline = fresh_project / "studies/dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("[]", "[models]"))
    stage = "studies/dvc.yaml:study@models"

    assert run_dvc(fresh_project, "repro", stage) == {"check", stage}
    assert run_dvc(fresh_project, "repro", stage) == set()
    assert (fresh_project / "studies/results/models/table.md").is_file()
