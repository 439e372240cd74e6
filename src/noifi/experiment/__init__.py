"""The steps of an experiment: train, attack, score, audit. Stages, studies and `noifi.compare` call them."""
