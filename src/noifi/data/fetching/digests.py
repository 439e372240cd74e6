"""Checksums of files and directories."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from noifi.core.errors import NoifiError
from noifi.core.progress import track_progress

Digest = Annotated[str, Field(pattern=r"^(sha256:[0-9a-f]{64}|md5:[0-9a-f]{32})$")]


def compute_file_digest(file: Path, algorithm: str = "sha256") -> str:
    """Return the hexadecimal `algorithm` digest of `file`."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, algorithm).hexdigest()


def build_inventory(directory: Path, files: Iterable[Path]) -> bytes:
    """Return `sha256sum`-format lines for `files`, sorted by path relative to `directory`."""
    names = sorted(file.relative_to(directory).as_posix() for file in files)
    lines = (
        f"{compute_file_digest(directory / name)}  {name}\n" for name in track_progress(names, "checking")
    )
    return "".join(lines).encode(errors="surrogateescape")


def verify_digest(path: Path, expected: str | None, dataset: str, origin: str) -> None:
    """Raise `NoifiError` unless `path` has the digest `expected`. If that is None, print the digest.

    A directory is hashed through its inventory, so its digest does not depend on the archive format.
    """
    algorithm = (expected or "sha256").partition(":")[0]
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        actual = f"{algorithm}:{hashlib.new(algorithm, build_inventory(path, files)).hexdigest()}"
    else:
        actual = f"{algorithm}:{compute_file_digest(path, algorithm)}"
    parameter = f"datasets.{dataset}.download.digest"
    if expected is None:
        print(f"{dataset} has no expected digest. To pin this copy, set {parameter} to {actual}")
    elif actual != expected:
        raise NoifiError(
            f"{origin} has digest {actual}, expected {expected}: it is corrupt or a different version. "
            f"If you trust it, set {parameter} to its digest"
        )
