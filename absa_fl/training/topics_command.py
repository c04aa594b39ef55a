"""`absa-fl topics train` and `absa-fl topics show`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from absa_fl.config import flags
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.environment import data_folder, tune_allocator
from absa_fl.core.files import check_files, private_as
from absa_fl.core.text import printable
from absa_fl.data.options import read_options
from absa_fl.data.pinned import DOWNLOAD_COMMAND, pinned_files
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.reviews import corpus_texts
from topic_model.corpus import domain_files, text_lines
from topic_model.topics import TOP_WORDS, Topics, TopicSettings, TopicSummary

topics_commands = Typer(help="Pretrain the topic model, and read its topics.", no_args_is_help=True)

_DEFAULT = TopicSettings()


@topics_commands.command()
@with_reading_flags(labelled=False)
def train(
    reading: Reading,
    paths: Annotated[list[Path] | None, Argument()] = None,
    out: Annotated[Path, Option(help="The topic file to write.")] = Path("topics.safetensors"),
    topics: Annotated[int, Option(min=2, max=1000, help="Number of topics.")] = _DEFAULT.topics,
    vocab_size: Annotated[
        int, Option(min=TOP_WORDS, max=100_000, help="Keep this many of the commonest words.")
    ] = _DEFAULT.vocab_size,
    sentences: Annotated[
        int, Option(min=1, help="The most to take from each domain.")
    ] = _DEFAULT.sentences,
    epochs: Annotated[
        int | None,
        Option(min=1, help=f"Default: {_DEFAULT.epochs}, and more for a small corpus."),
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = _DEFAULT.seed,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Train topics on unlabelled text, for `absa-fl simulate --topics`.

    PATHS are one file, zip or folder of reviews for each domain.
    The default is the topic corpus in the data folder.
    """
    options = read_options(**reading)
    named = [domain_files(path) for path in paths or []]
    corpus = [data_folder() / pinned.name for pinned in pinned_files("topic_corpus")]
    inputs = [file for files in named for file in files]
    check_files([out], inputs or corpus, overwrite)
    length = {"epochs": epochs, "min_steps": 0} if epochs else {}
    settings = TopicSettings(
        topics=topics, vocab_size=vocab_size, sentences=sentences, seed=seed
    ).model_copy(update=length)

    tune_allocator()

    from absa_fl.runs.metrics import SAMPLE_TEXT
    from absa_fl.training.topics import default_corpus, train_with_progress

    with result_output(as_json) as emit:
        origin, domains = (", ".join(p.name for p in paths), named) if paths else default_corpus()
        origin = printable(origin)  # It goes into the topic file, and on into reports.
        if origin == SAMPLE_TEXT:
            console.warn(
                "The data folder has no topic corpus, so a few invented sentences stand in. "
                f"Name your own text, or get the corpus with: {DOWNLOAD_COMMAND}"
            )
        read = partial(corpus_texts, options=options) if paths else text_lines
        trained = train_with_progress(domains, settings, origin, read)
        with private_as(inputs):
            trained.save(out)
        emit(_display(trained, as_json))
        console.say(f"Saved in {out}. Pass it to `absa-fl simulate` with --topics.")


@topics_commands.command()
def show(file: Path, as_json: JsonFlag = False) -> None:
    """Print each topic's words and coherence.

    FILE is a topic file, or a run's or model's folder.
    """
    with result_output(as_json) as emit:
        emit(_display(Topics.load(file / "topics.safetensors" if file.is_dir() else file), as_json))


def _display(topics: Topics, as_json: bool) -> TopicSummary:
    summary = topics.describe()
    if not as_json:
        rows = [
            [str(k + 1), f"{topics.npmi[k]:.2f}" if topics.npmi else "", " ".join(top)]
            for k, top in enumerate(summary.top_words)
        ]
        console.show_table(["topic", "NPMI", "words"], rows, text_columns=(2,))
        quality = f"Mean NPMI {summary.npmi:.3f}" if topics.npmi else "A random matrix"
        console.say(
            f"\n{quality}, {summary.distinct_words:.0%} distinct words. From "
            f"{topics.sentences:,} sentences and {summary.words:,} words of {topics.origin}."
        )
    return summary
