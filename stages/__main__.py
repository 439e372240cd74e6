"""One Typer command per stage of dvc.yaml."""

import pkgutil
import sys

import typer

from noifi.core.errors import exit_on_user_error
from noifi.project.source import require_pinned_version
from stages.common.edits import reject_concurrent_edits
from stages.common.parallel import limit_openmp_spinning, suspend_garbage_collection

COMMANDS = {
    "check": "stages.check:check",
    "download": "stages.data:download",
    "preprocess": "stages.data:preprocess",
    "train": "stages.train:train",
    "harden": "stages.harden:harden",
    "guard": "stages.guard:guard",
    "train-samplers": "stages.samplers:train_samplers",
    "attack": "stages.attack:attack",
    "fit-baselines": "stages.score:fit_baselines",
    "score-baselines": "stages.score:score_baselines",
    "score": "stages.score:score",
    "audit-baselines": "stages.audit:audit_baselines",
    "audit": "stages.audit:audit",
    "example": "stages.example:draw_example",
    "metrics": "stages.metrics:metrics",
    "report": "stages.report:report",
    "share": "stages.share:share",
}


def create_app(requested: list[str]) -> typer.Typer:
    """Import only the `requested` command if it exists, since most of them load torch."""
    app = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, rich_markup_mode=None
    )
    # With a callback, Typer expects the command's name even if there is only one.
    app.callback(help="The stages of dvc.yaml. `dvc repro` runs them in order.")(lambda: None)
    with suspend_garbage_collection():
        for name in COMMANDS.keys() & requested or COMMANDS:
            app.command(name)(pkgutil.resolve_name(COMMANDS[name]))
    return app


if __name__ == "__main__":
    limit_openmp_spinning()
    # Class and file names may contain characters that the console's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    with exit_on_user_error(), reject_concurrent_edits():
        require_pinned_version()
        create_app(sys.argv[1:2])(prog_name="python -m stages")
