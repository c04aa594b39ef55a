"""The model as the paper writes it, one example at a time, on Hugging Face's own forward."""

import torch

from topic_model.words import split_words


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
