"""Resumable HTTP downloads and sparse git checkouts."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from noifi.core.errors import NoifiError
from noifi.core.progress import track_progress

RETRY_DELAYS = (1, 3, 9, 27)
_TIMEOUT_SECONDS = 60
_MEBIBYTE = 1 << 20
_RETRYABLE_STATUS_CODES = {408, 429, 500, 502, 503, 504}
_MAX_RETRY_AFTER_SECONDS = 900
# Check files out byte for byte, and abort stalled connections.
_GIT_SETTINGS = (
    "core.autocrlf=false",
    "core.symlinks=false",
    "http.lowSpeedLimit=1000",
    "http.lowSpeedTime=60",
)
# Inside a git hook these variables point at the user's repository, so they must not be inherited.
_GIT_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)


def fetch_url(url: str, target: Path) -> None:
    """Download `url` to `target`, resuming after transient errors and honouring `Retry-After`."""
    target.touch()
    delays = iter(RETRY_DELAYS)
    max_downloaded_bytes = 0
    while True:
        try:
            return _fetch_remaining_bytes(url, target)
        except requests.RequestException as error:
            if target.stat().st_size > max_downloaded_bytes:
                # A long download may disconnect often, so progress resets the retry count.
                max_downloaded_bytes = target.stat().st_size
                delays = iter(RETRY_DELAYS)
            delay = next(delays, None)
            is_permanent = (
                error.response is not None and error.response.status_code not in _RETRYABLE_STATUS_CODES
            )
            if delay is None or is_permanent or isinstance(error, ValueError):
                raise NoifiError(f"could not download {url}: {error}") from None
            retry_after = _parse_retry_after(error.response)
            if retry_after > _MAX_RETRY_AFTER_SECONDS:
                raise NoifiError(
                    f"could not download {url}: Retry-After is {retry_after / 60:.0f} minutes "
                    f"(limit {_MAX_RETRY_AFTER_SECONDS // 60})"
                ) from None
            time.sleep(max(delay, retry_after))


def _parse_retry_after(response: requests.Response | None) -> float:
    try:
        return 0 if response is None else Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0


def reject_html_page(file: Path, origin: str) -> None:
    """Raise `NoifiError` if `file` starts like an HTML document. `origin` identifies it in the message."""
    with file.open("rb") as content:
        prefix = content.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if prefix.startswith((b"<!doctype html", b"<html")):
        raise NoifiError(f"{origin} is an HTML page, not the dataset: probably a login, quota or error page")


def _fetch_remaining_bytes(url: str, target: Path) -> None:
    offset = target.stat().st_size
    # `Range` offsets refer to the stored bytes, so content encoding must be disabled.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        resumed = response.status_code == requests.codes.partial_content
        chunk_count = -(-int(response.headers.get("Content-Length", 0)) // _MEBIBYTE) or None
        with target.open("ab" if resumed else "wb") as file:
            for chunk in track_progress(
                response.iter_content(_MEBIBYTE), f"{target.name} (MiB)", chunk_count
            ):
                file.write(chunk)


def fetch_git_files(url: str, commit: str, patterns: Sequence[str], directory: Path) -> None:
    """Check out the files matching `patterns` from repository `url` at `commit` into `directory`.

    Only those files are transferred, and git verifies each against the commit.
    """
    with tempfile.TemporaryDirectory(dir=directory, ignore_cleanup_errors=True) as git_directory:
        path_options = (f"--git-dir={Path(git_directory).resolve()}", f"--work-tree={directory.resolve()}")
        try:
            _run_git(*path_options, "init")
            _run_git(*path_options, "remote", "add", "origin", url)
            _run_git(
                *path_options, "sparse-checkout", "set", "--no-cone", *(f"/{pattern}" for pattern in patterns)
            )
            _run_git(*path_options, "fetch", "--depth=1", "--filter=blob:none", "origin", commit, retry=True)
            _run_git(*path_options, "checkout", "--force", commit, retry=True)
        except subprocess.CalledProcessError as error:
            raise NoifiError(f"could not fetch {url}: {' '.join(error.stderr.split())}") from None


def _run_git(*arguments: str, retry: bool = False) -> None:
    command = ["git", *(part for setting in _GIT_SETTINGS for part in ("-c", setting)), *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _GIT_REPOSITORY_VARIABLES}
    environment["GIT_TERMINAL_PROMPT"] = "0"
    for delay in (*(RETRY_DELAYS if retry else ()), None):
        result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if delay is None or result.returncode == 0:
            return result.check_returncode()
        time.sleep(delay)
