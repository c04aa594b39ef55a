"""A user's reviews for the topic model, which on its own reads only plain text."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import HIDDEN_ADVICE, HIDDEN_ROW
from absa_fl.data.source import REVIEWS, Source, inner_suffix
from absa_fl.runtime import events
from topic_model.corpus import text_lines

_STRUCTURED = {".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".xml"}


def reviews_in(file: Path, options: ReadOptions) -> Iterable[str]:
    suffix = inner_suffix(file)
    if suffix not in _STRUCTURED and (suffix == ".zip" or not options.encoding):
        return text_lines(file)
    source = Source(file, options, REVIEWS)
    if suffix == ".tsv" and not source.header.roles and options == ReadOptions():
        return text_lines(file)  # Public corpora put a tab and a label after each review.
    return _texts(source)


def _texts(source: Source) -> Iterator[str]:
    hidden = 0
    for row in source:
        hidden += row.fault == HIDDEN_ROW
        if not row.unusable(needs_aspect=False):
            yield row.text
    if source.text_columns:
        events.info(f"{source.file}: {source.text_columns}")
    if hidden:
        events.warn(f"{source.file}: skipped {hidden:,} ({HIDDEN_ROW}). {HIDDEN_ADVICE}")
