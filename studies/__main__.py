"""The command-line interface. Heavy imports are deferred, so that `--help` is fast."""

from pathlib import Path
from typing import Annotated

import typer

from noifi.core.errors import exit_on_user_error
from noifi.project.source import require_pinned_version
from stages.common.parallel import limit_openmp_spinning
from studies.grid.declaration import Size, read_declarations

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
RESULTS_DIRECTORY = Path("studies/results")
Datasets = Annotated[list[str] | None, typer.Option("--dataset", help="A data set; repeat it for several.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("-S", "--set", metavar="KEY=VALUE", help="A key of params.yaml, or an axis of the grid."),
]
Scheduler = Annotated[str | None, typer.Option(help="A Dask scheduler's address, to run the cells on.")]
OutputDirectory = Annotated[
    Path | None, typer.Option(help="The directory to write, instead of studies/results/NAME.")
]


@app.command("list")
def list_studies() -> None:
    """List the studies' names and titles."""
    with exit_on_user_error():
        for name, study in read_declarations().studies.items():
            print(f"{name:<15}{study.title}")


@app.command("run")
def run_named_study(
    name: str,
    datasets: Datasets = None,
    size: Annotated[Size | None, typer.Option(help="By default, as in studies/params.yaml.")] = None,
    overrides: Overrides = None,
    scheduler: Scheduler = None,
    out: OutputDirectory = None,
) -> None:
    """Run the study NAME, and write its table and figure."""
    with exit_on_user_error():
        declarations = read_declarations()
        study = declarations.get_study(name)
        from studies.grid.runner import Request, run_study

        selected_datasets = datasets or ([declarations.dataset] if declarations.dataset else [])
        run_study(
            study,
            declarations,
            Request(
                selected_datasets,
                size or declarations.size,
                overrides or [],
                scheduler,
                out or RESULTS_DIRECTORY / name,
            ),
        )


@app.command("compare")
def compare_detectors(
    detectors: Annotated[
        list[str], typer.Argument(help="Names in src/noifi/detectors. noifi is always run.")
    ],
    datasets: Datasets = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="The number of runs; seeds start at 0.")] = 3,
    size: Annotated[Size, typer.Option(help="`paper` uses params.yaml unchanged.")] = "paper",
    overrides: Overrides = None,
    scheduler: Scheduler = None,
    out: OutputDirectory = None,
) -> None:
    """Compare detectors with NoiFi over several seeds, by default on the data set of params.yaml."""
    with exit_on_user_error():
        declarations = read_declarations()
        from studies.grid.runner import Request, run_study

        names = [
            *declarations.compare.reference.values(),
            *(part for name in detectors for part in name.split(",")),
        ]
        grid = {"seed": list(range(seeds)), "detector": list(dict.fromkeys(names))}
        study = declarations.compare.model_copy(update={"grid": {**declarations.compare.grid, **grid}})
        run_study(
            study,
            declarations,
            Request(datasets or [], size, overrides or [], scheduler, out or RESULTS_DIRECTORY / "compare"),
        )


@app.command("publish")
def publish_runs(
    names: Annotated[list[str], typer.Argument(help="Directories of docs/results.")],
    scheduler: Scheduler = None,
) -> None:
    """Repeat the runs that the docs publish, and replace their files in docs/results."""
    with exit_on_user_error():
        from studies.published.runs import publish_results

        publish_results(names, read_declarations(), scheduler)


if __name__ == "__main__":
    limit_openmp_spinning()
    with exit_on_user_error():
        require_pinned_version()
    app(prog_name="python -m studies")
