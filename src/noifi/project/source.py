"""Identify the installed code, and pin it in a project's constraints.txt, on which every stage depends."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from noifi.core.errors import NoifiError

_PACKAGE = Path(__file__).parents[1]
PIPELINE = _PACKAGE / "pipeline" if (_PACKAGE / "pipeline").is_dir() else _PACKAGE.parents[1]
"""The directory of the stages, studies and contract tests: inside a wheel, or the root of a checkout."""
_PIN_HEADER = "# `noifi upgrade` rewrites everything below this line. A change here reruns every stage.\n"


def compute_digest(files: Mapping[str, Path]) -> str:
    """Return the SHA-256 of the names and contents of `files`. Entries that are not files are skipped."""
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        if path.is_file():
            with path.open("rb") as file:
                digest.update(
                    name.encode(errors="surrogateescape") + hashlib.file_digest(file, "sha256").digest()
                )
    return digest.hexdigest()


def list_source_files(*, with_project: bool = False) -> dict[str, Path]:
    """Return the installed source files by their path in a checkout.

    With `with_project`, the modules of the project in the working directory are added.
    """
    roots = [("src/noifi", _PACKAGE), ("stages", PIPELINE / "stages"), ("studies", PIPELINE / "studies")]
    files = {}
    if with_project:
        roots += [(name, Path(name)) for name in ("src", "stages", "studies", "benchmarks")]
        files = {file.name: file for file in Path().glob("*.py")}
    for prefix, root in roots:
        for file in root.rglob("*"):
            name = f"{prefix}/{file.relative_to(root).as_posix()}"
            is_source = file.suffix in (".py", ".jinja") or (root == Path("src") and file.suffix != ".pyc")
            # A project's `__init__.py` files only point to the installed ones.
            is_pointer = name in files and file.name == "__init__.py"
            if is_source and not is_pointer and file.is_file() and not name.startswith("src/noifi/pipeline/"):
                files[name] = file
    return files


def list_library_versions() -> list[str]:
    """Return a `name==version` line for each installed requirement of noifi, without its extras."""
    lines = []
    for requirement in metadata.requires("noifi") or []:
        name = re.split(r"[^\w.-]", requirement)[0]
        with suppress(metadata.PackageNotFoundError):
            lines += [] if "extra ==" in requirement else [f"{name}=={metadata.version(name)}"]
    return sorted(lines)


def render_constraints(existing_text: str = "") -> str:
    """Return a project's constraints.txt. The user's own lines in `existing_text` are kept."""
    user_lines = existing_text.partition(_PIN_HEADER)[0].splitlines()
    return "\n".join([*user_lines, _PIN_HEADER + _describe_installation(), *list_library_versions(), ""])


def require_pinned_version() -> None:
    """Fail in a project whose constraints.txt does not name the installed noifi. A checkout needs no pin."""
    if Path("src/noifi/__init__.py").exists() or not Path("dvc.yaml").exists():
        return
    constraints = Path("constraints.txt")
    if not constraints.exists() or _describe_installation() not in constraints.read_text(encoding="utf-8"):
        raise NoifiError("this project was set up for another version of noifi; run `noifi upgrade` in it")


def _describe_installation() -> str:
    return f"noifi=={metadata.version('noifi')}  # source sha256:{compute_digest(list_source_files())}"
