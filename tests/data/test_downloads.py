import hashlib
import subprocess
import time
import zipfile
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest

from noifi.core.errors import NoifiError
from noifi.data.fetching import published
from noifi.data.sources import ut_har
from tests.data.conftest import RAW

MEBIBYTE = 1 << 20
LARGE_PAYLOAD = np.random.default_rng(0).bytes(5 * MEBIBYTE)
TRACE = "height_factor_activity_data/60_rawdata/csi_a1_1.dat"
# Contains line endings that git would convert with core.autocrlf enabled.
FILES = {TRACE: b"first\nsecond\n", "README.md": b"unwanted"}


def compute_digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


INVENTORY_DIGEST = compute_digest(f"{hashlib.sha256(FILES[TRACE]).hexdigest()}  {TRACE}\n".encode())


def read_raw_files():
    return {file.relative_to(RAW).as_posix(): file.read_bytes() for file in RAW.rglob("*") if file.is_file()}


def is_download_rejected(project, message, dataset, **options):
    """Expect an error that matches `message`, and return whether the download left no files."""
    with pytest.raises(NoifiError, match=message):
        project.download(dataset, **options)
    return not list(RAW.parent.iterdir())


@pytest.fixture
def repository(tmp_path):
    """Download options for a local repository whose HEAD is ahead of the pinned commit."""
    directory = tmp_path / "repository"
    (directory / TRACE).parent.mkdir(parents=True)

    def run_git(*arguments):
        command = ["git", "-C", directory, "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    run_git("init")
    run_git("config", "uploadpack.allowFilter", "true")
    for files in (FILES, {TRACE: b"changed"}):
        for name, content in files.items():
            (directory / name).write_bytes(content)
        run_git("add", ".")
        run_git("commit", "--no-verify", "--no-gpg-sign", "-m", "data")
    return {"url": directory.as_uri(), "commit": run_git("rev-parse", "HEAD~"), "digest": INVENTORY_DIGEST}


def test_repository_checkout_selects_patterns_at_pinned_commit(project, repository):
    project.download("wiar", **repository)
    assert read_raw_files() == {TRACE: FILES[TRACE]}


def test_missing_commit_raises(project, repository):
    assert is_download_rejected(
        project, r"could not fetch .* manually downloaded", "wiar", **repository | {"commit": "1" * 40}
    )


@pytest.mark.parametrize("source", ["directory", "url", "local"])
def test_digest_is_independent_of_source(project, http_server, build_tar, monkeypatch, tmp_path, source):
    http_server.files["/wiar.tar.gz"] = build_tar(FILES)
    ((project.recordings if source == "local" else tmp_path) / "wiar.tar.gz").write_bytes(build_tar(FILES))
    monkeypatch.setenv("NOIFI_MIRROR", http_server.url if source == "url" else str(tmp_path))
    assert is_download_rejected(
        project, f"has digest {INVENTORY_DIGEST}, .* datasets.wiar.download.digest", "wiar"
    )
    project.download("wiar", digest=INVENTORY_DIGEST)
    assert read_raw_files() == {TRACE: FILES[TRACE]}


def test_single_file_is_extracted_from_mirror_archive(project, build_tar, monkeypatch, tmp_path):
    Path("pneumoniamnist.tar.gz").write_bytes(build_tar({"pneumoniamnist_64.npz": b"images"}))
    monkeypatch.setenv("NOIFI_MIRROR", str(tmp_path))
    project.download("pneumoniamnist", digest=compute_digest(b"images"))
    assert read_raw_files() == {"pneumoniamnist_64.npz": b"images"}


def test_mirror_rejects_relative_path_and_missing_archive(project, monkeypatch, tmp_path):
    monkeypatch.setenv("NOIFI_MIRROR", "mirror")
    assert is_download_rejected(project, "NOIFI_MIRROR must be an absolute directory", "wiar")
    monkeypatch.setenv("NOIFI_MIRROR", str(tmp_path))
    assert is_download_rejected(project, "wiar.tar.gz does not exist", "wiar")


@pytest.mark.parametrize("supports_range", [True, False])
def test_interrupted_download_resumes_or_restarts(project, http_server, supports_range):
    http_server.files["/file"] = LARGE_PAYLOAD
    http_server.supports_range = supports_range
    http_server.error_statuses = [503]
    http_server.truncate_after = [MEBIBYTE, 2 * MEBIBYTE]
    project.download("pneumoniamnist", url=f"{http_server.url}/file", digest=compute_digest(LARGE_PAYLOAD))
    assert read_raw_files() == {"pneumoniamnist_64.npz": LARGE_PAYLOAD}
    assert http_server.ranges == [
        None,
        None,
        f"bytes={MEBIBYTE}-",
        f"bytes={(3 if supports_range else 2) * MEBIBYTE}-",
    ]


def test_retries_are_bounded_and_skip_404(project, http_server):
    assert is_download_rejected(project, "404", "pneumoniamnist", url=f"{http_server.url}/file")
    assert len(http_server.ranges) == 1
    http_server.error_statuses = [503] * 9
    assert is_download_rejected(
        project, r"503.*pneumoniamnist_64\.npz", "pneumoniamnist", url=f"{http_server.url}/file"
    )
    assert len(http_server.ranges) == 4


def test_partial_download_directory_is_removed(project):
    (RAW.parent / ".raw.0123abcd.partial").mkdir(parents=True)
    project.download("custom")
    assert list(RAW.parent.iterdir()) == [RAW]


def test_html_page_and_digest_mismatch_leave_no_files(project, http_server):
    http_server.files = {"/quota": b"\n<!DOCTYPE html><title>Quota exceeded</title>", "/other": b"other"}
    assert is_download_rejected(project, "quota is an HTML page", "ut-har", url=f"{http_server.url}/quota")
    assert is_download_rejected(
        project, "other has digest md5:", "pneumoniamnist", url=f"{http_server.url}/other"
    )


@pytest.mark.parametrize("member", ["../input_a.csv", "Dataset/../../input_a.csv", "..\\a/input_a.csv", "/"])
@pytest.mark.parametrize("archive_format", ["tar", "zip"])
def test_archive_path_traversal_is_rejected(project, build_tar, tmp_path, member, archive_format):
    member = str(tmp_path / "input_a.csv") if member == "/" else member
    archive = project.recordings / "Dataset.tar.gz"
    if archive_format == "tar":
        archive.write_bytes(build_tar({member: b"1"}))
    else:
        with zipfile.ZipFile(archive, "w") as zip_file:
            zip_file.writestr(zipfile.ZipInfo(member), b"1")
    assert is_download_rejected(project, "is outside the extraction directory", "ut-har")
    assert not list(tmp_path.rglob("input_a.csv"))


def test_truncated_or_unrelated_archive_raises(project, build_tar):
    archive = project.recordings / "Dataset.tar.gz"
    archive.write_bytes(build_tar({"Dataset/input_a.csv": LARGE_PAYLOAD[:99999]})[:50000])
    assert is_download_rejected(project, "Dataset.tar.gz is corrupt, truncated", "ut-har")
    archive.write_bytes(build_tar({"holiday.jpg": b"1"}))
    assert is_download_rejected(project, "contains no file matching", "ut-har")


@pytest.mark.parametrize("retry_after, expected_delay", [("7", 7), ("soon", 0), (60, 60), ("3600", None)])
def test_retry_after_is_honoured(project, http_server, monkeypatch, retry_after, expected_delay):
    handler = http_server.RequestHandlerClass
    delays = []
    end_headers = handler.end_headers
    value = formatdate(time.time() + retry_after, usegmt=True) if retry_after == 60 else retry_after
    monkeypatch.setattr(
        handler, "end_headers", lambda self: (self.send_header("Retry-After", value), end_headers(self))
    )
    monkeypatch.setattr(time, "sleep", delays.append)
    http_server.files["/file"] = b"images"
    http_server.error_statuses = [429]
    options = {"url": f"{http_server.url}/file", "digest": compute_digest(b"images")}
    if expected_delay is None:
        assert (
            is_download_rejected(project, "Retry-After is 60 minutes", "pneumoniamnist", **options)
            and not delays
        )
    else:
        project.download("pneumoniamnist", **options)
        assert delays == [pytest.approx(expected_delay, rel=0.5)]


def test_ut_har_without_copy_explains_manual_download_and_sends_no_request(project, monkeypatch):
    monkeypatch.setattr(published, "fetch_url", lambda url, _: pytest.fail(f"requested {url}"))
    message = r"no working download URL: .*ieee-dataport\.org.* save it as recordings.Dataset\.tar\.gz"
    assert is_download_rejected(project, message, "ut-har")


def test_ut_har_downloads_from_mirror(project, build_tar, monkeypatch, tmp_path):
    files = {"Dataset/Data/input_a.csv": b"1"}
    Path("ut-har.tar.gz").write_bytes(build_tar(files))
    monkeypatch.setenv("NOIFI_MIRROR", str(tmp_path))
    project.download("ut-har")
    assert read_raw_files() == files


def test_ut_har_trims_short_annotation_and_skips_unusable_file(tmp_path, capsys):
    for name, label_count in {"whole": 1400, "short": 1398, "bad": 700}.items():
        (tmp_path / f"input_{name}.csv").write_text(("1," * 180 + "1\n") * 1400)
        (tmp_path / f"annotation_{name}.csv").write_text("bed\n" * label_count)
    with pytest.raises(NoifiError, match=r"input_bad.csv: file has 1400 rows.*skip_unusable"):
        list(ut_har.preprocess(tmp_path, tmp_path).recordings)
    recordings = ut_har.preprocess(tmp_path, tmp_path, skip_unusable=True).recordings
    assert {recording.name: recording.starts for recording in recordings} == {
        "input_short.csv": [0],
        "input_whole.csv": [0, 400],
    }
    assert "input_bad.csv" in capsys.readouterr().out
