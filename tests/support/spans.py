"""Texts whose aspects follow a rule so simple that a tiny encoder learns it without a mistake."""

import csv
import random
import string

import torch
from transformers import AutoModel, BertConfig, BertTokenizer

from absa_fl.data.document import Document, Opinion

# Each aspect always has this opinion and polarity. "bouillabaisse" is thirteen word pieces.
LEXICON = {
    "soup": ("lovely", "positive"),
    "waiter": ("rude", "negative"),
    "wine list": ("long", "neutral"),
    "café": ("cosy", "positive"),
    "bouillabaisse": ("stale", "negative"),
    "房间": ("干净", "positive"),
}
FILLERS = "the was but and we went home then it rained , . ! 😀 很 我 的".split()


def marked(text, *triplets, **fields):
    """`marked("Hot soup", ("soup", 2, "Hot"))` marks the first occurrence of each term."""

    def span(term):
        return text.index(term), text.index(term) + len(term)

    opinions = tuple(
        Opinion(label, term and span(term), words and span(words))
        for term, label, *own in triplets
        for words in own or [None]
    )
    return Document(text, opinions, has_words=any(one.words for one in opinions), **fields)


def save_lexicon_encoder(folder, more_words=()):
    words = "soup waiter wine list cafe lovely rude long cosy stale 房 间 干 净".split()
    letters = [f"{mark}{letter}" for letter in string.ascii_lowercase for mark in ("", "##")]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters]
    pieces += [word for word in FILLERS if word != "😀"]
    pieces += sorted({*more_words} - {*pieces})
    BertTokenizer(vocab={piece: row for row, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = BertConfig(
        vocab_size=len(pieces), intermediate_size=64, max_position_embeddings=64, **sizes
    )
    torch.manual_seed(0)
    encoder = AutoModel.from_config(config)
    encoder.embeddings.position_embeddings.weight.data *= 0.1
    encoder.save_pretrained(folder)
    return folder


def write_lexicon_file(file, texts, seed, opinions=True, first_mark_only=False):
    source = random.Random(seed)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "aspect", "polarity", "opinion"])
        for _ in range(texts):
            aspects = source.sample(list(LEXICON), source.choice([0, 1, 2, 3]))
            parts = [*aspects, *(LEXICON[one][0] for one in aspects)]
            parts += source.choices(FILLERS, k=source.randint(3, 16))
            source.shuffle(parts)
            text = " ".join(parts)
            for aspect in aspects[: 1 if first_mark_only else None]:
                opinion, polarity = LEXICON[aspect]
                writer.writerow([text, aspect, polarity, opinion if opinions else ""])
            if not aspects:
                writer.writerow([text, "", "", ""])
    return file
