import os
from pathlib import Path

import pytest
from importlinter.cli import lint_imports

from noifi.core import threads


def test_imports_respect_layer_contract():
    assert lint_imports(str(Path(__file__).parents[2] / "pyproject.toml"), no_cache=True) == 0


@pytest.mark.parametrize(
    ("omp_num_threads", "quota", "expected"),
    [("", "max 100000", 8), ("3,1", "max 100000", 3), ("64", "150000 100000", 2)],
)
def test_core_count_is_minimum_of_environment_affinity_and_quota(
    omp_num_threads, quota, expected, tmp_path, monkeypatch
):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)

    assert threads.count_usable_cores() == expected
