import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from noifi.core.errors import NoifiError
from noifi.core.seeds import make_rng
from noifi.data.dataset import SPLITS, Split
from noifi.data.formats.padova import SUBCARRIERS
from noifi.data.simulation.meeting_room import GAITS, LINKS, simulate_trace
from noifi.models.contract import build_network
from noifi.models.training import fit_network


def simulate_split(seed, packet_count=6400, link=1, length=64):
    traces = [
        np.abs(
            simulate_trace(gait, LINKS[link], 0, packet_count, 4, SUBCARRIERS[::40], make_rng(seed, person))
        )
        for person, gait in GAITS.items()
    ]
    windows = np.moveaxis(np.reshape(traces, (-1, length, 4, 7)), 1, -1).copy()
    labels = np.repeat(np.arange(10), packet_count // length)
    return Split(windows, labels, labels, np.ones(len(labels), bool))


@pytest.mark.parametrize("link", [1, 4])
def test_identity_is_predictable_from_spectrum_but_not_mean(link):
    split = simulate_split(0, 25_600, link, 128)
    # Split each person's trace in time, as the paper does, to expose any static-channel leakage.
    is_training = np.arange(len(split)) % 200 < 140
    averages = split.windows.mean(3).reshape(len(split), -1)
    spectra = np.log(np.abs(np.fft.rfft(split.windows)[..., 1:]).mean((1, 2)))

    def compute_accuracy(probe, features):
        fitted = make_pipeline(StandardScaler(), probe).fit(features[is_training], split.labels[is_training])
        return fitted.score(features[~is_training], split.labels[~is_training])

    assert compute_accuracy(LogisticRegression(max_iter=500), averages) < 0.17
    assert compute_accuracy(KNeighborsClassifier(), averages) < 0.2
    assert compute_accuracy(LogisticRegression(max_iter=500), spectra) > 0.9


@pytest.mark.slow
def test_simplevitfi_learns_simulated_identities():
    torch.manual_seed(0)
    network = build_network("simplevitfi", (4, 7, 64), 10, {"epochs": 8, "rate": 5e-4})
    test_split = simulate_split(2, 1280)

    fit_network(
        network,
        simulate_split(0),
        simulate_split(1, 640),
        np.random.default_rng(0),
        epochs=1,
        batch=16,
        rate=1e-3,
    )

    assert (network.predict(test_split.windows) == test_split.labels).mean() > 0.5


def test_padova_reader_loads_simulated_traces(project):
    project.download("simulated-people", packets=192)
    options = {"length": 8, "stride": 4, "subcarrier_step": 1}

    dataset = project.preprocess("simulated-people", sets=[1, 3], train_shares=[0.667, 0.333], **options)

    assert (dataset.shape, len(dataset.classes), dataset.simulated) == ((4, 242, 8), 10, True)
    expected = simulate_trace(GAITS["p07"], LINKS[3], 0, 192, 4, SUBCARRIERS, make_rng(0, 3, "p07"))
    np.testing.assert_allclose(
        project.load_window("PI-3a/PI3a_p07.mat", 64), np.moveaxis(np.abs(expected[64:72]), 0, -1)
    )
    starts = project.read_window_table().groupby(["recording", "split"])["start"]
    for trace, test_start in ("PI-1a/PI1a_p03.mat", 128), ("PI-3a/PI3a_p03.mat", 64):
        first, last = (ends[trace][list(SPLITS)].to_numpy() for ends in (starts.min(), starts.max()))
        assert first[-1] == test_start
        assert (first[1:] - (last[:-1] + 8)).min() >= 8, "gap between splits is shorter than one window"
    with pytest.raises(NoifiError, match=r"p03\.mat: train_shares: 38 packets are too few"):
        project.preprocess("simulated-people", sets=[1], train_shares=[0.2], **options)
    with pytest.raises(NoifiError, match="train_shares: expected one fraction per entry"):
        project.preprocess("simulated-people", sets=[1, 3], train_shares=[0.5], **options)
    with pytest.raises(NoifiError, match=r"preprocess\.signal"):
        project.preprocess("simulated-people", signal="both")
