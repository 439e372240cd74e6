"""The stage that turns scores into tables and plots."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from noifi.core.constants import GUARD
from noifi.core.files import write_bytes
from noifi.evaluation.plots import build_curve_table
from noifi.evaluation.report import Report, as_csv, render_figures
from stages.common import options as cli
from stages.common.edits import reject_stale_params
from stages.common.parallel import run_members
from stages.common.params import NOIFI_FAMILY, read_params
from stages.results import ResultFiles, describe_run, load_results


def metrics(
    params_file: cli.ParamsFile = cli.PARAMS,
    attacks: cli.Attacks = cli.ATTACKS,
    scores: Annotated[Path, Option(help="Input: the tables from `score`.", exists=True)] = cli.SCORES,
    audits: Annotated[Path, Option(help="Input: the tables from both audits.", exists=True)] = cli.AUDITS,
    tables: Annotated[Path, Option(help="Output: the metric tables.")] = Path("metrics"),
    plots: Annotated[Path, Option(help="Output: the plots.")] = Path("plots"),
    jobs: cli.Jobs = None,
) -> None:
    """Compute the metrics and draw the plots. No model is run."""
    params = read_params(params_file)
    reject_stale_params()
    defences = [GUARD, *params.detectors]
    audit_files = {}
    for name in defences:
        directory = audits / ("noifi" if name in NOIFI_FAMILY else "baselines") / name
        audit_files[name] = [directory / f"{attacker}.csv" for attacker in params.list_attackers(name)]
    files = ResultFiles(
        summary=attacks / cli.CLASSIFIER_SUMMARY,
        attacks=[attacks / name for name in params.attack_groups],
        scores=dict.fromkeys(defences, scores),
        audits=audit_files,
        **describe_run(params),
    )
    run_members(
        {"tables": partial(_write_tables, tables, files), "plots": partial(_write_plots, plots, files)}, jobs
    )


def _write_tables(output: Path, files: ResultFiles) -> None:
    Report.from_results(load_results(files), figures=False).save_tables(output)


def _write_plots(output: Path, files: ResultFiles) -> None:
    results = load_results(files)
    for name, png in render_figures(results).items():
        write_bytes(output / f"{name}.png", png)
    curves = build_curve_table(results.select_table2_rows(results.select_scores("attack", "permuted")))
    write_bytes(output / "curves.csv", as_csv(curves, 4).encode())
