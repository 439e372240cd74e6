"""Train a classifier on the clean training split."""

from pathlib import Path

from noifi.attacks.robust_training import train_robust_classifier
from noifi.compute.device import seed_torch
from noifi.core.methods import find_method
from noifi.core.seeds import make_rng
from noifi.core.settings import validate_options
from noifi.data.dataset import Dataset, Split
from noifi.experiment.config import TrainingConfig
from noifi.models.contract import Network, build_network
from noifi.models.fine_tuning import load_pretrained_weights, subsample_per_class
from noifi.models.second_opinion import SecondOpinion
from noifi.models.training import fit_network


def train_network(dataset: Dataset, config: TrainingConfig, initial_weights: Path | None = None) -> Network:
    """Build and train the network that `config` names, starting from `initial_weights` if given."""
    rng = seed_torch(make_rng(config.seed, "train", config.role))
    # The saved options include the defaults, so that a later change of a default does not affect loading.
    options = validate_options(find_method("models", config.name), config.options, f"models.{config.name}")
    network = build_network(config.name, dataset.shape, len(dataset.classes), options, config.front_end)
    if initial_weights:
        load_pretrained_weights(network, initial_weights)
    training = select_training_split(dataset, config)
    if config.robust_options is not None:
        assert isinstance(network, SecondOpinion)
        network.losses = train_robust_classifier(
            network, training.windows, training.labels, rng, **config.robust_options
        )
    else:
        schedule = config.schedule.model_dump(exclude={"per_class"})
        network.losses = fit_network(network, training, dataset.split("validation"), rng, **schedule)
    return network


def select_training_split(dataset: Dataset, config: TrainingConfig) -> Split:
    rng = make_rng(config.seed, "per class")
    return subsample_per_class(dataset.split("train"), config.schedule.per_class, rng)
