"""Resource usage of one command: CPU seconds, wall seconds and peak memory.

CPU time is summed over the command's processes. Peak memory is the maximum RSS of the largest one.
"""

import json
import resource
import subprocess
import sys
import time
from typing import Any, NamedTuple


class Usage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mb: float


def measure_usage(command: str, **options: Any) -> Usage:
    """Run a shell command; `options` are those of `subprocess.run`."""
    # A child inherits its parent's peak memory, so a minimal intermediate process starts the command.
    result = subprocess.run([sys.executable, "-I", __file__, command], capture_output=True, **options)
    if result.returncode:
        raise SystemExit(f"`{command}` failed:\n{result.stderr[-2000:].decode(errors='replace')}")
    return Usage(*json.loads(result.stdout))


if __name__ == "__main__":
    start_time = time.perf_counter()
    exit_code = subprocess.call(sys.argv[1], shell=True, stdout=subprocess.DEVNULL)
    wall_seconds = time.perf_counter() - start_time
    rusage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps(Usage(rusage.ru_utime + rusage.ru_stime, wall_seconds, rusage.ru_maxrss / 1024)))
    sys.exit(exit_code)
