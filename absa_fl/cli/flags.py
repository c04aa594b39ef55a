"""Flags that several commands take.

Arguments are described in each command's docstring, since Typer on Click 8.5 drops their help.
"""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.data.labels import LABELS_EXAMPLE
from absa_fl.data.options import COLUMNS_EXAMPLE

_READING = "Reading files"
PRIVACY = "Privacy"

Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Precision = Annotated[
    str, Option(help="fp32, or faster and rounded: bf16, int8, or auto to choose by timing.")
]
Context = Annotated[
    str,
    Option(help="What to read of a long text: sentence, text, or auto for what the model learnt."),
]
Threshold = Annotated[
    float | None,
    Option(help="The least confidence of a found aspect, up to 1. Default: as dev data chose."),
]
MemoryClass = Annotated[str | None, Option(help="Your own memory module, as FILE.py:CLASS.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Redact = Annotated[
    bool,
    Option(
        "--redact",
        help="Blank e-mail addresses, phone and card numbers, URLs and @names.",
        rich_help_panel=PRIVACY,
    ),
]
RedactTerms = Annotated[
    Path | None,
    Option(help="As --redact, and the terms in this file, one a line.", rich_help_panel=PRIVACY),
]
LabelEpsilon = Annotated[
    float | None,
    Option(help="Randomise each label once. Lower is more private.", rich_help_panel=PRIVACY),
]
Epsilon = Annotated[
    float | None,
    Option(
        help="Secure mode: differential privacy for each text, or with --columns person=NAME each "
        "person. Lower is more private.",
        rich_help_panel=PRIVACY,
    ),
]
Delta = Annotated[
    float | None, Option(help="Goes with --epsilon. Default: 1e-5.", rich_help_panel=PRIVACY)
]
EpsilonRuns = Annotated[
    int | None,
    Option(help="The runs for which --epsilon is to last. Default: 1.", rich_help_panel=PRIVACY),
]
UnrelatedStart = Annotated[
    bool,
    Option(
        "--unrelated-start",
        help="For --epsilon: your word that the run's start has never learnt from these texts.",
        rich_help_panel=PRIVACY,
    ),
]
Columns = Annotated[
    str | None,
    Option(
        help=f"Columns by name or number: {COLUMNS_EXAMPLE}, or 'text=title|body'",
        rich_help_panel=_READING,
    ),
]
Labels = Annotated[
    str | None, Option(help=f"What labels mean: {LABELS_EXAMPLE}", rich_help_panel=_READING)
]
Encoding = Annotated[
    str | None,
    Option(help="If not UTF-8, UTF-16 or Windows-1252: cp1251, gbk...", rich_help_panel=_READING),
]
Sheet = Annotated[
    str | None, Option(help="If a workbook has several with data.", rich_help_panel=_READING)
]
HiddenRows = Annotated[
    bool,
    Option(
        "--hidden-rows",
        help="Also read rows and columns that a workbook hides or filters out.",
        rich_help_panel=_READING,
    ),
]
IncompleteMarks = Annotated[
    bool,
    Option(
        "--incomplete-marks",
        help="For finding aspects: the texts may have aspects that are not marked.",
        rich_help_panel=_READING,
    ),
]
Unmarked = Annotated[
    str | None,
    Option(
        help="For finding aspects: texts without a mark are to skip, or have no-aspect.",
        rich_help_panel=_READING,
    ),
]
FindAspects = Annotated[
    bool, Option("--find-aspects", help="Also learn to find aspects and opinions, for `extract`.")
]
Download = Annotated[
    bool, Option("--download", help="Fetch the benchmarks and the topic corpus (32 MB).")
]
