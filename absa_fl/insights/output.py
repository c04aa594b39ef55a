"""Writes the files that a user has named: the page, the figures, the themes and the reviews."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from absa_fl.core import events
from absa_fl.core.files import write_text
from absa_fl.core.versioned import write_json
from absa_fl.data.categories import as_toml
from absa_fl.inference.command_io import open_result
from absa_fl.insights import tables
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.page import render
from absa_fl.insights.question import FIGURES_AS_JSON, LIST, PAGE

_ABOUT_THE_LIST = """\
# The themes of some reviews. Give this file to --categories, to count the same themes again.
# Rename or remove a theme, or move examples from one to another. They are sentences of the reviews.

"""


def write_files(
    analysis: Analysis, title: str, out: Sequence[Path], reviews: Path | None
) -> list[Path]:
    """Write each file in the format of its name, and return those that were written."""
    result, categories, written = analysis.result, analysis.sorted_mentions.categories, []
    with ExitStack() as stack:
        for target in out:
            if (form := target.suffix.lower()) == PAGE:
                write_text(target, render(analysis, title))
            elif form == FIGURES_AS_JSON:
                write_json(target, result.version, result)
            elif form != LIST:
                tables.write_figures(result, open_result(target, stack))
            elif categories:
                write_text(target, _ABOUT_THE_LIST + as_toml(categories))
            else:
                events.warn(f"No theme was found, so {target} was not written.")
                continue
            written.append(target)
        if reviews:
            tables.write_reviews(analysis, open_result(reviews, stack))
            written.append(reviews)
    return written
