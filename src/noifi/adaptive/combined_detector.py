"""A guard's detector and robust classifier combined into one `Detector`, for attacks and audits."""

import torch
from torch import Tensor

from noifi.detectors.contract import Detector
from noifi.models.contract import Classifier, compute_margin


class CombinedDetector(Detector):
    """Scores a window as `max(detector score - threshold, disagreement margin - dispute_threshold)`.

    A score of at most 0 means that the window is neither flagged nor disputed. Windows have axes (window,
    stream, subcarrier, packet).
    """

    exportable = False

    def __init__(
        self, detector: Detector, threshold: float, robust_classifier: Classifier, dispute_threshold: float
    ) -> None:
        super().__init__(detector.classifier, detector.sampler)
        self.detector = detector
        self.threshold = threshold
        self.robust_classifier = robust_classifier
        self.dispute_threshold = dispute_threshold
        self.draws = detector.draws
        self.passes = detector.passes
        self.differentiable = detector.differentiable

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        """Return the maximum component score of each window, with shape (window,)."""
        return self.compute_component_scores(windows, draws).amax(1)

    def compute_component_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        """Return (window, component) scores relative to their thresholds. The last is the disagreement."""
        with torch.no_grad():
            labels = self.classifier(windows).argmax(1)
        detector_scores = self.detector.compute_component_scores(windows, draws) - self.threshold
        return torch.cat([detector_scores, self.score_disagreement(windows, labels)[:, None]], 1)

    def score_disagreement(self, windows: Tensor, labels: Tensor) -> Tensor:
        """Return the robust classifier's disagreement margin for `labels`, minus `dispute_threshold`.

        The margin is its largest other logit minus its logit of the label. The result has shape (window,).
        """
        return -compute_margin(self.robust_classifier(windows), labels) - self.dispute_threshold
