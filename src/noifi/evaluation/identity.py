"""Identity verification error rates, and the accuracy attainable from the static channel response alone."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def compute_verification_rates(
    logits: np.ndarray, labels: np.ndarray, unenrolled_logits: np.ndarray | None = None
) -> pd.DataFrame:
    """Return verification error rates, one row per impostor type.

    `logits` (window, class) and `labels` belong to enrolled people, and `unenrolled_logits` to people who
    are not a class. An identity claim is accepted if the claimed class's probability exceeds a threshold.

    - `impostors`: `enrolled` people claim every other enrolled identity. `unenrolled` people claim their
      most probable class, as in access control that admits any enrolled person.
    - `genuine_claims`, `impostor_claims`: the denominators.
    - `false_reject_rate`, `false_accept_rate`: at the probability threshold 0.5, not tuned on test data.
    - `equal_error_rate`: the interpolated value at the threshold where the two rates are equal.
    """
    scores = _compute_class_log_odds(logits)
    label_mask = np.arange(scores.shape[1]) == labels[:, None]
    genuine_scores = scores[label_mask]
    scores_by_impostor_type = {"enrolled": scores[~label_mask]}
    if unenrolled_logits is not None:
        scores_by_impostor_type["unenrolled"] = _compute_class_log_odds(unenrolled_logits).max(1)
    return pd.DataFrame(
        {
            "impostors": impostor_type,
            "genuine_claims": len(genuine_scores),
            "impostor_claims": len(impostor_scores),
            "false_reject_rate": np.mean(genuine_scores <= 0),
            "false_accept_rate": np.mean(impostor_scores > 0),
            "equal_error_rate": _compute_equal_error_rate(genuine_scores, impostor_scores),
        }
        for impostor_type, impostor_scores in scores_by_impostor_type.items()
    )


def compute_static_probe_accuracy(
    train_windows: np.ndarray, train_labels: np.ndarray, test_windows: np.ndarray, test_labels: np.ndarray
) -> float:
    """Return the test accuracy of logistic regression on each window's mean packet.

    This is a lower bound on the accuracy that the static channel response alone allows. Windows have axes
    (window, stream, subcarrier, packet).
    """
    # Weak regularization, because small differences between adjacent subcarriers are the most informative.
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=100, max_iter=200))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        probe.fit(_compute_mean_packets(train_windows), train_labels)
    return float(probe.score(_compute_mean_packets(test_windows), test_labels))


def _compute_class_log_odds(logits: np.ndarray) -> np.ndarray:
    """Return log(p / (1 - p)) per window and class, which preserves the order where p rounds to 1."""
    other_logits = np.where(np.eye(logits.shape[1], dtype=bool), -np.inf, logits[:, None].astype(float))
    return logits - logsumexp(other_logits, axis=2)


def _compute_equal_error_rate(genuine_scores: np.ndarray, impostor_scores: np.ndarray) -> float:
    scores = np.concatenate([genuine_scores, impostor_scores])
    is_genuine = np.arange(len(scores)) < len(genuine_scores)
    false_accept_rates, true_accept_rates, _ = roc_curve(is_genuine, scores)
    false_reject_rates = 1 - true_accept_rates
    return float(np.interp(0, false_accept_rates - false_reject_rates, false_accept_rates))


def _compute_mean_packets(windows: np.ndarray) -> np.ndarray:
    return windows.mean(-1).reshape(len(windows), -1)
