"""The tables of docs/replication.md: the RoboFiSense run beside the NoiFi paper's values."""

from pathlib import Path

import pandas as pd

Records = list[dict[str, object]]
_RESULTS = Path("docs/results")
CONFIGURATIONS = {
    (access, attack): f"{access[0].upper()}-{attack.upper()}"
    for access in ("white", "black")
    for attack in ("fgsm", "bim", "pgd", "uap")
}
# The paper's Table 1 for RoboFiSense, in the order of CONFIGURATIONS.
_PAPER_SUCCESS_RATES = (0.87, 1.0, 1.0, 0.85, 0.86, 0.89, 0.92, 0.88)
_PAPER_L2_NORMS = (268.38, 225.27, 238.95, 261.23, 268.35, 222.70, 238.38, 261.39)


def build_table1() -> Records:
    attacks = pd.read_csv(_RESULTS / "robofisense/attacks.csv").set_index(["access", "attack"])
    attacks = attacks.loc[list(CONFIGURATIONS)]
    columns = {
        "Success": [f"{rate:.0%}" for rate in attacks["success"]],
        "*Paper: success*": [f"{rate:.0%}" for rate in _PAPER_SUCCESS_RATES],
        "L2 norm": [f"{norm:.1f}" for norm in attacks["l2"]],
        "*Paper: L2 norm*": [f"{norm:.1f}" for norm in _PAPER_L2_NORMS],
    }
    return [
        {"Metric": name, **dict(zip(CONFIGURATIONS.values(), values, strict=True))}
        for name, values in columns.items()
    ]


def build_table2(metric: str) -> Records:
    """One row per detector. A cell holds our value of `metric`, and the paper's in parentheses."""
    keys = ["detector", "access", "attack"]
    paper = pd.read_csv(Path(__file__).with_name("paper_table2.csv")).set_index(keys)[metric].to_dict()
    detection = pd.read_csv(_RESULTS / "robofisense/variant_detection.csv")
    detection = detection.query("variant in ('paper', 'unet')")
    records: Records = []
    for detector, table in detection.groupby("detector", sort=False):
        values = table.set_index(keys)[metric]
        record: dict[str, object] = {"Detector": f"`{detector}`"}
        for configuration, header in CONFIGURATIONS.items():
            key = (detector, *configuration)
            record[header] = f"{values[key]:.3f}" + (f" ({paper[key]:.3f})" if key in paper else "")
        records.append({**record, "Mean": f"{values.mean():.3f}"})
    return records


def build_sweep_table() -> Records:
    sweep = pd.read_csv(_RESULTS / "robofisense/sweep.csv")
    return [
        {
            "Detector": f"`{detector}`",
            **{f"eps {row.eps:g}": f"{row.auroc:.3f}" for row in curve.itertuples()},
        }
        for detector, curve in sweep.groupby("detector", sort=False)
    ]


def build_variant_table() -> Records:
    """Mean AUROC per access type of each run on the small sample at eps 0.1."""
    detection = pd.read_csv(_RESULTS / "robofisense/variant_detection.csv").query("eps == 0.1")
    records: Records = []
    for (variant, detector), table in detection.groupby(["variant", "detector"], sort=False):
        aurocs = table.groupby("access")["auroc"].mean().map("{:.3f}".format)
        records.append(
            {
                "Change": "none" if variant == "sweep" else variant,
                "Detector": f"`{detector}`",
                "Accuracy": f"{table['accuracy'].iloc[0]:.1%}",
                "White-box AUROC": aurocs.get("white", ""),
                "Black-box AUROC": aurocs.get("black", ""),
            }
        )
    return records


def build_one_pass_table() -> Records:
    """Mean AUROC and recall over the paper's eight attack configurations, with false alarm rates."""
    records: Records = []
    for run, variant in ("robofisense", "small budget"), ("one-pass", "wiar"), ("one-pass", "esp32-har"):
        query = f"variant == {variant!r}"
        detection = pd.read_csv(_RESULTS / run / "variant_detection.csv").query(query)
        false_alarms = pd.read_csv(_RESULTS / run / "variant_false_alarms.csv").query(query)
        for detector, table in detection.groupby("detector", sort=False):
            rates = false_alarms[false_alarms["detector"] == detector].set_index("noise")["rate"]
            records.append(
                {
                    "Data, eps": f"`{run if run == 'robofisense' else variant}`, {table['eps'].iloc[0]:g}",
                    "Detector": f"`{detector}`",
                    "Windows": int(table["n"].max()),
                    "AUROC": f"{table['auroc'].mean():.3f}",
                    "Recall": f"{table['recall'].mean():.0%}",
                    "False alarms, clean": f"{rates['clean']:.0%}",
                    "False alarms, worst noise type": f"{rates.max():.0%} ({rates.idxmax()})",
                }
            )
    return records
