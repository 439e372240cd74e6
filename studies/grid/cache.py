"""The result cache of studies: verified on every read, with least-recently-used eviction."""

import hashlib
import json
import platform
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from noifi.core.files import write_directory_atomically, write_json
from noifi.project.source import compute_digest, list_library_versions

CACHE_DIRECTORY = Path("data/study-cache")


class Entry(NamedTuple):
    path: Path
    digest: str
    seconds: float
    """The time that it took to compute."""


def describe_environment() -> str:
    """Return the library versions and the device, on which the last digits of a result depend."""
    import torch

    if torch.cuda.is_available():
        device = torch.cuda.get_device_name()
    else:
        device = f"{platform.machine()} {sorted(torch.cpu.get_capabilities().items())}"
    return json.dumps([list_library_versions(), device])


def write_environment(output: Path) -> None:
    output.write_text(describe_environment(), encoding="utf-8")


def compute_key(call: str, inputs: list[Entry], environment: str, thread_count: int) -> str:
    """`environment` covers the source digest, the library versions and the device."""
    parts = [call, [entry.digest for entry in inputs], environment, thread_count]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def read_entry(key: str) -> Entry | None:
    """Return None if the entry is missing, or if its content no longer matches its digest."""
    directory = CACHE_DIRECTORY.resolve() / key
    try:
        entry = Entry(directory / "result", **json.loads((directory / "entry.json").read_bytes()))
        if _hash_result(entry.path) != entry.digest:
            return None
    except (OSError, ValueError, TypeError):
        return None
    directory.touch()
    return entry


def get_or_create_entry(key: str, write_result: Callable[[Path], float | None]) -> Entry:
    """On a miss, call `write_result(path)`. It may return the seconds to record instead of its duration."""
    directory = CACHE_DIRECTORY.resolve() / key
    with FileLock(CACHE_DIRECTORY / "locks" / key):
        if entry := read_entry(key):
            return entry
        with write_directory_atomically(directory) as temporary:
            start_time = time.perf_counter()
            seconds = write_result(temporary / "result") or time.perf_counter() - start_time
            digest = _hash_result(temporary / "result")
            write_json(temporary / "entry.json", {"digest": digest, "seconds": seconds})
    return Entry(directory / "result", digest, seconds)


def evict_entries(max_bytes: float) -> None:
    total_bytes = 0
    directories = [file.parent for file in CACHE_DIRECTORY.glob("[!.]*/entry.json")]
    for directory in sorted(directories, key=lambda directory: -directory.stat().st_mtime_ns):
        total_bytes += sum(file.stat().st_size for file in directory.rglob("*"))
        if total_bytes > max_bytes:
            shutil.rmtree(directory, ignore_errors=True)


def _hash_result(path: Path) -> str:
    return compute_digest({file.relative_to(path).as_posix(): file for file in (path, *path.rglob("*"))})
