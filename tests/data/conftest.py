import io
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from noifi.data.dataset import SPLITS, Dataset
from noifi.data.fetching import transfer
from stages.common.params import read_params
from stages.data import write_raw_data, write_windows

RAW = Path("data/raw")
WINDOWS = Path("data/windows")
ROOT = Path(__file__).parents[2]
# Read at import time, because the `project` fixture unsets the variable.
MIRROR = os.environ.get("NOIFI_MIRROR")


class Project:
    """Runs the download and preprocess stages in-process, with the default params, in an empty directory."""

    def __init__(self, directory):
        self.recordings = directory / "recordings"
        self.recordings.mkdir()
        self.default_params = read_params(ROOT / "params.yaml")

    def download(self, dataset, **options):
        options = self.default_params.datasets[dataset].download | options
        write_raw_data(RAW, dataset, Path("recordings"), options)

    def preprocess(self, dataset, split_seed=0, **options):
        options = self.default_params.datasets[dataset].preprocess | options
        write_windows(WINDOWS, RAW, dataset, Path("recordings"), options, split_seed)
        return Dataset.open(WINDOWS)

    def read_window_table(self):
        tables = [pd.read_csv(WINDOWS / f"{split}.csv").assign(split=split) for split in SPLITS]
        return pd.concat(tables).reset_index(names="row")

    def load_window(self, recording, start=0):
        table = self.read_window_table()
        (row,) = table[(table.recording == recording) & (table.start == start)].itertuples()
        return np.load(WINDOWS / f"{row.split}.npy")[row.row]

    def read_stored_bytes(self):
        return {file.name: file.read_bytes() for file in WINDOWS.iterdir()}


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if server.error_statuses or self.path not in server.files:
            return self.send_error(server.error_statuses.pop(0) if server.error_statuses else 404)
        range_header = server.supports_range and self.headers["Range"]
        body = server.files[self.path][int(range_header[6:-1]) if range_header else 0 :]
        self.send_response(206 if range_header else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.truncate_after.pop(0)] if server.truncate_after else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NOIFI_MIRROR", raising=False)
    monkeypatch.setattr(transfer, "RETRY_DELAYS", (0, 0))
    return Project(tmp_path)


@pytest.fixture
def http_server(monkeypatch):
    """Local HTTP server for `files`.

    `truncate_after` (byte counts) and `error_statuses` are queues of faults to inject into the next
    responses.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        server.files = {}
        server.ranges = []
        server.truncate_after = []
        server.error_statuses = []
        server.supports_range = True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mirror_directory():
    if not MIRROR or not Path(MIRROR).is_dir():
        pytest.skip("requires NOIFI_MIRROR to be a directory with the real datasets")
    return Path(MIRROR)


@pytest.fixture
def build_tar():
    def pack_files(files):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    return pack_files
