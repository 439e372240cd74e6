"""The classifier's accuracy on clean windows, and its training loss."""

import pandas as pd

from noifi.data.dataset import Dataset
from noifi.models.contract import load_network
from stages.common.context import ContextSpec
from studies.measures.contract import Measure, Tables
from studies.measures.inference import time_inference


def measure_accuracy(context: ContextSpec, *, timed: bool = False, curves: bool = False) -> Tables:
    """`timed` adds the latency per window, and `curves` the table of training losses per epoch."""
    split = Dataset.open(context.windows).split(context.report_on)
    network = load_network(context.classifier)
    record = {
        "accuracy": (network.predict(split.windows) == split.labels).mean(),
        "epochs": len(network.losses),
    }
    if timed:
        record["ms"] = time_inference(network)
    if not curves:
        return {"cells": pd.DataFrame([record])}
    losses = pd.DataFrame({"epoch": range(1, len(network.losses) + 1), "loss": network.losses})
    endpoints = {"first_loss": network.losses[0], "last_loss": network.losses[-1]}
    return {"cells": pd.DataFrame([{**record, **endpoints}]), "curves": losses}


METHOD = Measure(measure_accuracy, lambda graph, _: {"context": graph.context}, timed=True)
