import numpy as np
import pytest

from noifi.evaluation.identity import compute_static_probe_accuracy, compute_verification_rates


def test_verification_rates_match_worked_example():
    # Genuine claims score 0.9, 0.7, 0.6 and 0.3. One impostor claim scores 0.65, seven below 0.3.
    probabilities = [[0.9, 0.05, 0.05], [0.2, 0.7, 0.1], [0.2, 0.2, 0.6], [0.3, 0.65, 0.05]]
    unenrolled_probabilities = [[0.8, 0.1, 0.1], [0.2, 0.65, 0.15], [0.2, 0.25, 0.55], [0.4, 0.3, 0.3]]

    table = compute_verification_rates(
        np.log(probabilities) + 5, np.array([0, 1, 2, 0]), np.log(unenrolled_probabilities)
    )

    enrolled, unenrolled = table.itertuples(index=False)
    # At threshold 0.3, the false reject rate steps from 0 to 1/4 while the false accept rate is 1/8.
    assert enrolled == ("enrolled", 4, 8, 1 / 4, 1 / 8, pytest.approx(1 / 8))
    # At thresholds between 0.6 and 0.65, two of four genuine and two of four impostor claims are accepted.
    assert unenrolled == ("unenrolled", 4, 4, 1 / 4, 3 / 4, pytest.approx(1 / 2))


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ([[900, 0], [0, 800]], 0),
        ([[0, 0], [0, 0]], 0.5),
        ([[0, 1], [1, 0]], 1),
    ],
)
def test_equal_error_rate_of_perfect_constant_and_inverted_model(logits, expected):
    table = compute_verification_rates(np.float32(logits), np.array([0, 1]))
    assert table.equal_error_rate.tolist() == [expected]


def test_saturated_probabilities_keep_their_order():
    table = compute_verification_rates(np.float32([[900, 0]]), np.array([0]), np.float32([[800, 0]]))
    assert table.loc[1, ["false_accept_rate", "equal_error_rate"]].tolist() == [1, 0]


def test_static_probe_uses_static_channel_and_ignores_motion():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    noise = rng.normal(size=(400, 1, 6, 16))
    sign = (2 * labels - 1)[:, None, None, None]

    def measure_accuracy(windows):
        return compute_static_probe_accuracy(windows[:200], labels[:200], windows[200:], labels[200:])

    assert measure_accuracy(noise + sign * np.linspace(-1, 1, 6)[:, None]) == 1
    assert measure_accuracy(noise + sign * np.linspace(-5, 5, 16)) < 0.6
