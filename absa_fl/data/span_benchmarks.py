"""Joins SemEval-2014's aspects with ASTE's opinions, which were marked on the same sentences.

ASTE spaces its tokens, has corrected some spellings, and has its own dev split.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.document import Document, Opinion, Split, overlap
from absa_fl.data.splits import flattened, hold_out, sentence_key

_ALIKE = 0.8  # A corrected sentence shares this much with its original, at least.


def joined(
    semeval: Mapping[Split, Sequence[Document]],
    aste: Mapping[Split, Sequence[Document]],
    dev_share: float,
) -> dict[Split, list[Document]]:
    """Return SemEval's sentences with ASTE's triplets. No dev or test sentence is left in train.

    Dev has ASTE's dev sentences, and `dev_share` of the training sentences that ASTE lacks.
    """
    tested = {sentence_key(one.text) for one in semeval["test"]}
    rest = [one for one in semeval["train"] if sentence_key(one.text) not in tested]
    for_dev, for_train = _by_original(aste["dev"], rest), _by_original(aste["train"], rest)
    in_aste = for_dev | for_train
    others = [one for one in rest if sentence_key(one.text) not in in_aste]
    divided = hold_out(others, {"dev": dev_share}, "by-count")
    for_train = {key: one for key, one in for_train.items() if key not in for_dev}
    for_test = _by_original(aste["test"], semeval["test"])
    return {
        "train": _with_triplets(rest, for_train) + flattened(divided["train"]),
        "dev": _with_triplets(rest, for_dev) + flattened(divided["dev"]),
        "test": _with_triplets(semeval["test"], for_test)
        + [one for one in semeval["test"] if sentence_key(one.text) not in for_test],
    }


def _by_original(copies: Sequence[Document], originals: Sequence[Document]) -> dict[str, Document]:
    """Return ASTE's sentences under the `sentence_key` of their originals."""
    words = {sentence_key(one.text): set(one.text.casefold().split()) for one in originals}
    found = {}
    for copy in copies:
        key, own = sentence_key(copy.text), set(copy.text.casefold().split())
        if key not in words:
            nearest = max(words, key=lambda one: len(own & words[one]) / len(own | words[one]))
            if SequenceMatcher(None, key, nearest, autojunk=False).ratio() < _ALIKE:
                continue
            key = nearest
        found[key] = copy
    return found


def _with_triplets(originals: Sequence[Document], copies: Mapping[str, Document]) -> list[Document]:
    return [
        replace(one, opinions=(*one.opinions, *_words_of(copy, one.text)), has_words=copy.has_words)
        for one in originals
        if (copy := copies.get(sentence_key(one.text)))
    ]


def _words_of(copy: Document, text: str) -> list[Opinion]:
    """Return ASTE's opinions in SemEval's `text`, whose own aspects remain the true ones."""
    opinions = _respelt(copy, text).opinions
    return [opinion._replace(defines_aspect=False) for opinion in opinions if opinion.words]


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
