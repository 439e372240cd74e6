"""Fine-tune a trained classifier on adversarial examples."""

from noifi.attacks.hardening import harden_classifier
from noifi.core.seeds import make_rng
from noifi.data.dataset import Dataset
from noifi.experiment.config import HardeningConfig, TrainingConfig
from noifi.experiment.training import select_training_split
from noifi.models.contract import Network


def harden_network(
    network: Network, dataset: Dataset, training: TrainingConfig, hardening: HardeningConfig
) -> None:
    """Fine-tune `network` in place against PGD."""
    split = select_training_split(dataset, training)
    options = {**training.schedule.model_dump(exclude={"per_class"}), **dict(hardening)}
    harden_classifier(network, split.windows, split.labels, make_rng(training.seed, "harden"), **options)
