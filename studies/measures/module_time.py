"""The latency per window of each of NoiFi's modules, in eager PyTorch. It does not depend on training."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from noifi.compute.device import move_to_device, to_tensor
from noifi.compute.scaling import scale
from noifi.data.dataset import Dataset
from noifi.detectors.noifi import NoiFi
from noifi.detectors.outliers import compute_outlier_score
from noifi.experiment.config import DetectorConfig
from noifi.samplers.contract import build_sampler
from stages.detectors import get_detector_config
from studies.grid.graph import CellGraph
from studies.measures import inference
from studies.measures.contract import Measure, Tables, measure_median_ms


@torch.no_grad()
def measure_module_time(
    windows: Path, architecture: inference.Architecture, config: DetectorConfig
) -> Tables:
    dataset = Dataset.open(windows)
    network = architecture.build_untrained(dataset)
    network.optimize_for_inference()
    rng = np.random.default_rng()
    sampler = build_sampler(str(config.sampler), dataset.shape, config.sampler_options)
    detector = NoiFi(move_to_device(network), sampler, **config.options)
    window = to_tensor(dataset.split("train").windows[:1])

    def estimate_noise() -> torch.Tensor:
        return sampler(scale(window)[0])

    def extract_features() -> torch.Tensor:
        versions = detector.append_permutations(noise, to_tensor(detector.draws.sample_values(rng, 1)))
        return detector.extract_features(versions, scaling)

    noise = estimate_noise()
    scaling = scale(window)[1]
    features = extract_features()
    latencies = {
        "sampling_ms": measure_median_ms(estimate_noise),
        "representation_ms": measure_median_ms(extract_features),
        "outlier_ms": measure_median_ms(
            lambda: compute_outlier_score(detector.outlier, features[:, 0], features[:, 1:])
        ),
    }
    return {"cells": pd.DataFrame([{**latencies, "total_ms": sum(latencies.values())}])}


def list_inputs(graph: CellGraph, options: object) -> dict[str, Any]:
    return {**inference.list_inputs(graph, options), "config": get_detector_config(graph.params, "noifi")}


METHOD = Measure(measure_module_time, list_inputs, timed=True)
