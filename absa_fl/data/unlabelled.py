"""A user's reviews for the topic model, which on its own reads only plain text."""

from collections.abc import Iterable
from pathlib import Path

from absa_fl.data.options import ReadOptions
from absa_fl.data.source import PLAIN, REVIEWS, Source
from topic_model.corpus import text_lines


def reviews_in(file: Path, options: ReadOptions) -> Iterable[str]:
    if file.suffix.lower() == ".zip" or not file.stat().st_size:
        return text_lines(file)
    source = Source(file, options, REVIEWS)
    if source.format == PLAIN and not options.encoding:
        return text_lines(file)  # It has no limit on a review's length.
    return (row.text for row in source if not row.unusable(needs_aspect=False))
