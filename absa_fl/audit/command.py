"""`absa-fl audit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as, write_text
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.splits import split_files

_MAX_EXAMPLES = 10_000  # Every message is kept in memory.
_MIN_CANARIES, _MAX_CANARIES = 10, 2000
_NO_SETTINGS = {"examples", "canaries", "out", "quote_examples", "overwrite", "as_json", "reading"}


@with_reading_flags(labelled=True)
def audit(
    reading: Reading,
    data: flags.Data = None,
    examples: Annotated[int, Option(help="The most that a node uses of a data set.")] = 200,
    canaries: Annotated[
        int, Option(help="Invented texts for the test of the finished model. 0 skips that.")
    ] = 200,
    out: Annotated[Path | None, Option(help="An HTML page for a privacy officer.")] = None,
    quote_examples: Annotated[
        bool, Option("--quote-examples", help="Let that page quote a few of your examples.")
    ] = False,
    overwrite: flags.Overwrite = False,
    find_aspects: flags.FindAspects = False,
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
    label_epsilon: flags.LabelEpsilon = None,
    epsilon: flags.Epsilon = None,
    delta: flags.Delta = None,
    preset: Annotated[str | None, Option(help="Default: quick.")] = None,
    encoder: Annotated[str | None, Option(help="A Hugging Face model's name or folder.")] = None,
    topics: Annotated[Path | None, Option(help="A file from `absa-fl topics train`.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the training data.")] = None,
    batch_size: Annotated[int | None, Option(help="Examples in a step, over all nodes.")] = None,
    rank: Annotated[int | None, Option(help="Secure mode: the adapters' rank.")] = None,
    frozen_layers: Annotated[
        int | None, Option(help="Secure mode: layers without adapters.")
    ] = None,
    round_steps: Annotated[int | None, Option(help="Secure mode: steps between sums.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what each mode gives away of your data. Nothing leaves this machine."""
    values = {name: value for name, value in locals().items() if _is_setting(name, value)} | reading
    if not 1 <= examples <= _MAX_EXAMPLES:
        raise AbsaError(f"--examples is from 1 to {_MAX_EXAMPLES:,}, not {examples}.")
    if canaries and not _MIN_CANARIES <= canaries <= _MAX_CANARIES:
        raise AbsaError(
            f"--canaries is 0, or from {_MIN_CANARIES} to {_MAX_CANARIES:,}, not {canaries}."
        )
    if quote_examples and not out:
        raise AbsaError("--quote-examples is for the page. Add --out PAGE.html.")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise AbsaError(f"{out} is to hold a page, so end its name with .html.")
    inputs = [file for path in data or () for file in split_files(path).values()]
    check_files([out], [*inputs, redact_terms, topics], overwrite)

    from absa_fl.audit.results import render, show
    from absa_fl.audit.run import audit

    with result_output(as_json) as emit, private_as(inputs):
        report, settings, source = audit(values, examples, canaries)
        show(report)
        if out:
            write_text(out, render(report, settings, source, quote_examples))
            console.say(f"The page is {out}.")
        emit(report)


def _is_setting(name: str, value: object) -> bool:
    """Return whether the user has given this flag, and it passes on to the audited runs."""
    return name not in _NO_SETTINGS and value not in (None, []) and value is not False
