"""How much memory this process may use."""

import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

GRAPH_SHARE = 0.6  # of the memory; the rest is for steps, evaluation and the system


def stays_in_memory(size: int) -> bool:
    """Say whether the system can keep a mapped file of this size."""
    return size <= GRAPH_SHARE * memory_limit()


@cache
def memory_limit() -> int:
    """Return the least of the machine's memory, its container's limit and `ulimit -d`."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()]
    limits.append(resource.getrlimit(resource.RLIMIT_DATA)[0])
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """Read the limits of this process's control group and of those above it, in version 1 or 2."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents) if controller in ("", "memory") else ():
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                limits.append(int((root / controller / folder.relative_to("/") / name).read_text()))
    return limits
