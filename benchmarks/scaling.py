"""Time and memory of every stage and command, at the nominal size and at ten times it.

Run with `make bench` on an idle Linux machine. The nominal size is that of the default data set, and
60,000 packets for the commands that read a capture. `benchmarks.workload` shortens training at both sizes.
"""

import shlex
import tempfile
from pathlib import Path

import pandas as pd
from dvc.repo import Repo

from benchmarks.usage import Usage, measure_usage
from benchmarks.workload import prepare_project
from noifi.core.files import write_bytes

RESULT_FILE = Path("docs/results/scaling.csv")
SCALES = (1, 10)
_LIBRARY_COMMAND = f"python {shlex.quote(str(Path(__file__).with_name('library.py')))}"
# Exit status 1 means that a window was flagged, not that the command failed.
_ALLOW_STATUS_1 = "|| test $? = 1"
_PROJECT_SIZE_OPTIONS = "--dataset simulated --size paper"
# Shell commands, run in this order in the project once its stages have run.
COMMANDS = {
    "noifi init": "noifi init ../lab --data data/download",
    "noifi inspect": "noifi inspect capture.dat",
    "noifi scan": f"noifi scan capture-guard capture.dat {_ALLOW_STATUS_1}",
    "noifi watch": f"noifi watch capture-guard < capture.dat {_ALLOW_STATUS_1}",
    "Guard.fit": f"{_LIBRARY_COMMAND} fit",
    "Guard.check": f"{_LIBRARY_COMMAND} check",
    "noifi.audit": f"{_LIBRARY_COMMAND} audit",
    "noifi.compare": f"{_LIBRARY_COMMAND} compare",
    "studies run": f"python -m studies run models {_PROJECT_SIZE_OPTIONS} -S model=lenet,gru -S seed=0",
    "studies compare": f"python -m studies compare noifi-plus {_PROJECT_SIZE_OPTIONS} --seeds 1",
}


def read_stage_commands(project: Path) -> dict[str, str]:
    """Return the command of every stage in dvc.yaml, which lists the stages in topological order."""
    with Repo(str(project)) as repo:
        return {stage.name: stage.cmd for stage in repo.stage.load_file(str(project / "dvc.yaml"))}


def measure_commands(project: Path, scale: int) -> dict[str, Usage]:
    prepare_project(project, scale)
    usages = {}
    for name, command in {**read_stage_commands(project), **COMMANDS}.items():
        usages[name] = usage = measure_usage(command, cwd=project)
        print("{}x {}: {:.1f} s CPU, {:.1f} s wall, {:.0f} MB".format(scale, name, *usage), flush=True)
    return usages


def format_table_row(name: str, nominal: Usage, scaled: Usage) -> dict[str, str]:
    row = {"Job": f"`{name}`"}
    for heading, digits, *values in zip(
        ("CPU s", "Wall s", "Peak MB"), (1, 1, 0), nominal, scaled, strict=True
    ):
        row |= {
            f"{heading}, {scale}x": f"{value:.{digits}f}" for scale, value in zip(SCALES, values, strict=True)
        }
    return row | {
        "CPU growth": f"{scaled.cpu_seconds / nominal.cpu_seconds:.1f}",
        "Memory growth": f"{scaled.peak_mb / nominal.peak_mb:.1f}",
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        nominal, scaled = (
            measure_commands(Path(temporary_directory, f"{scale}x", "project"), scale) for scale in SCALES
        )
    rows = [format_table_row(name, nominal[name], scaled[name]) for name in nominal]
    write_bytes(RESULT_FILE, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode())
    print(f"Wrote {RESULT_FILE}")


if __name__ == "__main__":
    main()
