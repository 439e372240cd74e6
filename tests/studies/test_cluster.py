"""Real Dask processes on this machine. They start elsewhere, and cannot import `studies` or `stages`."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from projects import run_command

pytestmark = pytest.mark.xdist_group("studies")
STUDY = ("run", "samplers", "-Ssampler=dct")


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    with (
        LocalCluster(n_workers=0, dashboard_address=None, host="127.0.0.1") as local,
        Client(local) as client,
    ):
        command = [sys.executable, "-m", "dask", "worker", local.scheduler_address, "--host", "127.0.0.1"]
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--local-directory", "."]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        workers = {
            name: subprocess.Popen(
                [*command, *options, "--name", name], cwd=tmp_path / "elsewhere", env=environment
            )
            for name in ("first", "second")
        }
        try:
            client.wait_for_workers(2, timeout=120)
            yield local, workers
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()


def kill_busy_worker(scheduler, workers, killed):
    """Once it holds inputs that no other has."""
    deadline = time.monotonic() + 200
    while not killed and time.monotonic() < deadline:
        for worker in list(scheduler.workers.values()):
            if worker.processing and list(Path("data/study-cache").glob("*/entry.json"))[3:]:
                workers[worker.name].kill()
                killed.append(worker.name)
                break
        time.sleep(0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kill", [False, True])
def test_cluster_gives_same_table_as_local_processes(fresh_project, run_studies, cluster, kill):
    (local, workers), killed = cluster, []
    run_studies(*STUDY, "--out", "local")
    shutil.rmtree(fresh_project / "data")
    if kill:
        threading.Thread(
            target=kill_busy_worker, args=(local.scheduler, workers, killed), daemon=True
        ).start()

    progress = run_studies(*STUDY, "--out", "cluster", "--scheduler", local.scheduler_address)

    assert "fit noifi" in progress and len(killed) == kill
    for name in "table.csv", "cells.csv", "table.tex", "figure.png":
        assert (fresh_project / "cluster" / name).read_bytes() == (
            fresh_project / "local" / name
        ).read_bytes()


@pytest.mark.slow
def test_workers_run_sender_code_and_failed_detector_spares_others(fresh_project, cluster):
    (fresh_project / "src/noifi/detectors/broken.py").write_text(
        "from noifi.core.errors import NoifiError\nfrom noifi.detectors.contract import Detector\n"
        "class METHOD(Detector):\n    def fit(*_):\n        raise NoifiError('only the sender has this')\n"
    )
    overrides = "-Sdetector=broken,squeezing", "-Sattacks={paper: {fgsm: {access: [white]}}}"
    command = "run", "modalities", *overrides, "--scheduler", cluster[0].scheduler_address

    log = run_command(fresh_project, "python", "-m", "studies", *command, check=False).stderr

    assert log.endswith("error: fit broken: only the sender has this\n")
    assert "detection (dataset=simulated, detector=squeezing)" in log
