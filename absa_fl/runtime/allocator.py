"""Tunes memory allocation for training on Linux."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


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


def release_free_pages() -> None:
    """Give freed memory back to the kernel.

    Small things that last, such as oneDNN's kernels, break the kept memory into pieces that no
    tensor fits. Unless those go back now and then, a long run grows by a gigabyte.
    """
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
