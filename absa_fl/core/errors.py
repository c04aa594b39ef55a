"""The errors that a user can fix, and how they are worded."""

from collections.abc import Iterator
from contextlib import contextmanager


class AbsaError(Exception):
    """A fault in a setting, a file or a run, which the user can fix.

    The message names the place and the fix, and quotes none of a node's data. A note (`add_note`)
    may quote it, since notes are shown only where the file is read.
    """


class ReportableError(AbsaError):
    """An error that a node sends to the server. Its message must reveal nothing about the node."""


class NotFinite(ReportableError):
    """Training has diverged."""


class Interrupted(AbsaError):
    """The user stopped the run."""


# The packages that absa-fl-light lacks, each with the extra that adds it, if one does.
_EXTRAS = {
    **dict.fromkeys(["cryptography", "flwr", "httpx", "scipy"], "node"),
    **dict.fromkeys(["onnx", "opacus", "peft", "pooch", "sklearn", "torch", "transformers"], ""),
    "pyarrow": "parquet",
    "ray": "ray",
}

# These end a command with their message alone. Anything else is a bug and keeps its traceback.
USER_FAULTS = (AbsaError, OSError)


def explain(error: BaseException) -> str:
    """Return the message that a user sees for one of the `USER_FAULTS`."""
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. Check the path, its permissions and the free disk space."
    return str(error)


@contextmanager
def naming_what_to_install(trains: bool = False) -> Iterator[None]:
    """Turn a package that a light install lacks into an error that says how to get it.

    No extra is enough for a command that `trains`, whichever package it misses first.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _EXTRAS:
            raise
        if (extra := _EXTRAS[package]) and not trains:
            remedy = f"In a clone of absa-fl, run: pip install './light[{extra}]'"
        else:
            remedy = "In a clone of absa-fl, run: pip uninstall -y absa-fl-light && pip install ."
        raise AbsaError(f"This needs {package}, which is not installed. {remedy}") from None


def as_absa_error(kind: type[OSError], message: str) -> OSError:
    """Return an `AbsaError` that is of this `kind` too, for programs that catch that one."""

    def reduced(error: OSError) -> tuple[object, ...]:  # pickle cannot find this class by its name.
        return as_absa_error, (kind, message), vars(error)

    both: type[OSError] = type(kind.__name__, (AbsaError, kind), {"__reduce__": reduced})
    return both(message)


def first_line(error: BaseException | str, limit: int = 200) -> str:
    """Shorten a library's or another machine's error, to quote it inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit].rstrip(".") if lines else type(error).__name__
