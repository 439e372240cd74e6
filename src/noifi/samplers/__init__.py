"""Noise estimators (the NoiFi paper's noise sampling module, NSM), one per module."""
