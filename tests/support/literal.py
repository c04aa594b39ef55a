"""The model as the paper writes it, one example at a time, on Hugging Face's own forward."""

from itertools import cycle

import numpy as np
import torch
from torch.nn.functional import pad

from absa_fl.model.heads import PackedHeadInputs
from absa_fl.tasks.inputs import HeadNumber
from topic_model.corpus import split_words


def literal_memory(memory, h, rows):
    w_phi = memory.w_phi
    e = w_phi[rows].mean(dim=0) if rows else w_phi.new_zeros(w_phi.shape[1])
    s = [memory.source_out(memory.source_in(e_k[None]).relu()) for e_k in e]
    p = torch.stack([h @ s_k for s_k in s]).softmax(dim=0)
    t = [memory.target(w_phi[:, k]) for k in range(len(e))]
    return sum(p_k * t_k for p_k, t_k in zip(p, t, strict=True))


def literal_logits(bundle, examples):
    model = bundle.classifier
    texts, aspects = [e.text for e in examples], [e.aspect for e in examples]
    batch = bundle.tokenizer(texts, aspects, padding=True, return_tensors="pt")
    if model.encoder.config.model_type in ("distilbert", "modernbert"):
        batch.pop("token_type_ids", None)
    states = model.encoder(**batch).last_hidden_state
    logits = []
    for index, example in enumerate(examples):
        h = states[index, 0]
        if model.pooling == "aspect":
            first = batch.char_to_token(index, example.start)
            last = batch.char_to_token(index, example.start + len(example.aspect) - 1)
            h = states[index, first : last + 1].mean(dim=0)
        if model.memory is not None:
            vocabulary = bundle.topics.vocabulary
            rows = [vocabulary.index(w) for w in split_words(example.text) if w in vocabulary]
            h = h + literal_memory(model.memory, h, rows)
        logits.append(model.head(h))
    return torch.stack(logits)


def literal_unit_logits(model, inputs):
    """The logits of a model that finds aspects, one example and one unit at a time."""
    heads, logits = model.span_heads, []
    for row in range(len(inputs)):
        one = inputs.take(np.array([row]))
        states = model.encoder(torch.tensor(one.tokens)[None].long()).last_hidden_state[0]
        names = cycle(range(one.name_counts[0]))
        for head, (first, after), (start, end) in zip(
            one.heads, one.spans, one.partners, strict=True
        ):
            h = states[first:after].mean(dim=0)
            if head == HeadNumber.POLARITY:
                logits.append(model.head(h + literal_memory(model.memory, h, one.words.tolist())))
            elif head == HeadNumber.LINK:
                o, between = (
                    states[start:end].mean(dim=0),
                    states[min(after, end) : max(first, start)],
                )
                m = between.amax(dim=0) if len(between) else torch.zeros_like(h)
                gap = heads.gaps.weight[2 * min(len(between), 12) + int(start > first)]
                hidden = heads.link_in(torch.cat([h, o, h * o, m])) + gap
                logits.append(heads.link_out(torch.nn.functional.gelu(hidden)))
            elif head == HeadNumber.CATEGORY:
                # An opinion has a unit for each name in turn. Its formula has tests of its own.
                unit = np.array([[0, first, after, start, end]])
                table = model.encoder.get_input_embeddings().weight
                alone = PackedHeadInputs(states, one, unit, model.dropout, table)
                scores = model.head_modules[head].own_list_scores(alone)
                logits.append(torch.stack([scores.new_zeros(()), scores[next(names)]]))
            else:
                is_tag = head in (HeadNumber.ASPECT_TAG, HeadNumber.OPINION_TAG)
                layer = getattr(heads, model.task.heads[head].name)
                logits.append(layer(states[first] if is_tag else h))
    return torch.stack([pad(row, (0, 3 - len(row)), value=-1e4) for row in logits])
