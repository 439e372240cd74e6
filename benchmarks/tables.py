"""Regenerate the tables in the README and docs/ from the metric files. Run with `make results`."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks import replication_tables
from benchmarks.claims import build_claims_table
from benchmarks.replication_tables import CONFIGURATIONS
from noifi.evaluation.report import Report

RESULTS_DIRECTORY = Path("docs/results")
# AUROC in the NoiFi paper's Table 2, on UT-HAR, in the order of CONFIGURATIONS.
PAPER_AUROCS = {
    "NoiFi": (0.960, 1.000, 1.000, 1.000, 0.936, 0.988, 0.991, 1.000),
    "NoiSec": (0.984, 1.000, 0.999, 1.000, 1.000, 0.995, 0.998, 1.000),
    "MagNet": (0.980, 0.821, 0.729, 0.578, 1.000, 0.767, 0.790, 0.381),
    "Artifacts": (0.663, 0.581, 0.844, 0.703, 0.580, 0.635, 0.816, 0.665),
    "MANDA": (0.958, 0.247, 0.229, 0.585, 0.965, 0.352, 0.313, 0.985),
}
Records = list[dict[str, object]]


def _load_table(run: str, name: str) -> pd.DataFrame:
    return Report.from_directories(RESULTS_DIRECTORY / run).tables[name]


def _load_comparison(run: str, calibration: str = "chosen") -> pd.DataFrame:
    table = _load_table(run, "comparison")
    return table[table["calibration"] == calibration].set_index("detector")


def _format_percent(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.1%}"


def _format_interval(row: pd.Series, column: str, format_spec: str) -> str:
    if pd.isna(row[column]):
        return "not evaluated"
    value, low, high = (format(row[column + suffix], format_spec) for suffix in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def build_auroc_table(run: str) -> Records:
    """AUROC for the eight attack configurations of Table 2, followed by the paper's values."""
    detection = _load_table(run, "detection").query("negative == 'permuted' and eps == 0.05")
    aurocs = detection.set_index(["detector", "access", "attack"])["auroc"]
    records: Records = [
        {
            "Detector": f"`{name}` (supervised)" if row["supervised"] else f"`{name}`",
            **{
                header: f"{aurocs[name, *configuration]:.3f}"
                for configuration, header in CONFIGURATIONS.items()
            },
            "Mean": f"{row['auroc']:.3f}",
        }
        for name, row in _load_comparison(run).iterrows()
    ]
    for name, values in PAPER_AUROCS.items():
        records.append(
            {
                "Detector": f"*The paper's {name}, on UT-HAR*",
                **{
                    header: f"{value:.3f}"
                    for header, value in zip(CONFIGURATIONS.values(), values, strict=True)
                },
                "Mean": f"{sum(values) / 8:.3f}",
            }
        )
    return records


def build_detector_table(run: str) -> Records:
    """Each detector's recall, false alarm rates, and evasion rates at eps 0.05."""
    budgets = _load_table(run, "budgets").query("eps == 0.05")
    evasion_rates = budgets.set_index(["detector", "attacker"])["evasion"]
    return [
        {
            "Detector": f"`{name}`",
            "AUROC, coloured controls": f"{row['auroc_coloured']:.3f}",
            "Successful attacks caught": _format_percent(row["recall_successful"]),
            "False alarms, clean": _format_percent(row["false_alarms"]),
            "Worst noise that no detector saw": _format_percent(row["false_alarms_new_to_all"]),
            "Worst noise that it did not see": _format_percent(row["false_alarms_unseen"]),
            "`unaware` evasion": _format_percent(evasion_rates[name, "unaware"]),
            "`informed` evasion": _format_percent(evasion_rates[name, "informed"]),
        }
        for name, row in _load_comparison(run).iterrows()
    ]


def build_headline_table(run: str, single_seed_run: str) -> Records:
    """Evasion rates of each attacker at eps 0.05 (`informed`: from 0.01), then the rates without attack.

    `single_seed_run` is the first seed of `run`, and gives the number of windows per seed.
    """
    report = Report.from_directories(RESULTS_DIRECTORY / run)
    windows_per_seed = _load_table(single_seed_run, "budgets").groupby("attacker")["n"].max()
    budgets = report.tables["budgets"].query("eps == 0.05 or (attacker == 'informed' and eps >= 0.01)")
    records: Records = []
    for (attacker, eps), group in budgets.groupby(["attacker", "eps"], sort=False):
        by_defence = group.set_index("detector")
        window_count = by_defence["n"]["guard"]
        detector_cell = _format_percent(by_defence["evasion"].get("noifi-plus"))
        if (detector_count := by_defence["n"].get("noifi-plus", window_count)) != window_count:
            detector_cell += f" (seeds: {detector_count // windows_per_seed[attacker]}, n = {detector_count})"
        records.append(
            {
                "Attacker": f"`{attacker}`",
                "Budget": eps,
                "Seeds": window_count // windows_per_seed[attacker],
                "n": window_count,
                "No defence": _format_percent(by_defence["fooled"].max()),
                "`noifi-plus` alone": detector_cell,
                "Guard": _format_interval(by_defence.loc["guard"], "evasion", ".1%"),
            }
        )
    clean = report.tables["guard"].set_index("noise").loc["clean"]
    records.append(
        {
            "Attacker": "*None: correct and trusted*",
            "Seeds": int(clean["n"]) // _load_table(single_seed_run, "guard")["n"].max(),
            "n": int(clean["n"]),
            "No defence": _format_percent(report.accuracy),
            "`noifi-plus` alone": _format_percent(_load_comparison(run)["correct_unflagged"]["noifi-plus"]),
            "Guard": _format_interval(clean, "trusted", ".1%"),
        }
    )
    return records


def build_worst_case_table(*runs: str) -> Records:
    """The guard's trusted rates and evasion rates, one row per run."""
    records: Records = []
    for run in runs:
        report = Report.from_directories(RESULTS_DIRECTORY / run)
        budgets = report.tables["budgets"].query("detector == 'guard'")
        trusted_rates = report.tables["guard"].set_index("noise")["trusted"]
        curves = budgets.set_index(["attacker", "eps"])["evasion"].map(_format_percent)
        informed_rates = " / ".join(curves["informed"][[0.01, 0.025, 0.05]])
        window_counts = budgets.groupby("attacker")["n"].first()
        records.append(
            {
                "Data, model": f"`{report.metadata['dataset']}`, `{report.metadata['model']}`",
                "Accuracy": f"{report.accuracy:.1%} of {report.metadata['windows']}",
                "Correct and trusted": _format_percent(trusted_rates["clean"]),
                "Under the worst benign noise": f"{trusted_rates.min():.1%} ({trusted_rates.idxmin()})",
                **{
                    f"`{attacker}`": f"{curves[attacker, 0.05]} of {window_counts[attacker]}"
                    for attacker in ("transfer", "universal", "unaware")
                },
                "`informed` at 0.01 / 0.025 / 0.05": f"{informed_rates} of {window_counts['informed']}",
            }
        )
    return records


def build_ablation_table(run: str) -> Records:
    """AUROC, recall and non-adaptive evasion rate of each ablated detector."""
    evasion_rates = _load_table(run, "budgets").query("eps == 0.05").set_index("detector")["evasion"]
    return [
        {
            "Detector": f"`{name.rpartition(':')[2]}`",
            "Mean AUROC": f"{row['auroc']:.3f}",
            "Successful attacks caught": _format_percent(row["recall_successful"]),
            "`unaware` evasion": _format_percent(evasion_rates[name]),
        }
        for name, row in _load_comparison(run).iterrows()
    ]


def build_input_check_table() -> Records:
    """Per dataset, the trusted rate of out-of-distribution inputs and the alarm rate of benign ones."""
    table = pd.read_csv(RESULTS_DIRECTORY / "inputs/kinds.csv")
    table["alarms"] = table[["flagged", "foreign", "unusable"]].sum(axis=1)
    # All severities of one input type form one row, which reports the maximum trusted rate.
    input_types = table["kind"].replace({"scale x0.5": "6 dB of gain", "scale x2": "6 dB of gain"})
    table["group"] = input_types.str.extract("^(frozen|noise|scale|6 dB.*|subcarriers|room|packet rate ..)")[
        0
    ]
    trusted_rates = table[~table["benign"]].pivot_table("trusted", "group", "dataset", "max", sort=False)
    alarm_rates = table[table["benign"]].pivot_table("alarms", "kind", "dataset", sort=False)
    records: Records = [
        {"Input": f"{input_type}: trusted", **row.map(_format_percent)}
        for input_type, row in trusted_rates.iterrows()
    ]
    for noise_type in "clean", "gain-step-6db", "antenna-gain", "repeated-packets":
        records.append(
            {"Input": f"*`{noise_type}`: alarms*", **alarm_rates.loc[noise_type].map(_format_percent)}
        )
    records.append({"Input": "*worst benign noise: alarms*", **alarm_rates.max().map(_format_percent)})
    return records


def build_split_table() -> Records:
    """Accuracy per split and model, from the `splits` study."""
    table = pd.read_csv("studies/results/splits/table.csv")
    accuracies = table.pivot_table("accuracy", "split", "model", sort=False)
    return [{"Task, split": split, **row.map(_format_percent)} for split, row in accuracies.iterrows()]


def build_impersonation_table() -> Records:
    """Impersonation success rates per defence, from the `impersonation` study."""
    table = pd.read_csv("studies/results/impersonation/cells.csv").set_index("defence")
    row_labels = {
        "passes": "Attempts accepted as the target person",
        "passes_as_anyone": "Windows accepted as any other person",
    }
    return [{"Fraction": label, **table[column].map(_format_percent)} for column, label in row_labels.items()]


def build_guard_speed_table() -> Records:
    """The guard's median latency per window shape and execution path."""
    table = pd.read_csv(RESULTS_DIRECTORY / "guard-speed.csv").pivot_table(
        "Median ms", "Window", "Path", sort=False
    )
    return [{"Window": window, **row.map("{:.1f} ms".format)} for window, row in table.iterrows()]


def read_csv_table(relative_path: str) -> Records:
    """The CSV file at `relative_path` under docs/results, with every cell verbatim."""
    return pd.read_csv(RESULTS_DIRECTORY / relative_path, dtype=str, keep_default_na=False).to_dict("records")


# Keyed by the name in a page's `<!-- table: name arguments -->` marker.
TABLE_BUILDERS: dict[str, Callable[..., Records]] = {
    "table2": build_auroc_table,
    "detectors": build_detector_table,
    "headline": build_headline_table,
    "worst_cases": build_worst_case_table,
    "ablation": build_ablation_table,
    "input_kinds": build_input_check_table,
    "splits": build_split_table,
    "impersonation": build_impersonation_table,
    "guard_speed": build_guard_speed_table,
    "claims": build_claims_table,
    "replication_table1": replication_tables.build_table1,
    "replication_table2": replication_tables.build_table2,
    "replication_sweep": replication_tables.build_sweep_table,
    "replication_variants": replication_tables.build_variant_table,
    "one_pass": replication_tables.build_one_pass_table,
    "as_saved": read_csv_table,
}
PAGES = tuple(map(Path, ("README.md", "docs/results.md", "docs/claims.md", "docs/replication.md")))


def update_tables(markdown: str) -> str:
    """Return `markdown` with the table after each `<!-- table: name arguments -->` marker regenerated."""

    def render_table(marker: re.Match[str]) -> str:
        name, *arguments = marker[2].split()
        records = TABLE_BUILDERS[name](*arguments)
        headers = list(records[0])
        lines: list[list] = [headers, ["---"] * len(headers)]
        lines += [[record.get(header, "") for header in headers] for record in records]
        return marker[1] + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)

    return re.sub(r"(<!-- table: (.+?) -->\n\n)(?:\|.*\n)*", render_table, markdown)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(update_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
