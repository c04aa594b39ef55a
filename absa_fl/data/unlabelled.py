"""A user's reviews for the topic model, which on its own reads only plain text."""

from collections.abc import Iterable
from pathlib import Path

from absa_fl.data.options import ReadOptions
from absa_fl.data.source import REVIEWS, Source
from topic_model.corpus import text_lines

_STRUCTURED = {".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".xml"}


def reviews_in(file: Path, options: ReadOptions) -> Iterable[str]:
    suffix = file.suffix.lower()
    if suffix not in _STRUCTURED and (suffix == ".zip" or not options.encoding):
        return text_lines(file)
    source = Source(file, options, REVIEWS)
    if suffix == ".tsv" and not source.header.roles and options == ReadOptions():
        return text_lines(file)  # Public corpora put a tab and a label after each review.
    return (row.text for row in source if not row.unusable(needs_aspect=False))
