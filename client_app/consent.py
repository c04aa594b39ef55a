"""What a node tells its owner before it connects: what the server will learn."""

import textwrap
from collections.abc import Mapping

from absa_fl.data.categories import LIST_FILE
from absa_fl.data.document import SPLITS, Document
from absa_fl.privacy.label_noise import true_share
from client_app.config import NodeConfig
from client_app.protection import secret_file, secret_of
from client_app.shard import Shard, original


def explain_consent(config: NodeConfig, shard: Shard, about_mode: Mapping[str, str]) -> str:
    """Return the paragraphs `about_mode`, by title, followed by one for each protection."""
    texts = {**about_mode, "Task": _about_the_task(config), "Finding": _about_finding(config)}
    if not config.label_epsilon:
        texts["Lists"] = _about_categories(config)
    if config.redacts:
        rows = [row for split in SPLITS for row in shard.examples(split)]
        changed = sum(_wording(row) != _wording(original(row)) for row in rows)
        texts["Redacted"] = (
            f"{changed:,} of {len(rows):,} examples have something blanked before they are used. "
            "Names and details that fit no pattern and no term remain."
        )
    if epsilon := config.label_epsilon:
        texts["Labels"] = (
            f"Each is randomised once, at epsilon {epsilon:g}, so that {true_share(epsilon):.0%} "
            "of those used are true. The text itself may still show a review's sentiment."
        )
    if config.lift_epsilon:
        texts["Lifted"] = "These texts no longer have an epsilon. This run uses them without noise."
    paragraphs = [paragraph(title, text) for title, text in texts.items()]
    if config.has_private_labels and not config.epsilon:
        secret_of(config)
        paragraphs.append(f"Secret   {secret_file(config)}: keep it, and give it to nobody")
    return "\n".join(paragraphs)


def paragraph(title: str, text: str) -> str:
    """Wrap `text` beside its title. A path in it stays whole."""
    wrapper = textwrap.TextWrapper(
        100, f"{title:9}", " " * 9, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)


def _about_the_task(config: NodeConfig) -> str:
    told = "your file marks spans or categories"
    if config.epsilon:
        told = "your file's format and columns are for spans or categories"
    return (
        f"The server may ask whether {told}, and choose the run's task by that. It then learns "
        "whether this node is ready for that task and for the languages of its encoder, but no "
        "reason."
    )


def _about_finding(config: NodeConfig) -> str:
    if config.label_epsilon:
        return "This node refuses a run that finds opinions, as label noise does not cover spans."
    but_blank = ", but none that has no mark" * (config.options.unmarked == "skip")
    used = (
        "only your sentences with an aspect are used, since your marks are incomplete"
        if config.options.incomplete_marks
        else f"your texts without an aspect are used too{but_blank}, and every word that you "
        "have not marked counts as no aspect (--incomplete-marks rules out both)"
    )
    if config.epsilon:
        return f"If the run finds opinions, {used}. The guarantee holds for all of that."
    return (
        f"If the run finds opinions, {used}. All that is said above of your text and "
        "labels then holds for these texts, for aspects without a polarity, and for your opinion "
        "words. The server also learns whether you have marked opinion words, every aspect, "
        "opinions without an aspect, and categories. The dev and test counts then include the "
        "aspects and opinions that are found."
    )


def _about_categories(config: NodeConfig) -> str:
    if config.mode == "split":
        seen = "the server can read your categories' names, descriptions and synonyms."
    else:
        seen = (
            "no name of a category is sent. But the sums and the model show the words of the "
            "names, descriptions and synonyms, as many texts share them."
        )
    if config.epsilon:
        seen += (
            f" The guarantee does not cover those words, so only the categories in {LIST_FILE}, in "
            "your data's folder, are taught."
        )
    return f"In such a run, {seen} --redact-terms leaves out a category that names a term."


def _wording(row: Document) -> list[str]:
    return [row.text, *(opinion.term for opinion in row.opinions)]
