"""The memory and cores that a process may use, and sizes that are refused before any work."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_FACTORS = 512  # of n_factors and attention_size: a whole vector is compiled as one value
MAX_LAYERS, MAX_HIDDEN_UNITS = 32, 8192  # of a network, and of each of its layers
MAX_FIELDS = 10_000
MAX_IMPLICIT_FIELDS = 256  # columns of a matrix that FFM will treat as a field each
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class TooLargeError(MemoryError, ValueError):
    """The input asks for more memory than there is."""


def memory_limit() -> int:
    """The smallest of the machine's memory, the container's, and the process's own limit."""
    limits = [2**40]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for folder in _control_groups("memory"):
        limits += _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _control_groups("cpu"):
        found = _numbers(*(folder / f"cpu.{n}" for n in ("max", "cfs_quota_us", "cfs_period_us")))
        if len(found) == 2:  # a quota of running time, and its period
            limits.append(math.ceil(found[0] / found[1]))
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup on Linux and of those above, which all bind it."""
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)  # version 2 names no controllers
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (CGROUPS / controllers / folder for folder in (own, *own.parents))


def _numbers(*paths: Path) -> list[int]:
    """Return the numbers in those files that exist. "max" and -1, for no limit, are left out."""
    words = []
    for path in paths:
        with suppress(OSError):
            words += path.read_text().split()
    return [int(word) for word in words if word.isdecimal()]


def require_memory(needed: int, purpose: str, cure: str) -> None:
    """Raise `TooLargeError` unless `needed` bytes could fit."""
    if needed > 2**26 and needed > (limit := memory_limit()):
        raise TooLargeError(
            f"{purpose} needs {needed:,} bytes ({needed / 1e9:,.1f} GB) of memory, and the limit "
            f"here is {limit / 1e9:,.1f} GB. {cure}"
        )
