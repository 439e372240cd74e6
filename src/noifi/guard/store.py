"""Read and write a guard directory: the manifest `guard.json` and the artifacts whose checksums it lists.

Artifacts are content-addressed and the manifest is replaced last, atomically. An interrupted save
therefore leaves the previous guard intact.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from noifi.core.errors import NoifiError
from noifi.core.files import write_bytes, write_directory_atomically, write_json
from noifi.guard.migration import FORMAT_VERSION, migrate_metadata, validate_format_version

MANIFEST_FILE_NAME = "guard.json"
_REQUIRED_ARTIFACTS = ("graph.onnx", "detector.safetensors")
_ALL_ARTIFACTS = (*_REQUIRED_ARTIFACTS, "opinion.safetensors", "profiles.npy", "spectra.npy")
_MAX_MANIFEST_BYTES = 64 * 2**20
_CHECKSUM_PREFIX_LENGTH = 12


def compute_guard_checksum(metadata: dict[str, Any], artifacts: dict[str, bytes]) -> str:
    """Return the checksum that `write_guard` stores in the manifest. It covers all artifacts."""
    return _build_manifest(metadata, artifacts)["checksum"]


def write_guard(directory: Path, metadata: dict[str, Any], artifacts: dict[str, bytes]) -> None:
    """Write the manifest fields `metadata` and `artifacts` to `directory`, replacing any guard in it."""
    with _lock_directory(directory, for_writing=True):
        if not directory.exists():
            with write_directory_atomically(directory) as temporary_directory:
                _write_files(temporary_directory, metadata, artifacts)
            return
        if not directory.is_dir():
            raise NoifiError(f"{directory} is a file; a guard is saved as a directory")
        prefix_pattern = "[0-9a-f]" * _CHECKSUM_PREFIX_LENGTH
        old_paths = {path for name in _ALL_ARTIFACTS for path in directory.glob(f"{prefix_pattern}.{name}")}
        other_paths = set(directory.iterdir()) - old_paths - set(directory.glob(".*.partial"))
        contains_guard = bool(old_paths) and directory / MANIFEST_FILE_NAME in other_paths
        if other_paths and not contains_guard:
            raise NoifiError(
                f"{directory} contains other files and no guard; save to a new or empty directory"
            )
        new_paths = _write_files(directory, metadata, artifacts)
        for stale_path in old_paths - new_paths:
            stale_path.unlink()


def read_guard(directory: Path) -> tuple[dict[str, Any], dict[str, bytes], str]:
    """Verify all checksums; return the migrated manifest fields, the artifacts and the guard's checksum."""
    with _lock_directory(directory, for_writing=False):
        metadata, guard_checksum = _read_manifest(directory)
        checksums = metadata.pop("files", None)
        if not (
            isinstance(checksums, dict) and set(_REQUIRED_ARTIFACTS) <= set(checksums) <= set(_ALL_ARTIFACTS)
        ):
            raise NoifiError(
                f"{directory / MANIFEST_FILE_NAME} is corrupt: 'files' does not list a guard's artifacts"
            )
        artifacts = {}
        for name, checksum in checksums.items():
            path = directory / Path(_format_file_name(name, str(checksum))).name
            if not path.is_file():
                raise NoifiError(f"{path} is missing from the guard")
            artifacts[name] = path.read_bytes()
            if hashlib.sha256(artifacts[name]).hexdigest() != checksum:
                raise NoifiError(f"{path} is corrupt: checksum mismatch")
    return metadata, artifacts, guard_checksum


def _read_manifest(directory: Path) -> tuple[dict[str, Any], str]:
    path = directory / MANIFEST_FILE_NAME
    if directory.is_file():
        raise NoifiError(f"{directory} is not a saved guard: it is a file; pass the guard's directory")
    if not path.is_file():
        raise NoifiError(f"{directory} is not a saved guard: it has no {MANIFEST_FILE_NAME}")
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise NoifiError(f"{path} is corrupt: its size exceeds {_MAX_MANIFEST_BYTES >> 20} MB")
    try:
        metadata = json.loads(path.read_bytes())
        version = metadata["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise NoifiError(f"{path} is corrupt: expected a JSON object with 'format_version'") from None
    validate_format_version(version, path)
    stored_checksum = metadata.pop("checksum", None)
    if stored_checksum != _compute_manifest_checksum(metadata):
        raise NoifiError(f"{path} is corrupt or was edited: checksum mismatch")
    del metadata["format_version"]
    return migrate_metadata(metadata, version), stored_checksum


def _build_manifest(metadata: dict[str, Any], artifacts: dict[str, bytes]) -> dict[str, Any]:
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in artifacts.items()}
    manifest = {"format_version": FORMAT_VERSION, "files": checksums, **metadata}
    return {**manifest, "checksum": _compute_manifest_checksum(manifest)}


def _write_files(directory: Path, metadata: dict[str, Any], artifacts: dict[str, bytes]) -> set[Path]:
    """Write the artifacts, then the manifest. Return the artifact paths."""
    manifest = _build_manifest(metadata, artifacts)
    paths = {name: directory / _format_file_name(name, manifest["files"][name]) for name in artifacts}
    for name, content in artifacts.items():
        write_bytes(paths[name], content)
    write_json(directory / MANIFEST_FILE_NAME, manifest)
    return set(paths.values())


@contextmanager
def _lock_directory(directory: Path, for_writing: bool) -> Iterator[None]:
    """Hold an exclusive (writing) or shared (reading) lock, and convert `OSError` to `NoifiError`.

    The lock is on the parent directory, which exists before the first save and leaves no stale lock file.
    """
    try:
        with ExitStack() as cleanup:
            parent_directory = Path(os.path.realpath(directory)).parent
            if for_writing:
                parent_directory.mkdir(parents=True, exist_ok=True)
            # Windows and some network file systems cannot lock a directory. There, a race ends in an error.
            with suppress(ImportError, OSError):
                import fcntl

                descriptor = os.open(parent_directory, os.O_RDONLY)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if for_writing else fcntl.LOCK_SH)
            yield
    except OSError as error:
        raise NoifiError(f"{directory} cannot be {'saved' if for_writing else 'read'}: {error}") from None


def _format_file_name(artifact_name: str, checksum: str) -> str:
    return f"{checksum[:_CHECKSUM_PREFIX_LENGTH]}.{artifact_name}"


def _compute_manifest_checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
