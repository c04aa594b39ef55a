"""Where a run's topics come from."""

from collections.abc import Sequence
from pathlib import Path

from absa_fl.config.settings import Settings
from absa_fl.data.pinned import SAMPLE, is_present, pinned_files
from absa_fl.errors import AbsaError, explain
from absa_fl.runtime import interrupt
from absa_fl.runtime.environment import cache_folder, data_folder
from absa_fl.terminal import console
from topic_model.corpus import Reader, domain_files, text_lines
from topic_model.counts import count_words
from topic_model.settings import TopicSettings, cache_key
from topic_model.topics import Topics
from topic_model.training import random_topics, train_topics

CORPUS = "the topic corpus"
SAMPLE_TEXT = "the bundled sample's text"


def default_corpus() -> tuple[str, list[list[Path]]]:
    """Its name, and each domain's files."""
    folder = data_folder()
    if not is_present("topic_corpus", folder):
        return SAMPLE_TEXT, [[file] for file in domain_files(SAMPLE / "unlabelled")]
    domains: dict[Path, list[Path]] = {}
    for pinned in pinned_files("topic_corpus"):
        file = folder / pinned.name
        domains.setdefault(file.parent, []).append(file)
    return CORPUS, list(domains.values())


def train_with_progress(
    domains: Sequence[Sequence[Path]],
    settings: TopicSettings,
    origin: str,
    read: Reader = text_lines,
) -> Topics:
    console.say(f"Reading {origin}")
    counts = count_words(domains, settings, origin, read)
    with console.progress("Topic model") as show:

        def after_step(done: int, total: int) -> None:
            interrupt.check()
            show(done, total)

        return train_topics(counts, settings, origin, after_step)


def topics_for(settings: Settings) -> Topics | None:
    if settings.memory == "off":
        return None
    if settings.topics:
        topics = Topics.load(settings.topics)
        if settings.memory == "pretrained":
            return topics
        return random_topics(topics, topics.w_phi.shape[1], topics.origin, settings.seed)

    origin, domains = default_corpus()
    defaults = TopicSettings()
    if settings.memory == "random":
        counts = count_words(domains, defaults, origin)
        return random_topics(counts, defaults.topics, origin, settings.seed)
    cached = cache_folder() / "topics" / f"{cache_key(domains, defaults)}.safetensors"
    if cached.exists():
        try:
            return Topics.load(cached)
        except AbsaError:
            console.warn(f"The cached topics in {cached} are damaged, and will be trained again.")
    topics = train_with_progress(domains, defaults, origin)
    try:
        topics.save(cached)
    except (OSError, AbsaError) as error:
        console.warn(
            f"The topics were not cached, so the next run trains them too. {explain(error)}"
        )
    return topics
