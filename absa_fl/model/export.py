"""The model as one ONNX file. Its metadata holds all that it takes to make its inputs."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor, nn

from absa_fl.config.manifest import Extraction
from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.files import replacing
from absa_fl.data.document import Document, Mention, Opinion
from absa_fl.model.backends.base import Layout, UnitStates, indices, padded_forward
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.extractor import OPINION_THRESHOLD, AspectExtractor
from absa_fl.tasks.extraction import encode_marked
from absa_fl.tasks.found import LINKED
from absa_fl.tasks.inputs import Head, Inputs
from topic_model import corpus as word_rules

# MERGED absa_fl.model.onnx_extractor:
# What the ONNX file of a model that finds aspects has beyond that of a polarity model.
#
# It tags every token, and it judges the `spans` that it is given: for each, the aspect's polarity and
# whether the opinion is about it. docs/prediction.md shows the two calls that this takes.

SPAN_OUTPUTS = "aspect_tags", "opinion_tags", "linked"


class PaddedExtractor(nn.Module):
    """`spans` [S, 5] has a row of the batch, an aspect's tokens and an opinion's tokens."""

    def __init__(self, bundle: ModelBundle) -> None:
        super().__init__()
        assert isinstance(bundle.classifier, AspectExtractor)
        self.model, self.temperature = bundle.classifier, bundle.temperature

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor,
        spans: Tensor,
        topic_words: Tensor,
        topic_mask: Tensor,
    ) -> tuple[Tensor, ...]:
        model, heads = self.model, self.model.span_heads
        hidden = padded_forward(model.encoder, input_ids, attention_mask, token_type_ids)
        rows, first, after, opinion_first, opinion_after = spans.unbind(dim=1)
        own, places = hidden[rows], torch.arange(hidden.shape[1])

        def within(start: Tensor, end: Tensor) -> Tensor:
            return ((start[:, None] <= places) & (places < end[:, None])).to(own.dtype)[..., None]

        def mean(mask: Tensor) -> Tensor:
            return (own * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)

        aspect = within(first, after)
        gap = within(torch.minimum(after, opinion_after), torch.maximum(first, opinion_first))
        between = torch.where(gap > 0, own, -1e9).amax(dim=1) * gap.amax(dim=1)
        opinion = mean(within(opinion_first, opinion_after))
        states = UnitStates(own, aspect[..., 0], topic_words[rows], topic_mask[rows] != 0)
        return (
            (model.classify(states) / self.temperature).softmax(dim=-1),
            *([model.topic_attention(states)] if model.attends else []),
            heads.aspect_tags(hidden).softmax(dim=-1),
            heads.opinion_tags(hidden).softmax(dim=-1),
            heads.link(mean(aspect), opinion, between, spans[:, 1:]).softmax(dim=-1)[:, LINKED],
        )


def trial_units(bundle: ModelBundle, texts: Sequence[str]) -> Inputs:
    """Give texts that begin "it was" units of every kind, with and without words in between."""
    marked = []
    for text in texts:
        opinions = (0, 2), (len(text) - 1, len(text))
        judged = tuple(Opinion(0, (3, 6), words) for words in [None, *opinions])
        marked.append(Document(text, judged, has_words=True))
    return encode_marked(bundle.featurizer(), marked).inputs


def span_difference(
    inputs: Inputs, logits: Floats, outputs: Sequence[NDArray[np.float32]], temperature: float
) -> float:
    """Return the largest error of the file's `outputs`, each unit in the output of its own head."""
    polarities, aspect_tags, opinion_tags, linked = outputs
    tokens = inputs.per_unit(np.arange(len(inputs))), inputs.spans[:, 0]
    expected = softmax(logits, axis=1)
    errors = {
        Head.POLARITY: polarities - softmax(logits / temperature, axis=1),
        Head.ASPECT_TAG: aspect_tags[tokens] - expected,
        Head.OPINION_TAG: opinion_tags[tokens] - expected,
        Head.LINK: linked - expected[:, LINKED],
    }
    return max(float(np.abs(error[inputs.heads == head]).max()) for head, error in errors.items())


def span_description(extraction: Extraction) -> dict[str, float | list[str] | None]:
    return {
        "tags": ["O", "B", "I"],
        "threshold": extraction.threshold,
        "opinion_threshold": OPINION_THRESHOLD if extraction.opinions else None,
    }


# MERGED absa_fl.model.onnx_export:
# (the docstring above is this part's)

# Version 2 is the file of a model that finds aspects, and version 3 that of any other one without
# an aspect segment. The rest still have version 1.
FORMAT_VERSION = 3

_MAX_BYTES = 1900 * 2**20  # A protobuf holds 2 GiB.
_TOLERANCE = 1e-3
_CPU = torch.device("cpu")
_AXES = {
    "topic_words": {0: "batch", 1: "words"},
    "topic_mask": {0: "batch", 1: "words"},
    "spans": {0: "spans"},
}


class _Padded(nn.Module):
    """The classifier on Hugging Face's own forward pass, since packing cannot be traced."""

    def __init__(self, bundle: ModelBundle) -> None:
        super().__init__()
        self.classifier, self.temperature = bundle.classifier, bundle.temperature

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor,
        aspect_mask: Tensor,
        topic_words: Tensor,
        topic_mask: Tensor,
    ) -> tuple[Tensor, ...]:
        model = self.classifier
        hidden = padded_forward(model.encoder, input_ids, attention_mask, token_type_ids)
        if model.pooling == "sentence":
            hidden, aspect_mask = hidden[:, :1], torch.ones_like(aspect_mask[:, :1])
        states = UnitStates(hidden, aspect_mask, topic_words, topic_mask != 0)
        probabilities = (model.classify(states) / self.temperature).softmax(dim=-1)
        return (probabilities, model.topic_attention(states)) if model.attends else (probabilities,)


def padded_inputs(inputs: Inputs) -> dict[str, Tensor]:
    """Return the ONNX model's inputs by name, which for polarity need one unit in each example."""
    tokens, words = Layout.of(inputs.lengths, _CPU), Layout.of(inputs.word_counts, _CPU)
    spans, places = indices(inputs.spans, _CPU), torch.arange(tokens.mask.shape[1])
    if inputs.partners is None:
        units = {"aspect_mask": ((spans[:, :1] <= places) & (places < spans[:, 1:])).long()}
    else:
        examples = inputs.per_unit(np.arange(len(inputs)))
        units = {"spans": indices(np.column_stack([examples, inputs.spans, inputs.partners]), _CPU)}
    return {
        "input_ids": tokens.pad(indices(inputs.tokens, _CPU)),
        "attention_mask": tokens.mask.long(),
        "token_type_ids": tokens.pad(indices(inputs.segments, _CPU)),
        **units,
        "topic_words": words.pad(indices(inputs.words, _CPU)),
        "topic_mask": words.mask.long(),
    }


def write_onnx(bundle: ModelBundle, file: Path) -> float:
    """Export the model, and return its largest error in a probability, on untraced shapes."""
    if 4 * sum(weight.numel() for weight in bundle.classifier.parameters()) > _MAX_BYTES:
        raise AbsaError("This model is over the 2 GiB of one ONNX file. Use a smaller encoder.")
    with replacing(file) as partial:
        try:
            program = _trace(bundle)
            program.model.metadata_props["absa-fl"] = json.dumps(_description(bundle))
            program.save(partial, external_data=False)
            session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
            difference = max(_difference(bundle, session, sizes) for sizes in ([0], [9, 0, 2, 40]))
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


def _trace(bundle: ModelBundle) -> Any:
    example, attends = padded_inputs(_trial(bundle, [3, 5, 4])), bundle.classifier.attends
    graph = PaddedExtractor(bundle) if bundle.extraction else _Padded(bundle)
    further = [*SPAN_OUTPUTS] if bundle.extraction else []
    for name in ("topic_words", "topic_mask"):  # Tracing would fix an axis of length 1.
        example[name] = nn.functional.pad(example[name], (0, 2))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            graph.eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=["probabilities", *["topic_attention"] * attends, *further],
            dynamic_shapes=[_AXES.get(name, {0: "batch", 1: "tokens"}) for name in example],
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    return program


def _trial(bundle: ModelBundle, sizes: list[int]) -> Inputs:
    """Make sentences with these numbers of topic words."""
    known = [word for top in bundle.topics.top_words() for word in top] if bundle.topics else ["ok"]
    texts = [" ".join(["it was", *(known * size)[size : 2 * size]]) for size in sizes]
    if bundle.extraction:
        return trial_units(bundle, texts)
    return bundle.featurizer().encode([Mention(text, "was", 3) for text in texts])


def _difference(bundle: ModelBundle, session: Any, sizes: list[int]) -> float:
    inputs = _trial(bundle, sizes)
    feed = {name: tensor.numpy() for name, tensor in padded_inputs(inputs).items()}
    logits, _ = bundle.classifier.infer(inputs)
    if bundle.extraction:
        outputs = session.run(["probabilities", *SPAN_OUTPUTS], feed)
        return span_difference(inputs, logits, outputs, bundle.temperature)
    expected = torch.from_numpy(logits / bundle.temperature).softmax(dim=-1).numpy()
    return float(np.abs(session.run(["probabilities"], feed)[0] - expected).max())


def _description(bundle: ModelBundle) -> dict[str, Any]:
    featurizer = bundle.featurizer()
    text_alone = not (bundle.extraction or bundle.aspect_segment)
    return {
        "version": FORMAT_VERSION if text_alone else 2 if bundle.extraction else 1,
        **({"aspect_segment": False} if text_alone else {}),
        "polarities": bundle.classifier.task.classes,
        "max_length": featurizer.max_length,
        "tokenizer": featurizer.tokenizer_json,
        "topic_vocab": featurizer.topic_vocab,
        "top_words": bundle.topics.top_words() if bundle.topics else [],
        "no_word_pattern": word_rules.NO_WORD.pattern,
        "word_pattern": word_rules.WORD.pattern,
        **(span_description(bundle.extraction) if bundle.extraction else {}),
    }
