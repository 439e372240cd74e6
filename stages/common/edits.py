"""Fail a stage whose code or params change while it runs.

DVC hashes a stage's dependencies after its command ends, so it would record the result under the wrong hash.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from noifi.core.errors import NoifiError

if TYPE_CHECKING:
    from dvc.stage import Stage

_PARAMS_FILE = Path("params.yaml")


@contextmanager
def reject_concurrent_edits() -> Iterator[None]:
    if "DVC_STAGE" not in os.environ:
        yield
        return
    params_text = _PARAMS_FILE.read_text(encoding="utf-8")
    change_times = _read_change_times()
    try:
        yield
    except SystemExit as exit_request:
        # Typer ends every command with SystemExit.
        if exit_request.code:
            raise
    edited_files = {path for path, _ in change_times.items() ^ _read_change_times().items()}
    if edited_files and (edited := _find_edited_dependencies(edited_files, params_text)):
        raise NoifiError(f"{edited[0]} changed while the stage ran, so its result is discarded; run it again")


def reject_stale_params() -> None:
    """Fail if an upstream stage ran with other params, as when params.yaml is edited between two stages."""
    if "DVC_STAGE" not in os.environ:
        return
    import networkx

    stage = _load_current_stage()
    for upstream in networkx.descendants(stage.repo.index.graph, stage):
        # `check` reads every param, and computes no result.
        for dependency in () if upstream.frozen or upstream.name == "check" else upstream.params:
            if changed := dependency.status().get(str(dependency)):
                raise NoifiError(
                    f"{min(changed)} changed after stage {upstream.name} ran; run `dvc repro` again"
                )


def _read_change_times() -> dict[Path, int]:
    """Unlike a hash, the change time also reveals an edit that was undone."""
    files = [_PARAMS_FILE, Path("constraints.txt"), *Path("src").rglob("*"), *Path("stages").rglob("*")]
    return {file: file.stat().st_ctime_ns for file in files if file.is_file() and file.suffix != ".pyc"}


def _find_edited_dependencies(edited_files: set[Path], earlier_params_text: str) -> list[str]:
    from dvc.utils.flatten import flatten
    from dvc.utils.serialize import parse_yaml

    stage = _load_current_stage()
    code_paths = [dependency.def_path for dependency in stage.deps if dependency not in stage.params]
    edited = [str(file) for file in edited_files if any(map(file.is_relative_to, code_paths))]
    earlier, current = (
        flatten(parse_yaml(text, _PARAMS_FILE))
        for text in (earlier_params_text, _PARAMS_FILE.read_text(encoding="utf-8"))
    )
    for dependency in stage.params:
        # A dependency without keys covers the whole file.
        prefixes = tuple(f"{key}." for key in dependency.params) or ("",)
        keys = [key for key in earlier.keys() | current.keys() if f"{key}.".startswith(prefixes)]
        edited += [key for key in keys if earlier.get(key) != current.get(key)]
    return sorted(edited)


def _load_current_stage() -> "Stage":
    from dvc.repo import Repo

    return next(stage for stage in Repo().index.stages if stage.addressing == os.environ["DVC_STAGE"])
