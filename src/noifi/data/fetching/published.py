"""Download of published datasets. Source priority: local copy in `recordings`, mirror, publisher."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from noifi.core.errors import NoifiError
from noifi.data.fetching.archives import extract_archive
from noifi.data.fetching.digests import verify_digest
from noifi.data.fetching.transfer import fetch_git_files, fetch_url, reject_html_page


def download_repository(
    dataset: str,
    raw: Path,
    recordings: Path,
    url: str,
    commit: str,
    patterns: Sequence[str],
    digest: str | None,
    suffix: str = ".tar.gz",
) -> None:
    """Write the files that match `patterns`, from git repository `url` at `commit`, to `raw`.

    A local or mirrored archive is named `dataset + suffix`. `digest` covers the names and contents of the
    selected files, so it is the same for every source.
    """
    local_copy = recordings / f"{dataset}{suffix}"
    with _create_temporary_directory(raw) as temporary_directory, _suggest_manual_download(local_copy):
        archive, origin = _locate_copy(dataset, local_copy, temporary_directory, suffix)
        if archive:
            reject_html_page(archive, origin)
            extract_archive(archive, raw, patterns, origin)
        else:
            print(f"Fetching {dataset} from {url}", flush=True)
            fetch_git_files(url, commit, patterns, raw)
    verify_digest(raw, digest, dataset, origin or url)


def download_file(
    dataset: str,
    raw: Path,
    recordings: Path,
    url: str | None,
    name: str,
    patterns: Sequence[str],
    digest: str | None,
    publisher_page: str = "its publisher",
) -> None:
    """Download the published file `name` from `url`, and extract the members matching `patterns` to `raw`.

    If `name` is itself in `patterns`, the file is copied instead. `digest` covers the published file.
    If `url` is None, a local or mirrored copy is required, and the error refers to `publisher_page`.
    """
    local_copy = recordings / name
    with _create_temporary_directory(raw) as temporary_directory:
        with _suggest_manual_download(local_copy):
            file, origin = _locate_copy(dataset, local_copy, temporary_directory)
            if file is None:
                if url is None:
                    raise NoifiError(f"{dataset} has no working download URL: get it from {publisher_page}")
                file = temporary_directory / name
                origin = url
                fetch_url(url, file)
            reject_html_page(file, origin)
            if file.name != name and not name.endswith(".tar.gz"):
                extract_archive(file, temporary_directory, [name], origin)
                file = temporary_directory / name
        verify_digest(file, digest, dataset, origin)
        if name in patterns:
            shutil.copyfile(file, raw / name)
        else:
            extract_archive(file, raw, patterns, origin)


def _locate_copy(
    dataset: str, local_copy: Path, temporary_directory: Path, suffix: str = ".tar.gz"
) -> tuple[Path | None, str]:
    """Return the path and origin of the local copy if it exists, and otherwise those of the mirror's."""
    if local_copy.is_file():
        return local_copy, str(local_copy)
    return _fetch_from_mirror(dataset, temporary_directory, suffix)


def _fetch_from_mirror(dataset: str, temporary_directory: Path, suffix: str) -> tuple[Path | None, str]:
    """Return the path and origin of the archive in `NOIFI_MIRROR`, or `(None, "")` if that is unset."""
    mirror = os.environ.get("NOIFI_MIRROR")
    name = f"{dataset}{suffix}"
    if not mirror:
        return None, ""
    if mirror.startswith(("http://", "https://")):
        url = f"{mirror.rstrip('/')}/{name}"
        fetch_url(url, temporary_directory / name)
        return temporary_directory / name, url
    archive = Path(mirror) / name
    # A relative path would resolve differently in each of DVC's temporary copies of the project.
    if not archive.is_absolute():
        raise NoifiError(f"NOIFI_MIRROR must be an absolute directory path or an http(s) URL, got {mirror!r}")
    if not archive.is_file():
        raise NoifiError(f"NOIFI_MIRROR: {archive} does not exist; unset it to use the publisher")
    return archive, str(archive)


@contextmanager
def _create_temporary_directory(raw: Path) -> Iterator[Path]:
    # Use the file system of `raw`: the system's temporary directory may be RAM-backed.
    with tempfile.TemporaryDirectory(dir=raw) as directory:
        yield Path(directory)


@contextmanager
def _suggest_manual_download(local_copy: Path) -> Iterator[None]:
    try:
        yield
    except NoifiError as error:
        if local_copy.is_file():
            raise
        raise NoifiError(f"{error}. To use a manually downloaded copy, save it as {local_copy}") from None
