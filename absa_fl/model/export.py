"""Writes the model as one ONNX file, whose metadata holds all that it takes to make its inputs.

The model says how the file takes its units: as a mask of each example's aspect, or as spans. Each
further head that has been trained adds an output of its own name. A list of categories is fixed in
the file. docs/prediction.md has a program that runs it.
"""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from absa_fl.config.manifest import check_finds_aspects, check_reads_categories
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.files import replacing
from absa_fl.data.categories import Categories
from absa_fl.data.document import POLARITIES, Document, Opinion
from absa_fl.model.backends.base import Layout, indices, padded_forward
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.categories import CategoryModule
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.extractor import AspectExtractor
from absa_fl.model.heads import HeadInputs, HeadModule, PaddedBatch
from absa_fl.model.loaded import LoadedModel
from absa_fl.tasks.categories import CATEGORY_THRESHOLD
from absa_fl.tasks.found import OPINION_THRESHOLD, TAGS
from absa_fl.tasks.inputs import HeadNumber, Inputs
from absa_fl.tasks.opinions import SENTENCE_THRESHOLDS
from topic_model.corpus import NO_WORD, WORD

FORMAT_VERSION = 4

_MAX_BYTES = 1900 * 2**20  # A protobuf holds 2 GiB.
_TOLERANCE = 1e-3
_IMPLICIT_HEADS = HeadNumber.COMPLAINT, HeadNumber.PRAISE, HeadNumber.WORDS_POLARITY
_AXES = {  # Every other input has the axes "batch" and "tokens".
    "topic_words": {0: "batch", 1: "words"},
    "topic_mask": {0: "batch", 1: "words"},
    "spans": {0: "spans"},
}


def write_onnx(bundle: ModelBundle, file: Path, categories: Categories | None = None) -> float:
    """Export the model, and return its largest error in a probability, on untraced shapes.

    The file scores these `categories`. None stands for the list that the model remembers, if any.
    """
    if bundle.extraction or categories:
        categories = check_reads_categories(check_finds_aspects(bundle.extraction), categories)
    if 4 * sum(weight.numel() for weight in bundle.classifier.parameters()) > _MAX_BYTES:
        raise AbsaError("This model is over the 2 GiB of one ONNX file. Use a smaller encoder.")
    graph, metadata = _PaddedModel(bundle, categories).eval(), export_metadata(bundle, categories)
    with replacing(file) as partial:
        try:
            program = _trace(bundle, graph)
            program.model.metadata_props["absa-fl"] = json.dumps(metadata)
            program.save(partial, external_data=False)
            session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
            trials = (_trial_inputs(bundle, sizes) for sizes in ([0], [9, 0, 2, 40]))
            difference = max(_difference(graph, session, inputs) for inputs in trials)
        except (AbsaError, OSError):
            raise
        except Exception as error:  # torch's exporter and ONNX Runtime share no base class.
            raise AbsaError(
                f"This encoder or memory cannot be exported: {first_line(error)}. "
                "Use the model folder with absa_fl.load instead."
            ) from error
        if not difference < _TOLERANCE:
            raise AbsaError(
                f"The export differs from the model by {difference:.2g}, so it was not kept. "
                "Use the model folder with absa_fl.load instead."
            )
    return difference


def padded_inputs(model: AspectClassifier, inputs: Inputs) -> dict[str, Tensor]:
    """Return the inputs of the model's ONNX file, by name."""
    device = model.device
    tokens, words = Layout.of(inputs.lengths, device), Layout.of(inputs.word_counts, device)
    return {
        "input_ids": tokens.pad(indices(inputs.tokens, device)),
        "attention_mask": tokens.mask.long(),
        "token_type_ids": tokens.pad(indices(inputs.segments, device)),
        **model.padded_units(inputs),
        "topic_words": words.pad(indices(inputs.words, device)),
        "topic_mask": words.mask.long(),
    }


class _PaddedModel(nn.Module):
    """The model on Hugging Face's own forward pass, since packing cannot be traced."""

    names: Tensor  # [K, d_h] the vectors of its categories, if it has any

    def __init__(self, bundle: ModelBundle, categories: Categories | None) -> None:
        super().__init__()
        self.model, self.temperature = bundle.classifier, bundle.temperature
        implicit = bundle.extraction and bundle.extraction.implicit
        left_out = [*_IMPLICIT_HEADS * (not implicit), *[HeadNumber.CATEGORY] * (not categories)]
        self.heads = {n: head for n, head in self.model.head_modules.items() if n not in left_out}
        if categories and isinstance(self.model, AspectExtractor):
            names = LoadedModel.of(bundle).category_vectors(categories)
            self.register_buffer("names", torch.tensor(names, dtype=torch.float32))

    def output_names(self) -> list[str]:
        further = [module.head.name for module in self.heads.values()]
        return ["probabilities", *["topic_attention"] * self.model.attends, *further]

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor,
        units: Tensor,
        topic_words: Tensor,
        topic_mask: Tensor,
    ) -> tuple[Tensor, ...]:
        model = self.model
        hidden = padded_forward(model.encoder, input_ids, attention_mask, token_type_ids)
        batch = PaddedBatch(input_ids, attention_mask, units, topic_words, topic_mask != 0)
        states, spans = model.read_padded(hidden, batch)
        outputs = [(model.classify(states) / self.temperature).softmax(dim=-1)]
        if model.attends:
            outputs.append(model.topic_attention(states))
        if spans:
            outputs += [self._output(module, spans) for module in self.heads.values()]
        return tuple(outputs)

    def _output(self, module: HeadModule, spans: HeadInputs) -> Tensor:
        if isinstance(module, CategoryModule):
            return module.scores(spans, self.names).sigmoid()
        return module.exported(module.logits(spans).softmax(dim=-1))


def _trace(bundle: ModelBundle, graph: _PaddedModel) -> Any:
    example = padded_inputs(bundle.classifier, _trial_inputs(bundle, [3, 5, 4]))
    for name in ("topic_words", "topic_mask"):  # Tracing would fix an axis of length 1.
        example[name] = nn.functional.pad(example[name], (0, 2))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            graph,
            tuple(example.values()),
            input_names=list(example),
            output_names=graph.output_names(),
            dynamic_shapes=[_AXES.get(name, {0: "batch", 1: "tokens"}) for name in example],
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    return program


def _trial_inputs(bundle: ModelBundle, sizes: list[int]) -> Inputs:
    """Encode sentences with these numbers of topic words.

    In each, the aspect "was" has two opinions, with and without words in between. So every
    built-in head has units, but that of categories, which can score any unit.
    """
    known = [word for top in bundle.topics.top_words() for word in top] if bundle.topics else ["ok"]
    documents = []
    for size in sizes:
        text = " ".join(["it was", *(known * size)[size : 2 * size]])
        opinions = (Opinion(0, (3, 6), words) for words in [(0, 2), (len(text) - 1, len(text))])
        documents.append(Document(text, tuple(opinions), has_words=True))
    return bundle.classifier.task.encode_labelled(bundle.featurizer(), documents).inputs


def _difference(graph: _PaddedModel, session: Any, inputs: Inputs) -> float:
    """Return the file's largest error on trial inputs, each unit in the output of its own head."""
    model = graph.model
    feed = {name: tensor.numpy() for name, tensor in padded_inputs(model, inputs).items()}
    outputs = dict(zip(graph.output_names(), session.run(None, feed), strict=True))
    logits = torch.from_numpy(model.infer(inputs).logits)

    expected = (logits[:, : len(model.task.classes)] / graph.temperature).softmax(dim=-1)
    errors = [(outputs["probabilities"] - expected.numpy())[inputs.main_units]]
    for number, module in graph.heads.items():
        output = outputs[module.head.name]
        if isinstance(model, AspectExtractor) and number == HeadNumber.CATEGORY:
            errors.append(output - model.category_scores(inputs, graph.names).sigmoid().numpy())
            continue
        if output.ndim == 3:  # It has a row for each token, and not for each unit.
            output = output[inputs.per_unit(np.arange(len(inputs))), inputs.spans[:, 0]]
        expected = module.exported(logits[:, : len(module.head.classes)].softmax(dim=-1))
        errors.append((output - expected.numpy())[inputs.heads == number])
    return float(np.abs(np.concatenate(errors, axis=None)).max())


def export_metadata(bundle: ModelBundle, categories: Categories | None = None) -> dict[str, Any]:
    """Describe the inputs and outputs. A threshold is None if the model finds no such thing."""
    featurizer, task, extraction = bundle.featurizer(), bundle.classifier.task, bundle.extraction
    of_sentences = {POLARITIES[polarity]: least for polarity, least in SENTENCE_THRESHOLDS.items()}
    return {
        "version": FORMAT_VERSION,
        "aspect_segment": bundle.aspect_segment and not task.finds_aspects,
        "polarities": task.classes,
        "max_length": featurizer.max_length,
        "tokenizer": featurizer.tokenizer_json,
        "topic_vocab": featurizer.topic_vocab,
        "top_words": bundle.topics.top_words() if bundle.topics else [],
        "no_word_pattern": NO_WORD.pattern,
        "word_pattern": WORD.pattern,
        "tags": TAGS,
        "threshold": extraction.threshold if extraction else None,
        "opinion_threshold": OPINION_THRESHOLD if extraction and extraction.opinions else None,
        "sentence_thresholds": of_sentences if extraction and extraction.implicit else None,
        "categories": [category.name for category in categories or ()],
        "category_threshold": CATEGORY_THRESHOLD if categories else None,
    }
