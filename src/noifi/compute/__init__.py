"""Tensor utilities: device selection, normalization, batching, training and weight serialization."""
