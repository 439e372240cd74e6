"""The params of each published run, and the files that it writes to docs/results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib import color_sequences, rc_context
from matplotlib.rcsetup import cycler
from scipy.stats import t as student_t

from noifi.core.constants import GUARD
from noifi.core.files import write_directory_atomically
from noifi.evaluation.metrics import build_summary
from noifi.evaluation.plots import format_title, plot_budget_curves
from noifi.evaluation.report import Report, as_csv
from noifi.evaluation.results import Results
from stages.common.params import require_among
from studies.grid.declaration import Declarations
from studies.grid.runner import run_goals
from studies.published.inputs import (
    build_drift_table,
    build_status_table,
    count_stream_alerts,
    measure_alerts,
)
from studies.published.replication import write_one_pass_comparison, write_replication
from studies.published.results import UNAUDITED, Run, Runner, build_graph, compute_results

_SECONDS_PER_PEOPLE_WINDOW = 20
_NOISE_SEED_COUNT = 4
_DRIFT_SEED_COUNT = 3
# Matplotlib's ten default colors and then their light variants, since a run can have over ten detectors.
_CURVE_COLORS = [*color_sequences["tab20"][::2], *color_sequences["tab20"][1::2]]
_WITH_TRANSFER = {"audits.small.transfer.against": [GUARD]}
_WIAR = {"dataset": "wiar", **_WITH_TRANSFER}
_REDUCED = {"data.sample.attacked": 100, "benign_kinds": ["clean"], "audits.small.universal.against": [GUARD]}
_ABLATIONS = ("benchmarks.ablation:TextureAlone", "benchmarks.ablation:OutlineAlone")
_ABLATION = {
    "dataset": "esp32-har",
    "report_on": "validation",
    "baselines": {name: {} for name in _ABLATIONS},
}
# The runs under one name are pooled.
RUNS = {
    "wiar": [Run(_WIAR)],
    "wiar-detectors": [Run({"dataset": "wiar", **UNAUDITED, "audits.small.detectors": "all"}, ())],
    "wiar-three-seeds": [
        Run(_WIAR),
        Run({**_WIAR, **_REDUCED, "seed": 1}),
        Run({"dataset": "wiar", **_REDUCED, "seed": 2}),
    ],
    "esp32-har": [Run({"dataset": "esp32-har", **_WITH_TRANSFER})],
    "esp32-people": [Run({"dataset": "esp32-people", "target": "simplevitfi", **_WITH_TRANSFER})],
    "ablation": [Run({**_ABLATION, **UNAUDITED}, ("noifi-plus", *_ABLATIONS))],
}


def publish_results(names: list[str], declarations: Declarations, scheduler: str | None) -> None:
    writers: dict[str, Callable[[Runner, Path], None]] = {
        **{name: partial(_write_report, runs) for name, runs in RUNS.items()},
        "inputs": _write_input_checks,
        "one-pass": write_one_pass_comparison,
        "robofisense": write_replication,
        "noise": _write_seed_variation,
    }
    for name in names:
        require_among("publish", name, list(writers))
    for name in names:
        with write_directory_atomically(Path("docs/results", name)) as directory:
            writers[name](partial(run_goals, declarations=declarations, scheduler=scheduler), directory)


def _write_report(runs: list[Run], runner: Runner, directory: Path) -> None:
    results = Results.from_runs(compute_results(runs, runner))
    report = Report.from_results(results, figures=False)
    report.save_tables(directory)
    with rc_context({"axes.prop_cycle": cycler(color=_CURVE_COLORS)}):
        figure = plot_budget_curves(report.tables["budgets"], format_title(results.metadata))
    (directory / "budgets.png").write_bytes(figure)
    print(report)


def _write_seed_variation(runner: Runner, directory: Path) -> None:
    """Write how much the summary of the simulated data varies with the seed alone."""
    changes = [{**UNAUDITED, "benign_kinds": ["clean"], "seed": seed} for seed in range(_NOISE_SEED_COUNT)]
    results = compute_results([Run(run, (GUARD, "noifi-plus", "noifi")) for run in changes], runner)
    reports = [Report.from_results(run, figures=False) for run in results]
    metrics = pd.json_normalize([build_summary(report.metadata, report.tables) for report in reports])
    table = metrics.select_dtypes("number").agg(["mean", "min", "max", "std"]).T
    # Two runs differ by less than this with 95% probability.
    table["needed"] = student_t.ppf(0.975, _NOISE_SEED_COUNT - 1) * 2**0.5 * table["std"]
    table = table.rename_axis("figure").reset_index()
    (directory / "seeds.csv").write_text(as_csv(table.round(3), 3), encoding="utf-8")


def _write_input_checks(runner: Runner, directory: Path) -> None:
    """Write each guard's verdicts on foreign input, on later sessions and on benign streams."""
    graphs = {name: build_graph(RUNS[name][0].changes) for name in ("wiar", "esp32-har", "esp32-people")}
    guard_tasks = {name: graph.build_defence(GUARD) for name, graph in graphs.items()}
    sessions = {
        name: build_graph({"dataset": "esp32-har", "data.preprocess.test_on": name}).windows
        for name in ("D2", "D3", "D4")
    }
    drift_guard_tasks = {
        seed: build_graph({**RUNS["esp32-har"][0].changes, "seed": seed}).build_defence(GUARD)
        for seed in range(_DRIFT_SEED_COUNT)
    }
    with runner([*guard_tasks.values(), *drift_guard_tasks.values(), *sessions.values()]) as entries:
        guards = {name: entries[task.id].path for name, task in guard_tasks.items()}
        windows = {name: entries[graph.windows.id].path for name, graph in graphs.items()}
        verdicts = []
        for name, path in windows.items():
            others = [other for other in windows.values() if other != path]
            verdicts.append(build_status_table(guards[name], path, other_rooms=others).assign(dataset=name))
        drift = build_drift_table(
            {seed: entries[task.id].path for seed, task in drift_guard_tasks.items()},
            {name: entries[task.id].path for name, task in sessions.items()},
        )
        streams = [{"dataset": name, **count_stream_alerts(guards[name], windows[name])} for name in guards]
        alerts = measure_alerts(guards["esp32-people"], windows["esp32-people"], _SECONDS_PER_PEOPLE_WINDOW)
    tables = {
        "kinds": pd.concat(verdicts),
        "drift": drift,
        "streams": pd.DataFrame(streams),
        "alerts": alerts,
    }
    for name, table in tables.items():
        (directory / f"{name}.csv").write_text(as_csv(table, 4), encoding="utf-8")
