"""Run one study, from its declaration to its output directory."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML, YAMLError

from noifi.core.errors import NoifiError
from noifi.core.files import write_directory_atomically
from noifi.evaluation.report import as_csv
from stages.common.params import read_params
from studies.grid.cache import Entry, evict_entries
from studies.grid.cells import Cell, expand_cells
from studies.grid.declaration import Changes, Declarations, Size, Study
from studies.grid.execution import SourceSnapshot, run_locally
from studies.grid.graph import CellGraph, hash_recordings
from studies.grid.task import Task, sort_topologically
from studies.measures.contract import Tables, build_measure_task, find_measure
from studies.output.figures import render_figure
from studies.output.formats import format_summary, render_latex, render_markdown
from studies.output.summary import summarize_cells
from studies.output.table2 import build_table2, flatten_table2, format_table2, has_table2_columns

_METADATA_FILE = "study.json"
_DIGITS = 6
# Nine significant digits represent a float32 score exactly.
_SCORE_DIGITS = 9


@dataclass(frozen=True)
class Request:
    datasets: list[str]
    size: Size
    overrides: list[str]
    """The values of `-S`."""
    scheduler: str | None
    output_directory: Path


def run_study(study: Study, declarations: Declarations, request: Request) -> None:
    """Run every cell of `study`, and write the tables and the figure to `request.output_directory`."""
    overrides = _parse_overrides(request.overrides)
    params = read_params()
    _require_replaceable(request.output_directory)
    datasets = list(dict.fromkeys(request.datasets or study.datasets or [params.dataset]))
    study = study.model_copy(update={"datasets": datasets})
    size_changes = declarations.sizes.get(request.size, {})
    cells = expand_cells(study, find_measure(study.measure), params, request.size, size_changes, overrides)
    goals = build_goals(cells, study.measure)

    axes = list(dict.fromkeys(axis for cell in cells for axis in cell.labels))
    cell_tables: dict[str, list[pd.DataFrame]] = {}
    with run_goals(goals, declarations, request.scheduler) as entries:
        for cell, goal in zip(cells, goals, strict=True):
            labels = {axis: cell.labels.get(axis, "") for axis in axes}
            for name, columns in json.loads(entries[goal.id].path.read_bytes()).items():
                cell_tables.setdefault(name, []).append(pd.DataFrame({**labels, **columns}))
    tables = {name: pd.concat(parts, ignore_index=True) for name, parts in cell_tables.items()}
    metadata = {
        "title": study.title,
        "suite": cells[0].params.suite,
        "size": request.size,
        "datasets": datasets,
        "changes": overrides,
        "cells": len(cells),
        "tasks": len(entries),
        "seconds": round(sum(entry.seconds for entry in entries.values())),
    }
    markdown = _write_results(request.output_directory, study, tables, axes, metadata)
    print(f"\n{markdown}\nWrote {request.output_directory}")


def build_goals(cells: list[Cell], measure: str) -> list[Task]:
    """Return one task per cell, which runs `measure` and depends on the tasks that build its inputs."""
    hash_recordings.cache_clear()
    goals = []
    for cell in cells:
        initial_weights = CellGraph(cell.pretraining).build_network("target") if cell.pretraining else None
        labels = ", ".join(f"{axis}={label}" for axis, label in cell.labels.items())
        graph = CellGraph(cell.params, initial_weights)
        goals.append(build_measure_task(f"{measure} ({labels})", measure, graph, cell.options))
    return goals


@contextmanager
def run_goals(
    goals: list[Task], declarations: Declarations, scheduler: str | None
) -> Iterator[dict[str, Entry]]:
    """Yield every task's cache entry by id. Afterwards, the cache is trimmed to its size limit."""
    print(f"{len(sort_topologically(goals))} tasks", file=sys.stderr, flush=True)
    source = SourceSnapshot.from_project()
    try:
        if address := scheduler or declarations.scheduler:
            from studies.grid.cluster import run_on_cluster

            yield run_on_cluster(goals, source, declarations.threads, address)
        else:
            yield run_locally(goals, source, declarations.threads)
    finally:
        evict_entries(declarations.cache_gigabytes * 1e9)


def _parse_overrides(assignments: list[str]) -> Changes:
    overrides = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise NoifiError(f"-S {assignment}: expected KEY=VALUE")
        if key.strip() == "dataset":
            raise NoifiError(f"-S {assignment}: choose data sets with --dataset")
        try:
            # As in `dvc exp run -S`, `seed=1,2` is a list, and a new key may be marked with a plus.
            values = YAML(typ="safe").load(f"[{text}]")
        except YAMLError:
            raise NoifiError(f"-S {assignment}: the value is not valid YAML") from None
        overrides[key.strip().lstrip("+")] = values[0] if len(values) == 1 else values
    return overrides


def _require_replaceable(directory: Path) -> None:
    """Reject a `directory` with entries that its study.json does not list: replacing it deletes them."""
    if not directory.exists():
        return
    try:
        study_files = {_METADATA_FILE, *json.loads((directory / _METADATA_FILE).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        study_files = set()
    if unlisted := sorted(entry.name for entry in directory.iterdir() if entry.name not in study_files):
        raise NoifiError(
            f"{directory} holds {unlisted[0]}, which no study wrote; move it, or choose another --out"
        )


def _write_results(
    directory: Path, study: Study, tables: Tables, axes: list[str], metadata: dict[str, Any]
) -> str:
    """Replace `directory` atomically, and return the summary table as Markdown."""
    summary = summarize_cells(tables["cells"], axes, study.reference)
    summary_text = format_summary(summary)
    texts = {
        "table.csv": as_csv(summary.table, _DIGITS),
        "table.md": render_markdown(summary_text),
        "table.tex": render_latex(summary_text),
    }
    if "attacks" in tables and has_table2_columns(tables["attacks"]):
        table2 = build_table2(tables["attacks"], axes)
        table2_text = format_table2(table2)
        texts["table2.csv"] = as_csv(flatten_table2(table2), _DIGITS)
        texts["table2.md"] = render_markdown(table2_text)
        texts["table2.tex"] = render_latex(table2_text)
    for name, table in tables.items():
        texts[f"{name}.csv"] = as_csv(table, _SCORE_DIGITS if name == "scores" else _DIGITS)
    files = {name: text.encode() for name, text in texts.items()}
    title = f"{study.title} (small size)" if metadata["size"] == "small" else study.title
    files |= {
        f"figure.{suffix}": content for suffix, content in render_figure(title, study.figure, tables).items()
    }
    files[_METADATA_FILE] = (
        f"{json.dumps({**metadata, 'files': sorted(files)}, indent=2, default=str)}\n".encode()
    )
    _require_replaceable(directory)
    with write_directory_atomically(directory.resolve()) as temporary_directory:
        for name, content in files.items():
            (temporary_directory / name).write_bytes(content)
    return texts["table.md"]
