"""Tunes memory allocation for training on Linux."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def tune_allocator() -> None:
    """Call this before the first tensor is made, which is when torch reads its switch."""
    # The optimiser sweeps through gigabytes in each step, and huge pages spare it the TLB misses.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # By default glibc hands each large tensor back to the kernel, so every step would pay again
    # for the page faults of its activations and gradients.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
