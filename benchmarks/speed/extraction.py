"""The contest in finding aspects: whole reviews go in, and aspects with polarities come out.

Every contender has the trained model's encoder. The pipelines have its aspect tagger too, but no
confidence threshold. Each aspect that they find costs them a second pass.
"""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import transformers

import absa_fl
from absa_fl.config.datasets import datasets_of
from absa_fl.config.manifest import ENCODER, HEAD, model_folder
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.data.aspects import words_and_signs
from absa_fl.data.datasets import read_splits
from absa_fl.data.document import POLARITIES, overlap
from absa_fl.data.rows import MAX_TEXT_CHARACTERS
from absa_fl.data.sentences import sentence_spans, windows
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import choose_device
from absa_fl.tasks.encoding import encode_words
from benchmarks.speed import limit
from benchmarks.speed.contest import Contender, hold, show_results
from benchmarks.speed.pacing import Job, Pacer
from benchmarks.speed.peer_transformers import classifier
from benchmarks.speed.workload import machine, sizes
from topic_model.corpus import text_lines

_PYABSA_EXAMPLES = 800


def compare(model: Path, file: Path, reviews: int, rounds: int, pyabsa: Path | None) -> None:
    folder, device = model_folder(model).absolute(), choose_device("auto")
    lines = [line for line in text_lines(file) if line.strip() and len(line) <= MAX_TEXT_CHARACTERS]
    texts = random.Random(0).choices(lines, k=reviews * (rounds + 1))
    turns = [[[*range(first, first + reviews)]] for first in range(0, len(texts), reviews)]
    settings: dict[str, Any] = {"model": str(folder), "encoder": str(folder / ENCODER)}
    settings["sentences"] = [[text[slice(*one)] for one in sentence_spans(text)] for text in texts]
    job = Job(settings, [(text, "", None, 0) for text in texts], turns)
    contenders = {
        "absa-fl": Contender("extraction", "ours", job),
        "absa-fl, --precision auto": Contender("extraction", "ours_rounded", job),
        "Two pipelines, whole reviews": Contender("extraction", "pipelines", job),
        "Two pipelines, by sentence": Contender("extraction", "pipelines_by_sentence", job),
    }
    bundle = ModelBundle.load(folder)
    if bundle.extraction and bundle.extraction.reads_categories:
        contenders["absa-fl, 20 categories"] = Contender("extraction", "ours_with_categories", job)
    if pyabsa:
        taught = Job(settings | {"tagged": _tagged_lines()}, job.examples, turns)
        contenders["PyABSA"] = Contender("peer_pyabsa", "extractor", taught, str(pyabsa.absolute()))

    config, featurizer, left = bundle.classifier.encoder.config, bundle.featurizer(), iter(turns)

    def at_the_limit() -> tuple[float, None, str]:
        read = [
            texts[row][slice(*one.span)] for row in next(left)[0] for one in windows(texts[row])
        ]
        work = limit.operations(config, encode_words(featurizer, read).inputs.lengths)
        rate = limit.product_rate(config, device, "fp32")
        return work / rate, None, f"lastly {rate / 1e9:,.0f} GFLOP/s"

    tokens = sum(map(len, featurizer.tokenize(texts))) / len(texts)
    console.say(f"An example is a review, of {tokens:.0f} tokens on average; {machine(device)}")
    with TemporaryDirectory() as scratch:
        show_results(hold(contenders, at_the_limit, sizes(job), Path(scratch)), "absa-fl")


def ours(job: Job, pacer: Pacer, precision: str = "fp32", categories: int = 0) -> None:
    model = absa_fl.load(job.settings["model"], precision=precision)
    listed = [f"Category {number}" for number in range(categories)]

    def take(turn: list[list[int]]) -> None:
        results = model.extract([job.examples[row][0] for row in turn[0]], categories=listed)
        pacer.note = f"{sum(len(one['aspects']) for one in results)} aspects"

    pacer.run(take)


def pipelines(job: Job, pacer: Pacer, by_sentence: bool = False) -> None:
    """A token classifier, and then a classifier of each text and aspect. It finds no opinions.

    Dividing the reviews into sentences is not timed.
    """
    judge, tokenizer = classifier(job)
    tokenizer.model_max_length = judge.config.max_position_embeddings - 2
    tags = dict(enumerate(["O", "B-ASP", "I-ASP"]))
    tagger = transformers.AutoModelForTokenClassification.from_pretrained(
        job.settings["encoder"], id2label=tags, use_kernels=False
    )
    head = safetensors.torch.load_file(Path(job.settings["model"], HEAD))
    tagger.classifier.load_state_dict(
        {name: head[f"span_heads.aspect_tags.{name}"] for name in ("weight", "bias")}
    )
    make: Callable[..., Any] = partial(
        transformers.pipeline, tokenizer=tokenizer, device=choose_device("auto")
    )
    find = make("token-classification", tagger, aggregation_strategy="first", stride=16)
    classify = make("text-classification", judge, top_k=None)

    def extract(rows: list[int], size: int) -> int:
        texts = [job.examples[row][0] for row in rows]
        if by_sentence:
            texts = [one for row in rows for one in job.settings["sentences"][row]]
        pairs = [
            {"text": text, "text_pair": text[one["start"] : one["end"]]}
            for text, found in zip(texts, find(texts, batch_size=size), strict=True)
            for one in found
        ]
        return len(classify(pairs, batch_size=size, truncation=True)) if pairs else 0

    pacer.run_extractor(extract)


ours_rounded = partial(ours, precision="auto")
ours_with_categories = partial(ours, categories=20)
pipelines_by_sentence = partial(pipelines, by_sentence=True)


def _tagged_lines() -> str:
    """Return some training examples in PyABSA's format, which has a block for each aspect."""
    dataset = datasets_of(resolve_settings({"find_aspects": True})).datasets[0]
    blocks = []
    for text in read_splits(dataset)["train"]:
        for judged, label in text.aspects:
            lines = []
            for word in words_and_signs(text.text):
                span = next((one.span for one in text.aspects if overlap(one.span, word)), None)
                tag = "O" if not span else "B-ASP" if word[0] <= span[0] else "I-ASP"
                polarity = POLARITIES[label or 0].title() if span == judged else "-100"
                lines.append(f"{text.text[slice(*word)]} {tag} {polarity}\n")
            blocks += ["".join(lines)] * (label is not None)
    return "\n".join(blocks[:_PYABSA_EXAMPLES])
