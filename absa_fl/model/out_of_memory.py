"""Recognises that a device has run out of memory, which torch reports in several ways."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from absa_fl.errors import ReportableError

_WORDINGS = ("out of memory", "can't allocate memory", "ALLOC_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    worded = isinstance(error, RuntimeError) and any(words in str(error) for words in _WORDINGS)
    return worded or isinstance(error, torch.OutOfMemoryError | MemoryError)


@contextmanager
def out_of_memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of memory in the block into an error that names the `remedy`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ReportableError(f"The model ran out of memory. {remedy}") from error
