"""The stage that writes the HTML report."""

from pathlib import Path
from typing import Annotated

from typer import Option

from noifi.evaluation.report import Report
from stages.common.options import Output


def report(
    tables: Annotated[Path, Option(help="Input: the tables from `metrics`.", exists=True)] = Path("metrics"),
    plots: Annotated[Path, Option(help="Input: the plots from `metrics`.", exists=True)] = Path("plots"),
    output: Output = Path("report.html"),
) -> None:
    """Write the tables and plots as one self-contained page."""
    page = Report.from_directories(tables, plots)
    page.save(output)
    print(f"{page}\nOpen {output} in a browser.")
