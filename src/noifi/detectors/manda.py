"""MANDA (Wang et al. 2021): disagreement with the data manifold, and proximity to a decision boundary.

Let U(v_1..v_n) = mean_i |v_i| - |mean_i v_i|. The first statistic is U of the class probabilities of the
classifier and of a label-spreading model. The second is U of the classifier's probabilities for the window
and three noisy copies. The RBF kernel's gamma of 3 is divided by the median squared nearest-neighbour
distance, and the noise level is the tuned hyperparameter.
"""

import torch
from torch import Tensor

from noifi.compute.batches import sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import scale
from noifi.detectors.contract import FitData
from noifi.detectors.draws import DrawSpec
from noifi.detectors.supervised import SupervisedDetector
from noifi.models.contract import Classifier
from noifi.samplers.contract import Sampler

_NOISY_COPY_COUNT = 3


class Manda(SupervisedDetector):
    settings = (0.005, 0.05)
    passes = 2
    known: Tensor
    """The reference windows: scaled, flattened and centred training windows."""
    known_norms: Tensor
    known_labels: Tensor
    gamma: Tensor

    def __init__(self, classifier: Classifier, sampler: Sampler) -> None:
        super().__init__(classifier, sampler)
        self.draws = DrawSpec("normal", (_NOISY_COPY_COUNT, *self.shape))

    def fit(self, data: FitData) -> None:
        from sklearn.semi_supervised import LabelSpreading

        windows = sample_windows(data.training, 1000, data.rng)
        references = scale(to_tensor(windows))[0].flatten(1) - 0.5
        squared_distances = torch.cdist(references, references).square()
        gamma = 3 / squared_distances.clone().fill_diagonal_(torch.inf).amin(1).median().clamp_min(1e-9)
        affinity = (-gamma * squared_distances.double()).exp().cpu().numpy()
        spreading = LabelSpreading(kernel=lambda *_: affinity, max_iter=200)
        spreading.fit(affinity, self.classifier.predict(windows))
        labels = references.new_zeros(len(references), self.classifier(to_tensor(windows[:1])).shape[1])
        labels[:, spreading.classes_] = references.new_tensor(spreading.label_distributions_)
        self.remember(
            known=references, known_norms=references.square().sum(1), known_labels=labels, gamma=gamma
        )
        self.fit_regression(data)

    def statistics(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        variants = torch.cat(
            [normalized_windows, *(normalized_windows + self.setting * draws.transpose(0, 1))]
        )
        logits = self.classifier.read(variants, scaling).logits
        probabilities = logits.softmax(1).unflatten(0, (_NOISY_COPY_COUNT + 1, -1))
        # Negative squared distances, without the window's squared norm, which cancels in the softmax.
        similarities = 2 * (normalized_windows.flatten(1) - 0.5) @ self.known.T - self.known_norms
        manifold_probabilities = (self.gamma * similarities).softmax(1) @ self.known_labels
        manifold_disagreement = _compute_disagreement(torch.stack([probabilities[0], manifold_probabilities]))
        return torch.stack([manifold_disagreement, _compute_disagreement(probabilities)], 1)


def _compute_disagreement(vectors: Tensor) -> Tensor:
    """Return U for each window, from `vectors` with axes (vector, window, class)."""
    return vectors.norm(dim=2).mean(0) - vectors.mean(0).norm(dim=1)


METHOD = Manda
