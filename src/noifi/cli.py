"""The `noifi` command line. Each command imports its work when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from noifi.commands.terminal import EXIT_ERROR, handle_command_errors, log_message
from noifi.core.errors import NoifiError, escape_unprintable

app = typer.Typer(
    help="Detect adversarial perturbations of WiFi channel state information.",
    no_args_is_help=True,
    add_completion=False,
    # Importing rich alone would double the time that `--help` takes.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Guard = Annotated[Path, typer.Argument(metavar="GUARD", help="The directory of a saved guard.")]
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Capture files or directories of them, in time order.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]
Read = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE", help="A reading option, such as sender=MAC or columns=1:91. Repeatable."
    ),
]
Packets = Annotated[
    int | None,
    typer.Option(min=2, help="The nominal packet count of a recording, for a guard that resamples."),
]
Seed = Annotated[int | None, typer.Option(min=0, help="Make verdicts repeatable. Leave it unset in service.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata

        print(f"noifi {metadata.version('noifi')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to create the project.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Your labelled recordings.")] = None,
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE", help="The label source, as listed by init, or a regular expression for paths."
        ),
    ] = None,
    read: Read = None,
) -> None:
    """Create a pipeline project, ready for `dvc repro`."""
    with handle_command_errors():
        try:
            from noifi.project.scaffold import init_project
        except ModuleNotFoundError as error:
            raise NoifiError(f"`noifi init` needs the full install; {error.name} is missing") from None
        try:
            lines = init_project(directory, data, labels, read or [])
        except NoifiError as error:
            # These errors list label sources or files, one per line.
            for line in f"error: {error}".split("\n"):
                log_message(line)
            raise SystemExit(EXIT_ERROR) from None
        for line in lines:
            print(escape_unprintable(line))


@app.command()
def upgrade(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A project from `noifi init`.")] = Path(),
) -> None:
    """Move a project to the installed version of noifi, keeping its params, methods and stages."""
    with handle_command_errors():
        try:
            from noifi.project.upgrade import upgrade_project
        except ModuleNotFoundError as error:
            raise NoifiError(f"`noifi upgrade` needs the full install; {error.name} is missing") from None
        for line in upgrade_project(directory):
            print(escape_unprintable(line))


@app.command()
def inspect(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A capture, a plain matrix, or a saved guard's directory.")
    ],
    as_json: Json = False,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Also draw the amplitudes.")] = None,
    read: Read = None,
) -> None:
    """Show what a capture holds and how it is read, or describe a saved guard."""
    with handle_command_errors():
        if not path.is_dir():
            from noifi.commands.inspect import inspect_capture

            inspect_capture(path, read or [], as_json, plot)
        elif plot or read:
            raise NoifiError(f"--plot and --read apply to a capture file, but {path} is a directory")
        else:
            from noifi.commands.inspect_guard import inspect_guard

            inspect_guard(path, as_json)


@app.command()
def scan(
    guard: Guard,
    paths: Paths,
    as_json: Json = False,
    explain: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Print each failed check, and plot adversarial windows into DIR."),
    ] = None,
    packets: Packets = None,
    seed: Seed = None,
    read: Read = None,
) -> None:
    """Check each window of capture files.

    Exits with 1 on an adversarial window, drift or a run of disputes, and with 2 if a file, or much of one,
    was not evaluated.
    """
    with handle_command_errors():
        from noifi.commands.scan import scan_files

        code = scan_files(
            guard, paths, read or [], as_json=as_json, explain=explain, packets=packets, seed=seed
        )
    raise typer.Exit(code)


@app.command()
def watch(
    guard: Guard,
    as_json: Json = False,
    alert: Annotated[
        str, typer.Option(metavar="K/N", help="Alert when K of the last N are adversarial.")
    ] = "1/1",
    stride: Annotated[
        int | None, typer.Option(min=1, help="Packets between windows, instead of the guard's stride.")
    ] = None,
    packets: Packets = None,
    silence: Annotated[
        float,
        typer.Option(
            min=0.01, max=86400, help="Seconds without a packet before the stream is reported inactive."
        ),
    ] = 5,
    seed: Seed = None,
    read: Read = None,
) -> None:
    """Check a live capture from standard input.

    When the stream ends, exits with 1 if there was an alert, and with 2 on an error or if much of the
    stream was not evaluated.
    """
    with handle_command_errors():
        from noifi.commands.watch import watch_stream

        code = watch_stream(
            guard,
            read or [],
            as_json=as_json,
            alert=alert,
            stride=stride,
            packets=packets,
            silence=silence,
            seed=seed,
        )
    raise typer.Exit(code)


@app.command()
def evaluate(
    guard: Guard,
    directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="Labelled benign recordings.")],
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="A manifest, or a regular expression for paths with (?P<label>...). "
            "By default, the class that each path names.",
        ),
    ] = None,
    as_json: Json = False,
    packets: Packets = None,
    seed: Seed = None,
    read: Read = None,
) -> None:
    """Measure accuracy, coverage and the error among trusted labels."""
    with handle_command_errors():
        from noifi.commands.evaluate import evaluate_recordings

        evaluate_recordings(
            guard, directory, read or [], label_selector=labels, as_json=as_json, packets=packets, seed=seed
        )


@app.command()
def recalibrate(
    guard: Guard,
    paths: Paths,
    out: Annotated[Path, typer.Option(metavar="DIRECTORY", help="A new or empty directory for the guard.")],
    false_alarm_rate: Annotated[
        float | None, typer.Option(metavar="RATE", help="A fraction. By default, the guard's current rate.")
    ] = None,
    keep_environment: Annotated[
        bool, typer.Option("--keep-environment", help="Also accept the previous environment.")
    ] = False,
    packets: Packets = None,
    seed: Seed = None,
    read: Read = None,
) -> None:
    """Recompute a guard's thresholds from benign recordings of the usual activities."""
    with handle_command_errors():
        from noifi.commands.recalibrate import recalibrate_guard

        recalibrate_guard(
            guard,
            paths,
            out,
            read or [],
            false_alarm_rate=false_alarm_rate,
            keep_environment=keep_environment,
            packets=packets,
            seed=seed,
        )
