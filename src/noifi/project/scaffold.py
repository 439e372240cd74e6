"""`noifi init`: create a project."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from noifi.commands.read_settings import apply_read_overrides
from noifi.core.errors import NoifiError
from noifi.data.captures.options import DEFAULT_READ_OPTIONS
from noifi.project.pipeline import METHOD_DIRECTORIES, create_pipelines, dump_yaml, load_yaml
from noifi.project.source import PIPELINE, render_constraints

_COPIED_FILES = (
    "stages/exp-show.yaml",
    "studies/params.yaml",
    "recordings/README.md",
    "pretrained/none",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvc/plots/by-detector.json",
    ".dvcignore",
    ".gitattributes",
    ".gitignore",
)
_POINTER = '''"""The {name} come from the installed noifi. Modules of your own may lie beside this file."""

import sys
from pathlib import Path

from noifi.project import PIPELINE

__path__.append(str(PIPELINE / "{name}"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
'''
_CONTRACTS = '''"""noifi's contract tests, which find your methods by themselves."""

import sys

from noifi.project import PIPELINE

sys.path += [str(PIPELINE / "tests"), str(PIPELINE / "tests/methods")]

from test_attack_contract import *
from test_detector_contract import *
from test_model_contract import *
from tiny import *
'''
_README = """# A noifi project

`dvc repro` runs the pipeline that params.yaml describes, and writes `report.html`, `metrics/` and a
guard in `data/guard`. It runs the installed noifi; after installing another version, run `noifi upgrade`.
Add your own detectors and attacks under `src/noifi`, where `Guard.fit`, `audit` and `compare` find them too.

```sh
dvc repro preprocess             # check the labels and splits before any training
dvc repro guard                  # only what a guard needs
pip install pytest
pytest -k NAME                   # the contract tests, on one detector or attack
python -m studies compare NAME   # a detector against NoiFi; --size small is quicker
```

The docs are in noifi's repository, not here. Start with `docs/extending.md`.
"""


def list_static_files() -> dict[str, str]:
    """Return the text of each project file that does not depend on the params, by name."""
    return {
        **{name: (PIPELINE / name).read_text(encoding="utf-8") for name in _COPIED_FILES},
        "README.md": _README,
        "pytest.ini": "[pytest]\ntestpaths = tests\npythonpath = src .\n",
        "tests/test_contracts.py": _CONTRACTS,
        **{f"{name}/__init__.py": _POINTER.format(name=name) for name in ("stages", "studies")},
        **{f"{directory}/.gitkeep": "" for directory in METHOD_DIRECTORIES},
    }


def init_project(
    directory: Path, data: Path | None, label_selector: str | None = None, read_overrides: Sequence[str] = ()
) -> list[str]:
    """Create and commit a project for the recordings in `data`. Return the lines to show the user.

    `label_selector` and `read_overrides` are the arguments of `--labels` and `--read`.
    """
    if data is None and (label_selector or read_overrides):
        raise NoifiError("--labels and --read require --data")
    if shutil.which("git") is None:
        raise NoifiError("git is not installed, and DVC needs it")
    from noifi.data.custom.suggest import suggest_custom_options

    texts = {**list_static_files(), "constraints.txt": render_constraints()}
    # The pipeline would later replace its outputs without asking.
    reserved = {".git", "dvc.yaml", "params.yaml", "data", "metrics", "plots", "report.html", "dvc.lock"}
    reserved |= {Path(name).parts[0] for name in texts}
    if conflicts := sorted(name for name in reserved if os.path.lexists(directory / name)):
        raise NoifiError(f"{directory} already holds {', '.join(conflicts)}; choose a new directory")
    if data is not None and directory.resolve().is_relative_to(data.resolve()):
        raise NoifiError(f"{directory} lies inside the recordings in {data}; choose a directory outside them")

    params = load_yaml(PIPELINE / "params.yaml")
    lines: list[str] = []
    if data is not None:
        read_options = apply_read_overrides(DEFAULT_READ_OPTIONS, list(read_overrides)).model_dump(
            mode="json", include={override.partition("=")[0] for override in read_overrides}
        )
        options, lines = suggest_custom_options(data, label_selector, read_options)
        params.update(suite="full", dataset="custom", recordings=data.resolve().as_posix())
        params["datasets"]["custom"]["preprocess"].update(options)
    documents = {"params.yaml": params, **create_pipelines(params, directory)}
    texts |= {name: dump_yaml(document) for name, document in documents.items()}

    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".noifi-init-") as temporary:
        for name, text in texts.items():
            file = Path(temporary, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8", newline="\n")
        _create_first_commit(Path(temporary))
        # dvc.yaml is moved last: without it, an interrupted project does not look ready.
        for entry in sorted(Path(temporary).iterdir(), key=lambda entry: entry.name == "dvc.yaml"):
            entry.rename(directory / entry.name)
    return [*lines, f"Wrote a project to {directory}. Run `dvc repro` there."]


def _create_first_commit(directory: Path) -> None:
    def run_git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True)

    run_git("init")
    has_identity = run_git("var", "GIT_COMMITTER_IDENT").returncode == 0
    identity = [] if has_identity else ["-c", "user.name=noifi", "-c", "user.email=noifi@localhost"]
    for command in ["add", "--all"], [*identity, "commit", "--message", "Start a noifi project"]:
        result = run_git(*command)
        if result.returncode:
            raise NoifiError(f"git could not make the first commit: {result.stderr.strip()}")
