"""Adaptive attacks, which have knowledge of the detector, one per module."""
