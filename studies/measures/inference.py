"""The target classifier's parameter count and latency per window. Neither depends on training."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from pydantic import PositiveInt

from noifi.compute.device import get_device, move_to_device
from noifi.core.settings import StrictConfig
from noifi.data.dataset import Dataset
from noifi.models.contract import Network, Shape, build_network
from noifi.models.front_end import FrontEnd
from studies.grid.graph import CellGraph
from studies.measures.contract import Measure, Tables, measure_median_ms


class Architecture(StrictConfig):
    name: str
    options: dict[str, Any]
    front_end: FrontEnd

    def build_untrained(self, dataset: Dataset, shape: Shape | None = None) -> Network:
        class_count = len(dataset.classes)
        return build_network(
            self.name, shape or dataset.shape, class_count, self.options, self.front_end
        ).eval()


def measure_inference(
    windows: Path,
    architecture: Architecture,
    *,
    shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None,
) -> Tables:
    """`shape` is (stream, subcarrier, packet), and defaults to that of the data set's windows."""
    network = architecture.build_untrained(Dataset.open(windows), shape)
    size = {
        "shape": " x ".join(map(str, network.shape)),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
    }
    network.optimize_for_inference()
    return {"cells": pd.DataFrame([{**size, "ms": time_inference(move_to_device(network))}])}


@torch.no_grad()
def time_inference(network: Network) -> float:
    """Return the median latency in milliseconds, with a batch size of 1."""
    window = torch.rand(1, *network.shape, device=get_device())
    return measure_median_ms(lambda: network(window))


def list_inputs(graph: CellGraph, _: object) -> dict[str, Any]:
    architecture = graph.params.get_training_config("target").model_dump(
        include=set(Architecture.model_fields)
    )
    return {"windows": graph.windows, "architecture": architecture}


METHOD = Measure(measure_inference, list_inputs, timed=True)
