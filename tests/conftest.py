import os

from tiny import get_fitted_detector, job, trained_classifier_data  # noqa: F401  (pytest discovers the imported fixtures)

os.environ["DVC_NO_ANALYTICS"] = "1"
