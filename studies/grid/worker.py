"""The function that a Dask worker runs. It is pickled by value, so it imports only the standard library."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

# The program exits when its standard input closes, which happens if the worker dies.
_PROGRAM = """
import json, os, pathlib, threading
from noifi.core.errors import exit_on_user_error
from stages.common.parallel import limit_openmp_spinning
from studies.grid.task import run_call

limit_openmp_spinning()
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
name, call, input_count, thread_count = json.loads(pathlib.Path("call.json").read_bytes())
inputs = [pathlib.Path(f"inputs/{index}/result") for index in range(input_count)]
with exit_on_user_error():
    run_call(name, call, inputs, pathlib.Path("result"), thread_count)
"""


def pack_files(paths: dict[str, Path]) -> bytes:
    """Return a zip archive of files and directories by name. Equal content gives equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in paths.items():
            for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
                archive.writestr(
                    zipfile.ZipInfo(Path(name, file.relative_to(path)).as_posix()), file.read_bytes()
                )
    return buffer.getvalue()


def unpack_files(content: bytes, directory: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(directory)


def run_in_subprocess(name: str, call: str, thread_count: int, code: bytes, *inputs: dict) -> dict:
    """Run a task with the sender's `code`, whatever this worker has imported; return the packed result."""
    from distributed import get_worker

    start_time = time.perf_counter()
    # Dask removes this directory after a worker is killed.
    with tempfile.TemporaryDirectory(dir=get_worker().local_directory) as temporary:
        directory = Path(temporary)
        unpack_files(code, directory)
        for index, result in enumerate(inputs):
            unpack_files(result["archive"], directory / f"inputs/{index}")
        (directory / "call.json").write_text(json.dumps([name, call, len(inputs), thread_count]))
        # Dask's nanny sets these variables to 1.
        limits = {f"{library}_NUM_THREADS": str(thread_count) for library in ("OMP", "MKL", "OPENBLAS")}
        with subprocess.Popen(
            [sys.executable, "-c", _PROGRAM],
            cwd=directory,
            env={**os.environ, **limits, "PYTHONPATH": os.pathsep.join([temporary, str(directory / "src")])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            assert process.stdout
            log = process.stdout.read().decode(errors="replace")
            exit_code = process.wait()
        if exit_code:
            raise RuntimeError(
                log if exit_code > 0 else f"{name}: killed by signal {-exit_code}; out of memory?"
            )
        return {
            "archive": pack_files({"result": directory / "result"}),
            "input_digests": [hashlib.sha256(result["archive"]).hexdigest() for result in inputs],
            "log": log,
            "seconds": time.perf_counter() - start_time,
        }
