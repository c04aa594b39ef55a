"""Chooses the topics that a run starts from: the user's file, the cache, or newly trained ones."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from absa_fl.config.settings import ModelSettings
from absa_fl.core import events, interrupt
from absa_fl.core.environment import cache_folder, data_folder
from absa_fl.core.events import Progress
from absa_fl.data.pinned import SAMPLE, is_present, pinned_files
from absa_fl.runs.metrics import CORPUS, SAMPLE_TEXT
from absa_fl.training.checkpoint import load_or_train
from topic_model.corpus import Reader, domain_files, text_lines
from topic_model.topics import Topics, TopicSettings, cache_key
from topic_model.training import count_words, random_topics, train_topics


class Corpus(NamedTuple):
    origin: str  # Its name, for reports.
    domains: list[list[Path]]  # Each domain's files.


def topics_for(settings: ModelSettings, seed: int) -> Topics | None:
    """Return the topics that the memory starts from. The default ones are cached."""
    if settings.memory == "off":
        return None
    if settings.topics:
        topics = Topics.load(settings.topics)
        if settings.memory == "pretrained":
            return topics
        return random_topics(topics, topics.w_phi.shape[1], topics.origin, seed)

    origin, domains = default_corpus()
    defaults = TopicSettings()
    if settings.memory == "random":
        counts = count_words(domains, defaults, origin)
        return random_topics(counts, defaults.topics, origin, seed)
    cached = cache_folder() / "topics" / f"{cache_key(domains, defaults)}.safetensors"
    train = partial(train_with_progress, domains, defaults, origin)
    return load_or_train(cached, Topics.load, train, "topics")


def default_corpus() -> Corpus:
    """Return the topic corpus if the data folder has it, and else the bundled sample's text."""
    folder = data_folder()
    if not is_present("topic_corpus", folder):
        return Corpus(SAMPLE_TEXT, [[file] for file in domain_files(SAMPLE / "unlabelled")])
    domains: dict[Path, list[Path]] = {}
    for pinned in pinned_files("topic_corpus"):
        file = folder / pinned.name
        domains.setdefault(file.parent, []).append(file)
    return Corpus(CORPUS, list(domains.values()))


def train_with_progress(
    domains: Sequence[Sequence[Path]],
    settings: TopicSettings,
    origin: str,
    read: Reader = text_lines,
) -> Topics:
    """Train topics on each domain's files, as a stage that shows progress and can be stopped."""
    events.info(f"Reading {origin}")
    counts = count_words(domains, settings, origin, read)
    with events.stage("Topic model"):

        def after_step(done: int, total: int) -> None:
            interrupt.check()
            events.emit(Progress(done, total))

        return train_topics(counts, settings, origin, after_step)
