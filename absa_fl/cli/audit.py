"""`absa-fl audit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.cli import flags
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.errors import AbsaError

MAX_EXAMPLES = 10_000  # Every message is kept in memory.


def audit(
    data: Annotated[
        list[Path] | None, Option(help="Your own data set, as a file or folder. Repeatable.")
    ] = None,
    examples: Annotated[int, Option(help="The most that a node uses of a data set.")] = 200,
    find_aspects: flags.FindAspects = False,
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
    label_epsilon: flags.LabelEpsilon = None,
    preset: Annotated[str | None, Option(help="Default: quick.")] = None,
    encoder: Annotated[str | None, Option(help="A Hugging Face model's name or folder.")] = None,
    topics: Annotated[Path | None, Option(help="A file from `absa-fl topics train`.")] = None,
    batch_size: Annotated[int | None, Option(help="Examples in a step, over all nodes.")] = None,
    rank: Annotated[int | None, Option(help="Secure mode: the adapters' rank.")] = None,
    round_steps: Annotated[int | None, Option(help="Secure mode: steps between sums.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    columns: flags.Columns = None,
    labels: flags.Labels = None,
    encoding: flags.Encoding = None,
    sheet: flags.Sheet = None,
    hidden_rows: flags.HiddenRows = False,
    incomplete_marks: flags.IncompleteMarks = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what a server could recover from your data in each mode. Nothing leaves this machine."""
    given = {name: value for name, value in locals().items() if value is not None}
    del given["examples"], given["as_json"]
    given = {name: value for name, value in given.items() if value is not False and value != []}
    if not 1 <= examples <= MAX_EXAMPLES:
        raise AbsaError(f"--examples is from 1 to {MAX_EXAMPLES:,}, not {examples}.")

    from absa_fl.launch import audit
    from absa_fl.terminal.audit import show

    with result_output(as_json) as emit:
        result = audit.audit(given, examples)
        show(result)
        emit(result)
