"""Splitting of labelled recordings into train, validation, calibration and test windows on disk."""
