"""A deployable classifier with a calibrated detector, a robust classifier and out-of-distribution checks."""
