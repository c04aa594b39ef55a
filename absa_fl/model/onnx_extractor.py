"""What the ONNX file of a model that finds aspects has beyond that of a polarity model.

It tags every token, and it judges the `spans` that it is given: for each, the aspect's polarity and
whether the opinion is about it. docs/prediction.md shows the two calls that this takes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor, nn

from absa_fl.arrays import Floats
from absa_fl.config.manifest import Extraction
from absa_fl.data.document import Document, Opinion
from absa_fl.features.inputs import Head, Inputs
from absa_fl.model.backends.base import UnitStates
from absa_fl.model.backends.padded import padded_forward
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.extractor import OPINION_THRESHOLD, AspectExtractor
from absa_fl.tasks.found import LINKED
from absa_fl.tasks.span_labels import encode_marked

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
