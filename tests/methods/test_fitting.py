"""Tests of detector fitting, serialization, format migration and joint scoring."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import SHAPE

from noifi.compute.weights import deserialize_weights, serialize_weights
from noifi.core.errors import NoifiError
from noifi.core.methods import list_method_names
from noifi.detectors.contract import Detector, build_detector, deserialize_detector, serialize_detector
from noifi.detectors.fitting import fit_detector
from noifi.detectors.plus.channel import split_motion
from noifi.experiment.scoring import score_sets
from noifi.experiment.window_sets import WindowSet
from noifi.samplers.contract import Sampler, build_sampler


@pytest.mark.parametrize(
    ("name", "key_fragment"), [("noifi-plus", "outline."), ("noisec", "whitener"), ("noifi", "sampler.up")]
)
def test_deserialization_rejects_missing_tensors(
    name, key_fragment, get_fitted_detector, trained_classifier_data
):
    tensors, metadata = deserialize_weights(serialize_detector(get_fitted_detector(name)))
    renamed = {key.replace(key_fragment, key_fragment[::-1]): value for key, value in tensors.items()}

    with pytest.raises(NoifiError, match=f"does not match the implementation of {name}"):
        deserialize_detector(serialize_weights(renamed, metadata), trained_classifier_data.classifier)


def test_deserialization_does_not_import_modules(get_fitted_detector, trained_classifier_data):
    tensors, metadata = deserialize_weights(serialize_detector(get_fitted_detector("squeezing")))

    with pytest.raises(NoifiError, match="import this first"):
        deserialize_detector(
            serialize_weights(tensors, {**metadata, "name": "this:s"}), trained_classifier_data.classifier
        )
    assert "this" not in sys.modules


def test_format_1_migration_of_shared_stream_filter_preserves_residual(trained_classifier_data):
    shape = (3, 8, 16)
    stream_filter = torch.rand(8, 8)
    normalized_windows = torch.rand(2, 3, 8, 16)
    tensors, _ = deserialize_weights(
        serialize_detector(
            build_detector("noifi-plus", {}, trained_classifier_data.classifier, Sampler(shape))
        )
    )
    tensors |= {"texture.residual_filter": stream_filter, "texture.grain_filter": stream_filter.clone()}
    del tensors["texture.period"]
    metadata = {
        "name": "noifi-plus",
        "options": {},
        "shape": shape,
        "sampler": {"name": "probe", "options": {}},
    }

    restored = deserialize_detector(
        serialize_weights({f"sampler.{key}": value for key, value in tensors.items()}, metadata),
        trained_classifier_data.classifier,
    )

    torch.testing.assert_close(
        restored.cpu().compute_residual(normalized_windows),
        stream_filter @ split_motion(normalized_windows)[1],
    )


def test_format_1_migration_preserves_autoencoder_architecture(trained_classifier_data):
    original = build_detector(
        "noifi-paper",
        {},
        trained_classifier_data.classifier,
        build_sampler("bottleneck", SHAPE, {"rectify_code": True}),
    )
    tensors, metadata = deserialize_weights(serialize_detector(original))
    del metadata["format"], metadata["sampler"]["options"]["rectify_code"], tensors["dither"]

    restored = deserialize_detector(serialize_weights(tensors, metadata), trained_classifier_data.classifier)

    np.testing.assert_array_equal(
        restored.compute_scores(trained_classifier_data.windows[:4], 0),
        original.compute_scores(trained_classifier_data.windows[:4], 0),
    )


def test_held_out_and_training_windows_are_disjoint(trained_classifier_data):
    class SpyDetector(Detector):
        def fit(self, data):
            self.sizes = len(data.training), len(data.held_out)
            self.overlap = {window.tobytes() for window in data.training} & {
                window.tobytes() for window in data.held_out
            }

    detector = fit_detector(
        SpyDetector, trained_classifier_data.classifier, trained_classifier_data.training, 0
    )

    assert detector.sizes == (204, 36) and not detector.overlap


def test_joint_scoring_reduces_forward_passes_and_preserves_scores(
    get_fitted_detector, trained_classifier_data
):
    detectors = {name: get_fitted_detector(name) for name in list_method_names("detectors")}
    forward_inputs = []
    windows = trained_classifier_data.windows[:6]

    def record_input(module, inputs):
        forward_inputs.append(inputs[0].numpy().tobytes())

    with trained_classifier_data.classifier.blocks[0].register_forward_pre_hook(record_input):
        joint_scores = score_sets(detectors, [WindowSet(pd.DataFrame({"window": range(6)}), windows)], 0)
        joint_inputs = forward_inputs.copy()
        forward_inputs.clear()
        for name, detector in detectors.items():
            score_sets({name: detector}, [WindowSet(pd.DataFrame({"window": range(6)}), windows)], 0)

    # Together, each distinct input runs exactly once. Apart, some are repeated.
    assert sorted(joint_inputs) == sorted(set(forward_inputs))
    assert len(joint_inputs) < len(forward_inputs)
    for name, detector in detectors.items():
        np.testing.assert_allclose(
            joint_scores[name]["score"], detector.compute_scores(windows, 0), rtol=2e-3, atol=2e-3
        )
