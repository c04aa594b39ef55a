"""Sets up the process: switches against outside contact, the user's folders, and the allocator."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_OUTSIDE_CONTACT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray finds its own address by a route to a public DNS server, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime reports every model that it opens.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Otherwise transformers asks a hosted service to convert encoders that lack safetensors.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # Parameters of glibc's `mallopt`.
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_MAX_GROWTH = 1.1

_needed_pages: int | None = None


def switch_off_outside_contact() -> None:
    """Set the switches for this process and for every process that it starts."""
    os.environ.update(NO_OUTSIDE_CONTACT)


def prepare_for_ray() -> None:
    """Keep Ray from contacting outside hosts.

    Ray asks cloud metadata addresses at every start, whatever its switches say, unless its home
    folder describes the cluster. This process moves to such a home, and keeps the user's caches.
    """
    home = cache_folder() / "ray-home"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    os.environ["ABSA_FL_DATA"] = str(data_folder())
    os.environ["XDG_CACHE_HOME"] = str(cache_folder().parent)
    os.environ["HOME"] = os.environ["USERPROFILE"] = str(home)
    # Otherwise Ray hides the GPU from nodes, as they reserve none.
    os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"


@contextmanager
def ray_environment() -> Iterator[None]:
    """Do as `prepare_for_ray` for a block, after which a program has its own home again."""
    before = dict(os.environ)
    try:
        prepare_for_ray()
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def cache_folder() -> Path:
    """Return the folder for what can be downloaded or computed again."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base).absolute() / "absa-fl"


def state_folder() -> Path:
    """Return the folder for what must outlive a cleared cache."""
    base = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(base).absolute() / "absa-fl"


def data_folder() -> Path:
    """Return the folder of the public data sets."""
    named = os.environ.get("ABSA_FL_DATA")
    return Path(named).expanduser().absolute() if named else cache_folder() / "data"


def download_host() -> str:
    """Return the address that the public data sets are fetched from."""
    return (os.environ.get("ABSA_FL_MIRROR") or "https://raw.githubusercontent.com").rstrip("/")


def tune_allocator() -> None:
    """Tune memory allocation for training on Linux.

    Call this before the first tensor is made, which is when torch reads its switch.
    """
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
    elif resident > _MAX_GROWTH * _needed_pages:
        ctypes.CDLL(None).malloc_trim(0)
        _needed_pages = None
