"""Atomic writes: an interrupted write never leaves partial output at the destination path."""

import glob
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file path that replaces `path` only if the block succeeds."""
    with _create_temporary_directory(path) as temporary_directory:
        yield temporary_directory / path.name
        (temporary_directory / path.name).replace(path)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary directory that replaces `path` only if the block succeeds.

    Intended for stage outputs: an existing directory at `path` is deleted.
    """
    with _create_temporary_directory(path) as temporary_directory:
        yield temporary_directory
        _delete_directory(path, _make_temporary_path(path))
        temporary_directory.rename(path)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating parent directories as needed."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    """Write `content` to `path` atomically as indented JSON. NaN and infinity raise `ValueError`."""
    write_bytes(path, f"{json.dumps(content, indent=2, allow_nan=False)}\n".encode())


@contextmanager
def _create_temporary_directory(path: Path) -> Iterator[Path]:
    # Delete the temporary directories of killed processes, which can hold gigabytes.
    for stale_directory in list(path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.partial")):
        _delete_directory(stale_directory, _make_temporary_path(path))
    temporary_directory = _make_temporary_path(path)
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _make_temporary_path(path: Path) -> Path:
    # A sibling of `path`, because a rename is atomic only within one file system.
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _delete_directory(directory: Path, temporary_path: Path) -> None:
    """Delete `directory`, renaming it first so that a partial deletion never keeps the original name."""
    with suppress(FileNotFoundError):
        directory.rename(temporary_path)
        shutil.rmtree(temporary_path)
