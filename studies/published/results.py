"""Compute the `Results` of runs that are params.yaml with some keys changed."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from noifi.core.constants import GUARD
from noifi.evaluation.results import Results
from stages.common.params import read_params
from stages.results import ResultFiles, load_results
from studies.grid.cache import Entry
from studies.grid.cells import apply_changes
from studies.grid.declaration import Changes
from studies.grid.graph import CellGraph
from studies.grid.task import Task

Runner = Callable[[list[Task]], AbstractContextManager[dict[str, Entry]]]
UNAUDITED: Changes = {"audits.small.detectors": [], "audits.small.universal.against": []}


class Run(NamedTuple):
    changes: Changes
    defences: tuple[str, ...] = (GUARD, "noifi-plus")
    """Empty for every detector in params.yaml, without the guard."""


def build_graph(changes: Changes) -> CellGraph:
    return CellGraph(apply_changes(read_params(), {"suite": "full", **changes}))


def compute_results(runs: Sequence[Run], runner: Runner) -> list[Results]:
    """All runs form one graph, so they share their common tasks."""
    fields = []
    for run in runs:
        graph = build_graph(run.changes)
        fields.append(graph.build_results(list(run.defences or graph.params.detectors)))
    goals: list[Task] = []
    # Serializing visits every task among the fields.
    to_jsonable_python(fields, fallback=goals.append)
    with runner(goals) as entries:
        resolved = to_jsonable_python(fields, fallback=lambda task: entries[task.id].path)
        return [load_results(ResultFiles(**files)) for files in resolved]
