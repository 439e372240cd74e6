"""Base class of detectors that combine statistics by logistic regression on adversarial examples."""

import numpy as np
from torch import Tensor

from noifi.attacks.loop import anywhere, fool
from noifi.compute.batches import iter_batch_slices, sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import apply_perturbation
from noifi.detectors.contract import Detector, FitData
from noifi.detectors.statistics import evaluate_statistic, sample_noisy_windows

_WINDOW_COUNT = 120
_BUDGETS_AND_STEPS = ((0.05, 1), (0.05, 8), (0.02, 8))


class SupervisedDetector(Detector):
    """A subclass defines `settings` and `statistics`, and calls `fit_regression` at the end of `fit`."""

    supervised = True
    seen_attacks = ("fgsm", "bim", "pgd")
    seen_noise = ("gaussian",)
    exportable = False
    settings: tuple[float, ...]
    """Candidate values of the single hyperparameter. The one with the lowest log loss becomes `setting`."""
    setting: Tensor
    weights: Tensor
    bias: Tensor

    def statistics(self, windows: Tensor, draws: Tensor) -> Tensor:
        """Return the (window, statistic) regression inputs for the current `self.setting`."""
        raise NotImplementedError

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        return self.statistics(windows, draws) @ self.weights + self.bias

    def fit_regression(self, data: FitData) -> None:
        """Fit the regression on attacked versus clean and noisy copies of windows from `data.held_out`."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.metrics import log_loss

        clean = sample_windows(data.held_out, _WINDOW_COUNT, data.rng)
        examples = np.concatenate(
            [self._attack_windows(clean), clean, sample_noisy_windows(clean, len(clean), data.rng)]
        )
        is_attack = np.arange(len(examples)) < len(clean)
        candidates = []
        for setting in self.settings:
            self.remember(setting=setting)
            values = evaluate_statistic(self, self.statistics, examples, data.rng)
            mean = values.mean(0)
            std = values.std(0) + 1e-12
            standardized = (values - mean) / std
            regression = LogisticRegression(C=10, max_iter=1000).fit(standardized, is_attack)
            weights = regression.coef_[0] / std
            bias = regression.intercept_[0] - mean @ weights
            loss = log_loss(is_attack, regression.predict_proba(standardized))
            candidates.append((loss, {"setting": setting, "weights": weights, "bias": bias}))
        _, best_parameters = min(candidates, key=lambda candidate: candidate[0])
        self.remember(**best_parameters)

    def _attack_windows(self, clean: np.ndarray) -> np.ndarray:
        attacked = clean.copy()
        for offset, (eps, steps) in enumerate(_BUDGETS_AND_STEPS):
            subset = attacked[offset :: len(_BUDGETS_AND_STEPS)]
            for batch_slice in iter_batch_slices(subset):
                windows = to_tensor(subset[batch_slice])
                labels = self.classifier(windows).argmax(1)
                perturbation = fool(self.classifier, windows, labels, anywhere(windows, eps), steps)
                subset[batch_slice] = apply_perturbation(windows, perturbation).cpu().numpy()
        return attacked
