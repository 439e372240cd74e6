"""The NoiFi paper's experiments on RoboFiSense at its full size, and `noifi-one-pass` against `noifi`."""

from pathlib import Path

import pandas as pd

from noifi.evaluation.plots import format_title, plot_detection_curves, plot_sweep
from noifi.evaluation.report import Report, as_csv
from studies.grid.declaration import Changes
from studies.published.results import UNAUDITED, Run, Runner, compute_results

_PAPER_PROTOCOL: Changes = {
    **UNAUDITED,
    "attacks": {"paper": {"fgsm": {}, "bim": {}, "pgd": {}, "uap": {}}},
    # The paper has no coloured controls.
    "suites.full.skip_noise": ["coloured"],
}
# The training lengths and the small samples of the variants keep the run within three CPU hours.
_ROBOFISENSE: Changes = {
    "dataset": "robofisense",
    **_PAPER_PROTOCOL,
    "data.train.epochs": 15,
    "samplers.bottleneck.epochs": 50,
    "sampler": "bottleneck",
    "eps_sweep": [],
    "suites.full.calibrate_every_noise": False,
}
_MAIN_EXPERIMENT: Changes = {
    # At this budget the attacks' success rates are closest to the paper's Table 1.
    "eps": [0.15],
    "data.sample": {"attacked": 100, "further": 1, "benign": 60},
    "benign_kinds": ["impulse", "burst"],
}
_SMALL_BUDGET: Changes = {
    "sampler": "unet",
    "eps": [0.025],
    "data.sample": {"attacked": 30, "further": 1, "benign": 60},
    "benign_kinds": ["all"],
}
# Only the AUROC of these runs is reported, so they calibrate on as few windows as possible.
_SMALL_SAMPLE: Changes = {
    "attacks": {"paper": {"fgsm": {}, "bim": {}}},
    "eps": [0.1],
    "data.sample": {"attacked": 20, "further": 1, "benign": 20},
    "benign_kinds": ["clean"],
    "calibrate_on": ["clean"],
    "false_alarm_rate": 0.05,
}
_UNSEEN_LOCATION: Changes = {
    "data.preprocess.hold_out": ["Loc4"],
    "target": "cnn-small",
    "sampler": "unet",
    "attacks": {"paper": {"fgsm": {"access": ["white"]}, "bim": {"access": ["white"]}}},
}
_UNET_DETECTORS = ("noifi", "noifi-one-pass")
_SWEEP_BUDGETS = (0.025, 0.05, 0.1, 0.15)


def list_variants() -> list[tuple[str, Run]]:
    """Return the runs with their variant names. The first is the paper's main experiment."""
    variants = []

    def add_variant(name: str, changes: Changes, detectors: tuple[str, ...] = ("noifi-paper",)) -> None:
        variants.append((name, Run({**_ROBOFISENSE, **_SMALL_SAMPLE, **changes}, detectors)))

    paper_detectors = ("noifi-paper", "noisec", "magnet", "artifacts", "manda")
    variants.append(("paper", Run({**_ROBOFISENSE, **_MAIN_EXPERIMENT}, paper_detectors)))
    variants.append(
        ("unet", Run({**_ROBOFISENSE, **_MAIN_EXPERIMENT, "sampler": "unet"}, ("noifi-one-pass",)))
    )
    variants.append(("small budget", Run({**_ROBOFISENSE, **_SMALL_BUDGET}, _UNET_DETECTORS)))
    for eps in _SWEEP_BUDGETS:
        add_variant("sweep", {"eps": [eps]})
        add_variant("sweep", {"eps": [eps], "sampler": "unet"}, ("noifi-one-pass",))
    for sampler in "dct", "lpf":
        add_variant(f"sampler: {sampler}", {"sampler": sampler}, ("noifi",))
    for n_rand in 1, 10:
        add_variant(f"n_rand: {n_rand}", {"n_rand": n_rand})
    for outlier in "knn", "kde", "ocsvm":
        add_variant(f"outlier: {outlier}", {"outlier": outlier})
    add_variant("validation", {"report_on": "validation"})
    add_variant("validation, scale_residual: true", {"report_on": "validation", "scale_residual": True})
    add_variant("unseen location", _UNSEEN_LOCATION, _UNET_DETECTORS)
    return variants


def write_replication(runner: Runner, directory: Path) -> None:
    """Write all metrics of the paper's main experiment, and the main metrics of every variant."""
    variants = list_variants()
    results = compute_results([run for _, run in variants], runner)
    reports = [
        (name, Report.from_results(run_results, figures=False))
        for (name, _), run_results in zip(variants, results, strict=True)
    ]
    reports[0][1].save_tables(directory)
    (directory / "curves.png").write_bytes(plot_detection_curves(results[0]))
    _write_variant_tables(reports, directory)
    sweep = pd.concat(report.tables["sweep"] for name, report in reports if name == "sweep")
    (directory / "sweep.csv").write_text(as_csv(sweep, 4), encoding="utf-8")
    (directory / "sweep.png").write_bytes(plot_sweep(sweep, format_title(results[0].metadata)))


def write_one_pass_comparison(runner: Runner, directory: Path) -> None:
    changes = {
        **_PAPER_PROTOCOL,
        "data.sample": {"attacked": 100, "further": 20, "benign": 100},
        "eps_sweep": [],
        "benign_kinds": ["all"],
        "suites.full.calibrate_every_noise": False,
    }
    runs = {name: Run({"dataset": name, **changes}, _UNET_DETECTORS) for name in ("wiar", "esp32-har")}
    results = compute_results(list(runs.values()), runner)
    reports = [
        (name, Report.from_results(run, figures=False)) for name, run in zip(runs, results, strict=True)
    ]
    _write_variant_tables(reports, directory)


def _write_variant_tables(reports: list[tuple[str, Report]], directory: Path) -> None:
    detection = []
    false_alarms = []
    for variant, report in reports:
        labels = {"variant": variant, "suite": report.metadata["suite"], "accuracy": report.accuracy}
        attacks = report.tables["attacks"][["attack", "access", "eps", "success"]]
        detection.append(
            report.tables["detection"].query("negative == 'permuted'").merge(attacks).assign(**labels)
        )
        false_alarms.append(report.tables["false_alarms"].assign(**labels))
    for name, tables in ("variant_detection", detection), ("variant_false_alarms", false_alarms):
        (directory / f"{name}.csv").write_text(
            as_csv(pd.concat(tables).drop_duplicates(), 4), encoding="utf-8"
        )
