"""Expand a study into its cells. A cell is params.yaml with some keys changed."""

import copy
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from noifi.core.errors import NoifiError
from noifi.core.methods import find_method
from noifi.core.settings import validate_options
from stages.check import check_params
from stages.common.params import BUILT_IN_DETECTORS, Params, parse_params, require_among
from studies.grid.declaration import Axis, Changes, Layer, Size, Study
from studies.measures.contract import Measure

# A hundred times the papers' largest grid.
_MAX_CELLS = 10_000


@dataclass(frozen=True)
class Cell:
    labels: dict[str, Any]
    """Its value on each axis."""
    params: Params
    options: dict[str, Any]
    """The options of the measure."""
    pretraining: Params | None
    """The params of the target from which this cell's target is fine-tuned."""


def expand_cells(
    study: Study, measure: Measure, base: Params, size: Size, size_changes: Changes, overrides: Changes
) -> list[Cell]:
    """Later changes win: `size_changes`, the study's, those for its size and data set, and `overrides`."""
    cells = []
    for dataset in study.datasets:
        require_among("dataset", dataset, list(base.datasets))
        layers: list[Layer] = [study, getattr(study, size), study.by_dataset.get(dataset, Layer())]
        grid = {name: axis for layer in layers for name, axis in layer.grid.items()}
        axes = {name: _list_axis_values(name, axis, overrides) for name, axis in grid.items()}
        if math.prod(map(len, axes.values())) > _MAX_CELLS:
            raise NoifiError(f"the grid over {', '.join(axes)} is over the limit of {_MAX_CELLS} cells")
        study_changes = [{"dataset": dataset}, size_changes, *(layer.params for layer in layers)]
        user_changes = {key: value for key, value in overrides.items() if key not in grid}
        for point in product(*axes.values()):
            labels = {name: label for name, (label, _) in zip(axes, point, strict=True)}
            changes = [*study_changes, *(axis_changes for _, axis_changes in point), user_changes]
            cells.append(_build_cell({"dataset": dataset, **labels}, measure, base, changes))
    return cells


def apply_changes(base: Params, changes: Changes) -> Params:
    values = base.model_dump()
    for key, value in changes.items():
        _set_value(values, key, value)
    return _validate_params(values)


def _list_axis_values(name: str, axis: Axis, overrides: Changes) -> list[tuple[Any, Changes]]:
    """An override that names the axis replaces its values, or selects among its labels."""
    values = overrides.get(name, list(axis))
    values = values if isinstance(values, list) else [values]
    if not values or len(set(map(str, values))) < len(values):
        raise NoifiError(f"{name}: give at least one value, and none twice; got {values}")
    if isinstance(axis, list):
        return [(str(value) if isinstance(value, list | dict) else value, {name: value}) for value in values]
    for label in map(str, values):
        require_among(name, label, list(axis))
    return [(label, axis[label]) for label in map(str, values)]


def _build_cell(labels: dict[str, Any], measure: Measure, base: Params, changes: list[Changes]) -> Cell:
    values = base.model_dump()
    options = {}
    for layer in changes:
        for key, value in layer.items():
            if key in measure.option_names:
                options[key] = value
            else:
                _set_value(values, key, value)
    options = validate_options(measure.run, options, "")
    if (detector := options.get("detector")) and detector not in BUILT_IN_DETECTORS:
        find_method("detectors", detector, "detector")
        values["baselines"].setdefault(detector, {})
    pretraining = None
    if isinstance(pretraining_changes := values["start_from"], dict):
        values["start_from"] = base.start_from
        pretraining = apply_changes(parse_params(values), pretraining_changes)
    return Cell(labels, _validate_params(values), options, pretraining)


def _set_value(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted `key`, in which `data.` stands for `datasets.<dataset>.`."""
    *parents, leaf = key.split(".")
    if parents[:1] == ["data"]:
        parents[:1] = ["datasets", values["dataset"]]
    for parent in parents:
        values = values.setdefault(parent, {})
        if not isinstance(values, dict):
            raise NoifiError(f"{key}: {parent} has no keys of its own")
    values[leaf] = copy.deepcopy(value)


def _validate_params(values: dict[str, Any]) -> Params:
    params = parse_params(values)
    check_params(params)
    return params
