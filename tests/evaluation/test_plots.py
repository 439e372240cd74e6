import io

import matplotlib.image
import pandas as pd

from noifi.evaluation.plots import plot_budget_curves


def test_legend_with_long_names_stays_inside_the_image():
    rates = {"n": 10, "fooled": 1.0, "evasion": 0.5, "evasion_low": 0.4, "evasion_high": 0.6}
    budgets = pd.DataFrame(
        {"detector": f"benchmarks.ablation:Detector{index}", "attacker": "unaware", "eps": eps, **rates}
        for index in range(4)
        for eps in (0.01, 0.05)
    )

    pixels = matplotlib.image.imread(io.BytesIO(plot_budget_curves(budgets, "title")))

    assert (pixels[:, :3] == 1).all() and (pixels[:, -3:] == 1).all()
