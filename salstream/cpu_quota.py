"""The number of CPU cores available for library thread pools."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1
_core_limit: int | None = None


def get_available_cores() -> int:
    """Return the `set_core_limit` value, else the minimum of CPU affinity and cgroup quota."""
    if _core_limit is not None:
        return _core_limit
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    affinity_count = len(os.sched_getaffinity(0))
    return min(affinity_count, _read_cgroup_quota() or affinity_count)


def set_core_limit(count: int) -> None:
    """Make `get_available_cores` return `count` in this process, such as a batch worker."""
    global _core_limit
    _core_limit = count


def _read_cgroup_quota() -> int | None:
    """Return the cgroup CPU quota (a container's `--cpus`) in cores, or None if it is unlimited.

    loky also reads the quota, but is too slow to import on every run.
    """
    for filenames in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # a quota of "max" (v2) or -1 (v1) is unlimited
            quota, period = map(
                int, " ".join((_CGROUP_DIRECTORY / name).read_text() for name in filenames).split()
            )
            return math.ceil(quota / period) if quota > 0 else None
    return None
