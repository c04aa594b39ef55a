"""Joins SemEval-2014's aspects with ASTE's opinions, which were marked on the same sentences.

ASTE spaces its tokens, has corrected some spellings, and has its own dev split.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.document import Document, Split, overlap
from absa_fl.data.splits import flattened, hold_out, sentence_key

_ALIKE = 0.8  # A corrected sentence shares this much with its original, at least.


def join_aste(
    semeval: Mapping[Split, Sequence[Document]],
    aste: Mapping[Split, Sequence[Document]],
    dev_share: float,
) -> dict[Split, list[Document]]:
    """Return SemEval's sentences with ASTE's triplets. No dev or test sentence is left in train.

    Dev has ASTE's dev sentences, and `dev_share` of the training sentences that ASTE lacks.
    """
    test = semeval["test"]
    rest = _without(semeval["train"], {sentence_key(document.text) for document in test})
    for_dev, for_train = _by_original(aste["dev"], rest), _by_original(aste["train"], rest)
    divided = hold_out(_without(rest, for_dev | for_train), {"dev": dev_share}, "by-count")
    for_train = {key: copy for key, copy in for_train.items() if key not in for_dev}
    for_test = _by_original(aste["test"], test)
    return {
        "train": _with_triplets(rest, for_train) + flattened(divided["train"]),
        "dev": _with_triplets(rest, for_dev) + flattened(divided["dev"]),
        "test": _with_triplets(test, for_test) + _without(test, for_test),
    }


def _without(documents: Sequence[Document], keys: Container[str]) -> list[Document]:
    return [document for document in documents if sentence_key(document.text) not in keys]


def _by_original(copies: Sequence[Document], originals: Sequence[Document]) -> dict[str, Document]:
    """Return ASTE's sentences under the `sentence_key` of their originals."""
    texts = (original.text for original in originals)
    words = {sentence_key(text): set(text.casefold().split()) for text in texts}
    by_key = {}
    for copy in copies:
        key, copied = sentence_key(copy.text), set(copy.text.casefold().split())
        if key not in words:
            nearest = max(words, key=lambda other: _jaccard(copied, words[other]))
            if SequenceMatcher(None, key, nearest, autojunk=False).ratio() < _ALIKE:
                continue
            key = nearest
        by_key[key] = copy
    return by_key


def _jaccard(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second)


def _with_triplets(originals: Sequence[Document], copies: Mapping[str, Document]) -> list[Document]:
    """Return the originals that have a copy, with its opinions. SemEval's aspects still count."""
    joined = []
    for original in originals:
        if copy := copies.get(sentence_key(original.text)):
            opinions = original.opinions + tuple(
                opinion._replace(defines_aspect=False)
                for opinion in _respelt(copy, original.text).opinions
                if opinion.words
            )
            joined.append(replace(original, opinions=opinions, has_words=copy.has_words))
    return joined


def _respelt(copy: Document, text: str) -> Document:
    """Move the marks to another spelling of their sentence, word by word."""
    if copy.text == text:
        return copy
    old, new = words_and_signs(copy.text), words_and_signs(text)
    spelt = [copy.text[slice(*word)] for word in old], [text[slice(*word)] for word in new]
    places: list[Span] = []  # Where each old word is in the new text.
    for _, first, after, new_first, new_after in SequenceMatcher(None, *spelt, False).get_opcodes():
        if after - first == new_after - new_first:
            places += new[new_first:new_after]
        elif after > first:
            words = new[new_first:new_after] or [new[min(new_first, len(new) - 1)]]
            places += [(words[0][0], words[-1][1])] * (after - first)

    def move(span: Span) -> Span:
        touched = [place for word, place in zip(old, places, strict=True) if overlap(word, span)]
        return touched[0][0], touched[-1][1]

    return copy.moved(text, move)
