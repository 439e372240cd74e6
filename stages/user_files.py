"""Make the user's own files visible to DVC, and keep them out of git."""

import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from noifi.core.errors import NoifiError
from noifi.core.files import write_bytes
from noifi.project.pipeline import find_linked_directories
from stages.common.params import Params, read_yaml


def prepare_user_files(params: Params, output: Path) -> None:
    workspace = Path(os.environ.get("DVC_ROOT", "")).resolve()
    for path in filter(None, [Path(params.recordings), params.initial_weights]):
        _create_workspace_links(workspace / path, path)
        _add_to_gitignore(path)

    for linked_directory in find_linked_directories(dict(params), Path()):
        if linked_directory not in read_yaml(Path("dvc.yaml"))["stages"]["download"]["deps"]:
            raise NoifiError(
                f"recordings: DVC does not follow the link {linked_directory}; "
                "add that path to the deps of the stage `download` in dvc.yaml"
            )

    # A manifest may lie outside `recordings`. DVC hashes it through this link, which no stage depends on.
    # The link is not cached, so `check` also runs in every temporary copy of the project.
    link = output / "manifest"
    output.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    manifest = workspace / params.recordings / (params.data.preprocess.get("manifest") or "")
    if manifest.is_file():
        link.symlink_to(manifest)
    else:
        link.write_text("No manifest is used.\n")
    write_bytes(output / "manifest.sha256", hashlib.sha256(link.read_bytes()).hexdigest().encode())


def _create_workspace_links(source: Path, path: Path) -> None:
    """`dvc exp run --temp` and `--queue` work in a copy that lacks untracked files."""

    def create_link(source_file: str, link: str) -> None:
        with suppress(FileExistsError):
            Path(link).symlink_to(source_file)

    if not source.exists() or source.resolve() == path.resolve():
        return
    if path.is_dir():
        shutil.copytree(source, path, copy_function=create_link, dirs_exist_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        create_link(str(source), str(path))


def _add_to_gitignore(path: Path) -> None:
    """`dvc exp run` commits every dependency that git does not ignore, and `dvc exp push` would upload it."""
    relative_path = Path(os.path.relpath(path)).as_posix()
    command = ["git", "ls-files", "--others", "--exclude-standard", "--", f":(literal){relative_path}"]
    if subprocess.run(command, capture_output=True).stdout:
        pattern = "".join(f"\\{letter}" if letter in "\\*?[ " else letter for letter in relative_path)
        with Path(".gitignore").open("a", encoding="utf-8") as file:
            file.write(f"\n/{pattern}\n")
