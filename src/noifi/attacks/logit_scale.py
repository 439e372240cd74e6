"""Transformations of the logits that make attacks independent of their scale. None changes a prediction."""

import numpy as np
from torch import Tensor

from noifi.compute.batches import map_windows
from noifi.compute.scaling import Scaling
from noifi.models.contract import Classifier, ForwardOutput

# The range of the median margin, in logits, for which the attacks' constants and losses are designed.
_MIN_MEDIAN_MARGIN = 1.0
_MAX_MEDIAN_MARGIN = 12.0
_PROBE_WINDOW_COUNT = 32
# In logits. At this margin, float32 still represents 1 - p to four digits.
_MAX_CROSS_ENTROPY_MARGIN = 8.0


class TemperatureScaledClassifier(Classifier):
    """`classifier` with its logits divided by `temperature`."""

    def __init__(self, classifier: Classifier, temperature: float) -> None:
        super().__init__()
        self.classifier = classifier
        self.temperature = temperature
        self.training = classifier.training

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        output = self.classifier.read(normalized_windows, scaling)
        return output._replace(logits=output.logits / self.temperature)

    def head(self, features: Tensor) -> Tensor:  # type: ignore[override]
        return self.classifier.head(features) / self.temperature

    def forward(self, windows: Tensor) -> Tensor:
        return self.classifier(windows) / self.temperature


def estimate_temperature(classifier: Classifier, windows: np.ndarray) -> float:
    """Return the divisor of the logits that clips their median margin on `windows` to the range [1, 12].

    The margin is the largest logit minus the second largest. The divisor is 1 for an ordinary classifier.
    """
    probe_windows = windows[:: max(1, len(windows) // _PROBE_WINDOW_COUNT)][:_PROBE_WINDOW_COUNT]
    top_logits = map_windows(classifier, probe_windows).topk(2).values
    median_margin = float((top_logits[:, 0] - top_logits[:, 1]).median())
    if not 0 < median_margin < np.inf:
        return 1.0
    return median_margin / min(max(median_margin, _MIN_MEDIAN_MARGIN), _MAX_MEDIAN_MARGIN)


def normalize_logit_scale(classifier: Classifier, windows: np.ndarray) -> Classifier:
    """Return `classifier` with its logits divided by `estimate_temperature(classifier, windows)`."""
    temperature = estimate_temperature(classifier, windows)
    return classifier if temperature == 1 else TemperatureScaledClassifier(classifier, temperature)


def limit_margin(logits: Tensor) -> Tensor:
    """Lower the largest of each window's `logits` by a constant, so that the softmax does not saturate.

    The cross-entropy's gradient is `1 - p` times a direction that does not depend on the label's own logit.
    The result has the same direction, and keeps `1 - p` from rounding to zero in float32.
    """
    top_logits, top_classes = logits.detach().topk(2)
    limits = top_logits[:, 1:] + _MAX_CROSS_ENTROPY_MARGIN
    return logits.scatter_add(1, top_classes[:, :1], (limits - top_logits[:, :1]).clamp_max(0))
