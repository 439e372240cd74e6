"""Decision rule for the `disputed` status: the robust classifier does not support the predicted label.

This module does not import torch.
"""

import math

import numpy as np

_MIN_LOGIT_MARGIN = 0.6
_MAX_DISPUTE_RATE = 0.1


def compute_disagreement_margins(robust_logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return max(logit of any other class) - logit of the label, per window; negative means agreement.

    `robust_logits` has axes (window, class). `labels` holds the guarded classifier's predictions.
    """
    label_mask = np.arange(robust_logits.shape[1]) == labels[:, None]
    return np.where(label_mask, -np.inf, robust_logits).max(1) - robust_logits[label_mask]


def compute_dispute_threshold(calibration_margins: np.ndarray) -> float:
    """Return the disagreement margin above which a window is disputed.

    The threshold is `-_MIN_LOGIT_MARGIN`, unless that would dispute more than `_MAX_DISPUTE_RATE` of the
    benign windows. In that case it is the split-conformal quantile of `calibration_margins` for that rate.
    """
    window_count = len(calibration_margins)
    rank = min(window_count, math.ceil((window_count + 1) * (1 - _MAX_DISPUTE_RATE)))
    return max(-_MIN_LOGIT_MARGIN, float(np.sort(calibration_margins)[rank - 1]))
