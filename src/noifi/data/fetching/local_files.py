"""Listing of the user's local files.

The files are not copied. The raw directory stores their checksums, so a change invalidates later stages.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from noifi.data.fetching.digests import build_inventory


def list_visible_files(directory: Path) -> list[Path]:
    """Return the sorted files under `directory`, excluding hidden, system and editor files.

    A symbolic link is followed unless it points to an ancestor or to a directory that is already listed.
    """
    files = []
    visited: set[Path] = set()
    roots = [directory]
    for root in roots:
        if root != directory and any(
            ancestor.resolve().is_relative_to(root.resolve())
            for ancestor in root.parents
            if ancestor.is_relative_to(directory)
        ):
            continue
        for parent, subdirectories, file_names in os.walk(root):
            if Path(parent).resolve() in visited:
                subdirectories.clear()
                continue
            visited.add(Path(parent).resolve())
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__")))
            roots += [Path(parent, name) for name in subdirectories if Path(parent, name).is_symlink()]
            files += [Path(parent, name) for name in file_names if not name.startswith((".", "~$"))]
    return sorted((file for file in files if file.is_file()), key=Path.as_posix)


def write_inventory(raw: Path, recordings: Path, files: Iterable[Path]) -> None:
    """Write the checksums of `files`, with paths relative to `recordings`, to `raw/inventory.txt`."""
    (raw / "inventory.txt").write_bytes(build_inventory(recordings, files))
