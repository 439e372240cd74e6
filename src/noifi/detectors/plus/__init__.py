"""The trained components of noifi-plus: two sub-detectors and their training example generators."""
