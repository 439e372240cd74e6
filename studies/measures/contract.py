"""The interface of a measure. Like a method, a measure is a module that sets `METHOD`."""

import inspect
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from pydantic import validate_call

import studies.measures
from noifi.core.methods import find_method_in_package
from studies.grid.graph import CellGraph
from studies.grid.task import Task

Tables = dict[str, pd.DataFrame]
"""Tables by name. The summary averages `cells`, whose text columns are keys and numeric ones metrics."""


@dataclass(frozen=True)
class Measure:
    run: Callable[..., Tables]
    """Its keyword-only arguments are the measure's options. The others come from `needs`."""
    needs: Callable[[CellGraph, dict[str, Any]], dict[str, Any]]
    """`needs(graph, options)` returns the other arguments of `run`, with a task in place of each path."""
    timed: bool = False
    """Whether it measures time, and must therefore not run concurrently with other tasks."""

    @property
    def option_names(self) -> list[str]:
        parameters = inspect.signature(self.run).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def find_measure(name: str) -> Measure:
    return find_method_in_package(studies.measures, name, "measure")


def build_measure_task(title: str, name: str, graph: CellGraph, options: dict[str, Any]) -> Task:
    """Return the task that runs the measure `name` with `options` on the outputs of `graph`."""
    measure = find_measure(name)
    arguments = {"name": name, "arguments": {**measure.needs(graph, options), **options}}
    return Task(title, write_measure, arguments, is_timed=measure.timed)


def write_measure(output: Path, name: str, arguments: dict[str, Any]) -> None:
    """Validate `arguments`, run the measure `name`, and write its tables to `output` as JSON."""
    tables = validate_call(find_measure(name).run)(**arguments)
    # JSON preserves floats exactly, and distinguishes a string from a number.
    columns = {key: table.to_dict("list") for key, table in tables.items()}
    output.write_text(json.dumps(columns), encoding="utf-8")


def measure_median_ms(function: Callable[[], object], min_seconds: float = 1.0) -> float:
    """Return the median duration after two warm-up calls, over at least five calls and `min_seconds`."""
    for _ in range(2):
        measure_ms(function)
    durations: list[float] = []
    end_time = time.perf_counter() + min_seconds
    while len(durations) < 5 or time.perf_counter() < end_time:
        durations.append(measure_ms(function))
    return median(durations)


def measure_ms(function: Callable[[], object]) -> float:
    """Return the wall time of one call in milliseconds, including queued CUDA work."""
    start_time = time.perf_counter()
    function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start_time)
