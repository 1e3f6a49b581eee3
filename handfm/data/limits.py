"""Sizes that are refused before any memory is allocated."""

import os
import sys
from contextlib import suppress
from pathlib import Path

MAX_FACTORS = 512  # of n_factors and attention_size: a whole vector is compiled as one value
MAX_FIELDS = 10_000
MAX_IMPLICIT_FIELDS = 256  # columns of a matrix that FFM will treat as a field each


class TooLargeError(MemoryError, ValueError):
    """The input asks for more memory than there is."""


def memory_limit() -> int:
    """The smallest of the machine's memory, the container's, and the process's own limit."""
    limits = [2**40]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: int, purpose: str, cure: str) -> None:
    """Raise `TooLargeError` unless `needed` bytes could fit."""
    if needed > 2**26 and needed > (limit := memory_limit()):
        raise TooLargeError(
            f"{purpose} needs {needed:,} bytes ({needed / 1e9:,.1f} GB) of memory, and the limit "
            f"here is {limit / 1e9:,.1f} GB. {cure}"
        )
