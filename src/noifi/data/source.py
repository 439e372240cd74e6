"""The interface of a dataset module, and validation of its options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from noifi.core.methods import find_method
from noifi.core.settings import validate_options


@dataclass(frozen=True)
class Source:
    """The two steps that a dataset module provides.

    Both take the raw data directory, the user's `recordings` directory, and keyword-only options.
    """

    download: Callable[..., None]
    """Writes the raw data into the raw directory, which is initially empty."""
    preprocess: Callable[..., Any]
    """Returns a `noifi.data.windowing.collection.Collection`."""


def bind_source_step(name: str, step: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    """Return `step` (`download` or `preprocess`) of dataset `name`, with `options` validated and bound."""
    function = getattr(find_method("data.sources", name, "dataset"), step)
    validated_options = validate_options(function, options, f"datasets.{name}.{step}")
    return lambda raw, recordings: function(raw, recordings, **validated_options)


def check_dataset_options(name: str, download: Mapping[str, Any], preprocess: Mapping[str, Any]) -> None:
    """Raise `NoifiError` if the `download` or `preprocess` options of dataset `name` are invalid."""
    bind_source_step(name, "download", download)
    bind_source_step(name, "preprocess", preprocess)
