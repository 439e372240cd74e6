"""The number of CPU cores available to this process."""

import math
import os
from contextlib import suppress
from pathlib import Path

# Files that hold the CPU quota and its period, for cgroup v2 and v1 respectively.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def count_usable_cores() -> int:
    """Return the minimum of `OMP_NUM_THREADS`, the CPU affinity count and the cgroup CPU quota."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    for files in _QUOTA_FILES:
        # Without a quota, the files are missing or contain `max` or -1.
        with suppress(OSError, ValueError):
            quota, period = " ".join((_CGROUP_ROOT / file).read_text() for file in files).split()
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)
