"""Tunes memory allocation for training on Linux."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_MOST_GROWTH = 1.1

_needed_pages: int | None = None


def tune_allocator() -> None:
    """Call this before the first tensor is made, which is when torch reads its switch."""
    # The optimiser sweeps through gigabytes in each step, and huge pages spare it the TLB misses.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # By default glibc hands each large tensor back to the kernel, so every step would pay again
    # for the page faults of its activations and gradients.
    if _IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_free_pages_if_grown() -> None:
    """Give freed memory back to the kernel if the process has grown by a tenth.

    Small things that last, such as oneDNN's kernels, break the kept memory into pieces that no
    tensor fits. Unless those go back now and then, a long run grows by a gigabyte. But a step
    that has to fault its pages in again can take twice as long. So the first call, and the one
    after each release, only notes the size with which later calls compare.
    """
    global _needed_pages
    if not _IS_GLIBC:
        return
    resident = int(Path("/proc/self/statm").read_text().split()[1])
    if _needed_pages is None:
        _needed_pages = resident
    elif resident > _MOST_GROWTH * _needed_pages:
        ctypes.CDLL(None).malloc_trim(0)
        _needed_pages = None
