"""studies/params.yaml as typed objects."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig, parse_config
from noifi.experiment.config import Count
from stages.common.params import read_yaml

Size = Literal["small", "paper"]
Changes = dict[str, Any]
"""Dotted keys of params.yaml, or options of the measure. `data.` expands to `datasets.<dataset>.`"""
Axis = Annotated[list[Any] | dict[str, Changes], Field(min_length=1)]
"""The values of the key that the axis is named after, or labelled sets of changes."""


class Layer(StrictConfig):
    params: Changes = Field(default={})
    grid: dict[str, Axis] = Field(default={})


class Plot(StrictConfig):
    kind: Literal["bars", "lines", "box", "scatter", "heat"]
    """`heat` colours `y` over `x` and `hue`."""
    x: str
    y: str
    hue: str | None = None
    panels: list[str] = Field(default=[])
    """The facet columns: each combination of their values gets a panel per data set."""
    rows: str = "cells"
    """The name of the measure's table to plot."""
    log: bool = False
    evenly: bool = False
    """Treat the x values of `lines` as categories, in order of appearance."""


class Study(Layer):
    title: str
    measure: str
    datasets: list[str]
    by_dataset: dict[str, Layer] = Field(default={})
    small: Layer = Layer()
    paper: Layer = Layer()
    reference: dict[str, str] = Field(default={}, max_length=1)
    """One axis and its value, the baseline of the other rows' paired differences."""
    figure: list[Plot] = Field(min_length=1)


class Declarations(StrictConfig):
    size: Size
    dataset: str | None
    scheduler: str | None
    threads: Count | None
    cache_gigabytes: PositiveFloat
    sizes: dict[Size, Changes]
    shared: Changes
    """Applied to every entry of `studies`, but not to `compare`."""
    compare: Study
    studies: dict[str, Study]

    def get_study(self, name: str) -> Study:
        """Return the study `name`, with `shared` merged into its params."""
        if name not in self.studies:
            raise NoifiError(f"unknown study {name!r} (allowed: {', '.join(self.studies)})")
        study = self.studies[name]
        return study.model_copy(update={"params": {**self.shared, **study.params}})


def read_declarations(path: Path = Path("studies/params.yaml")) -> Declarations:
    values = read_yaml(path)
    try:
        return parse_config(Declarations, values)
    except NoifiError as error:
        raise NoifiError(f"{path}: {error}") from None
