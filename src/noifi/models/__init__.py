"""Classifier architectures (one per module), front ends and the training loop."""
