"""Constants that the experiment's steps and its metrics share."""

GUARD = "guard"
"""The name under which the whole guard is listed among the detectors."""
PAPER_EPS = 0.05
"""The default attack budget, as a fraction of a window's range."""
SWEEP_ATTACKS = ("fgsm", "bim")
"""The attacks that are repeated at several budgets, for the curve of AUROC against the budget."""
