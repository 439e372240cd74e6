"""Detectors, one per module. A detector maps each window to a score; higher is more suspicious."""
