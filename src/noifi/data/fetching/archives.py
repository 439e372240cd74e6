"""Selective extraction from tar and zip archives. The format is detected from the content."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from noifi.core.errors import NoifiError
from noifi.core.progress import track_progress


def extract_archive(archive: Path, output_directory: Path, patterns: Sequence[str], origin: str) -> None:
    """Extract the members of `archive` that match a glob in `patterns` into `output_directory`.

    Links and device files are never created. `origin` identifies the archive in error messages.
    """
    has_match = False
    try:
        for name, content in track_progress(_iter_members(archive), "unpacking"):
            path = PurePosixPath(name)
            # Windows path rules are stricter: they also recognize drive letters and backslashes.
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise NoifiError(f"{origin}: member {name!r} is outside the extraction directory")
            # macOS adds a hidden metadata file, "._name", for each file.
            if not path.name.startswith(".") and any(fnmatchcase(str(path), pattern) for pattern in patterns):
                (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
                with (output_directory / path).open("wb") as file:
                    shutil.copyfileobj(content, file)
                has_match = True
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError):
        raise NoifiError(f"{origin} is corrupt, truncated, or not a tar or zip archive") from None
    if not has_match:
        raise NoifiError(f"{origin} contains no file matching {' or '.join(patterns)}")


def _iter_members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content
    else:
        with zipfile.ZipFile(archive) as zip_file:
            for entry in zip_file.infolist():
                if not entry.is_dir():
                    with zip_file.open(entry) as content:
                        yield entry.filename, content
