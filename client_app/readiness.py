"""Whether an owner's file fits a run. The owner is told the cause, and the server only the answer.

`absa-fl node` has checked what it could before it connected. The rest depends on the run's task and
encoder, and is checked here, before the node tells any count and before anything is trained.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from absa_fl.core import events
from absa_fl.core.errors import USER_FAULTS, AbsaError, explain
from absa_fl.data.categories import LIST_FILE, category_key
from absa_fl.data.check import unknown_label_warnings
from absa_fl.data.columns import side_places
from absa_fl.data.datasets import DataSet, dataset_at, read_files
from absa_fl.data.document import SPLITS, Split
from absa_fl.data.formats import detection
from absa_fl.data.source import Source
from absa_fl.tasks.comparison import text_numbers
from absa_fl.tasks.readability import OTHER_ENCODER, language_name, other_language, sample_of
from client_app.config import NodeConfig
from client_app.shard import Shard

_FEW_TEXTS = 30  # With fewer held out, no comparison is called better or worse.
_LISTED = 8
_NO_LANGUAGE = ["und"]  # Every language is another than this.

_NAMED_ASPECTS = detection.THREE_LINE, detection.PYABSA  # The papers' formats.
_MARKED = detection.SEMEVAL, detection.TUPLES, detection.ACOS, detection.WORD_TAGS, detection.BIO
_TABLES = detection.TABLE, detection.WORKBOOK, detection.PARQUET


class NotReady(Exception):
    """The node does not fit the run. Its owner has been told why."""


@contextmanager
def telling_only_the_owner() -> Iterator[None]:
    """Show the owner any fault of their file or settings, and turn it into `NotReady`."""
    try:
        yield
    except USER_FAULTS as error:
        cause = " ".join([explain(error), *getattr(error, "__notes__", [])])
        events.warn(f"This node is not ready for the run. {cause} Then start it again.")
        raise NotReady from None


def marks_opinions(config: NodeConfig) -> bool | None:
    """Return whether the owner's file marks spans or categories, or only labels named aspects.

    With an epsilon only its format and its columns count, and if those do not tell, this is None.
    """
    dataset = dataset_at(config.data, config.options)
    as_texts = replace(dataset, whole_texts=True, private=bool(config.epsilon))
    try:
        source = read_files(dataset)["train"].source
    except AbsaError:  # Only a finder can use it.
        source = read_files(as_texts)["train"].source
    assert isinstance(source, Source)
    if source.format in _NAMED_ASPECTS:
        return False
    columns = source.columns
    if source.format in _TABLES and not columns.lists:
        others = side_places(tuple(columns.seen.keys() - columns.used.values()))
        roles = {*columns.named, *(role for role, _ in others)}
        has_more = bool(roles & {"opinion", "category"})
        has_spans = "start" in columns.used
    elif config.epsilon:
        return source.format in _MARKED or None
    else:
        mentions = [item for text in source.texts() for item in (*text.mentions, *text.categories)]
        has_more = any(mention.opinions or mention.categories for mention in mentions)
        has_spans = any(mention.start for mention in mentions)
    if has_more or source.aspects_are_categories:
        return True
    return has_spans and (bool(config.epsilon) or _can_be_read(as_texts))


def check_fit(config: NodeConfig, shard: Shard, languages: Sequence[str]) -> None:
    """Refuse a `shard` that cannot take part, and warn of what it will lose.

    `languages` are the encoder's. They are empty if it reads any.
    """
    texts = sample_of([row.text for row in shard.examples("train")])
    readable = map(language_name, languages)
    if languages and (language := _main_language(texts)) not in ("", *readable):
        raise AbsaError(
            f"Most texts in {config.data} are in {language}, which the run's encoder cannot read. "
            f"Ask the coordinator for a run with {OTHER_ENCODER}."
        )
    counts = shard.counts()
    if not config.epsilon and (empty := [split for split in SPLITS if not counts[split]]):
        raise AbsaError(f"{config.data} leaves no example for {empty[0]}. Add examples.")
    warnings = _few_rows_warnings(config, shard)
    if shard.whole_texts:  # The warnings for polarity came before the node connected.
        dataset = replace(shard.datasets[0], private=bool(config.epsilon))  # As it has been read.
        warnings += unknown_label_warnings(dataset) + _untaught_warnings(config, dataset, shard)
    for warning in warnings:
        events.warn(warning)


def judging_splits(is_private: bool) -> tuple[Split, ...]:
    """Return the splits that have had no say in a run's model. Dev has none in a private run."""
    return ("dev", "test") if is_private else ("test",)


def _can_be_read(dataset: DataSet) -> bool:
    try:
        return bool(read_files(dataset))
    except AbsaError:
        return False


def _main_language(texts: Sequence[str]) -> str:
    """Return the commonest language, so that the answer to any server follows from that alone."""
    votes = Counter(filter(None, (other_language(text, _NO_LANGUAGE) for text in texts)))
    return max(sorted(votes), key=votes.__getitem__, default="")


def _few_rows_warnings(config: NodeConfig, shard: Shard) -> list[str]:
    rows = [row for split in judging_splits(bool(config.epsilon)) for row in shard.examples(split)]
    if (texts := len({*text_numbers(rows)})) >= _FEW_TEXTS:
        return []
    return [
        f"Only {texts} texts are held out to judge the run's model, so its verdict will be unsure. "
        f"With more labelled texts, or a test file of {_FEW_TEXTS} or more, it would be surer."
    ]


def _untaught_warnings(config: NodeConfig, dataset: DataSet, shard: Shard) -> list[str]:
    """Name the file's categories that an epsilon or redaction keeps out of the training."""
    if not (config.epsilon or config.redacts):
        return []
    files = read_files(dataset).values()
    opinions = (opinion for file in files for text in file.documents for opinion in text.opinions)
    in_file = {category_key(item.category): item.category for item in opinions if item.category}
    taught = {category_key(category.name) for category in shard.categories()}
    if not (names := sorted(name for key, name in in_file.items() if key not in taught)):
        return []
    more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    remedy = "Each has something to redact in its name. Rename them."
    if config.epsilon:
        remedy = (
            f"With an epsilon, only those in {LIST_FILE} are. Put that list and the data in one "
            "folder, and give that as --data."
        )
    return [f"These categories will not be taught: {', '.join(names[:_LISTED])}{more}. {remedy}"]
