"""Compares the attacks' claims with the true examples."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle
from typing import Any
from zlib import crc32

import numpy as np
from tokenizers import Tokenizer

from absa_fl.audit.attacks import Claim, Exchange, Findings, Name, Source, names_in, sent_inputs
from absa_fl.audit.results import Leak, RareWords, ReadCategories, ShownExample
from absa_fl.data.document import NEGATIVE, POSITIVE, Document
from absa_fl.privacy.redaction import Redactor
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.encoding import Featurizer
from topic_model.corpus import split_words

Place = tuple[int, int]  # A node, and one of its training rows.
Word = frozenset[int]  # Its token ids.

_SHOWN_EXAMPLES = 3
_SHOWN_WORDS = 12
_GUESSED_TOKENS = 50


@dataclass(frozen=True)
class TrueExamples:
    """One node's training examples as they are in its files, in the order of its rows."""

    examples: list[Document]
    seed: int  # Of its order in secure mode.
    held_out: list[Document]  # Others of the same kind, which no sum holds.


class AttackScorer:
    """Measures how much of the true examples the claims recover.

    A sentence counts as recovered if one claim about it holds over half of its content words. A
    claim counts only if half of its tokens are right, or naming every word would win.
    """

    def __init__(
        self, nodes: Mapping[int, TrueExamples], featurizer: Featurizer, finds_aspects: bool
    ) -> None:
        self._nodes, self._featurizer, self._finds_aspects = nodes, featurizer, finds_aspects
        self._tokenizer: Tokenizer = Tokenizer.from_str(featurizer.tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._rows = {
            (node, index): row
            for node, truth in nodes.items()
            for index, row in enumerate(truth.examples)
        }
        self._tokens = {
            place: set(self._tokenizer.encode(*self._texts(row)).ids)
            for place, row in self._rows.items()
        }
        self._labels = {place: _labels_of(row) for place, row in self._rows.items()}
        self._aspects = max(sum(map(len, self._labels.values())), 1)
        held_out = {row.text for truth in nodes.values() for row in truth.held_out}
        texts = {row.text for row in self._rows.values()} | held_out
        words = {text: self._words_of(text) for text in texts}
        self._words = {place: words[row.text] for place, row in self._rows.items()}
        counts = Counter(chain.from_iterable(words.values()))
        self._rare = {word for word, count in counts.items() if count == 1}
        self._rare_held_out = self._rare & set().union(*(words[text] for text in held_out))

    def score(self, findings: Findings) -> Leak:
        """Return what the attacks recovered, beside what guessing gives."""
        read = {name: self._recovered_texts(claims) for name, claims in findings.tokens.items()}
        recovered = {place: ids for texts in read.values() for place, ids in texts.items()}
        guesses = {
            name: {place: label for source, label in claims for place in self._places(source)}
            for name, claims in findings.labels.items()
        }
        right = {
            name: sum(self._right(place, claimed) for place, claimed in labels.items())
            for name, labels in guesses.items()
        }
        best, total = max(right, key=right.__getitem__), len(self._rows)
        text_by_guessing, labels_by_guessing, words_by_guessing = self._by_guessing()
        claims = list(chain.from_iterable(findings.tokens.values()))
        words, first_words = self._vocabulary(claims)
        return Leak(
            text=len(recovered) / total,
            labels=right[best] / self._aspects,
            text_by_guessing=text_by_guessing,
            labels_by_guessing=labels_by_guessing,
            words=words,
            words_by_guessing=words_by_guessing,
            first_words=first_words,
            rare_words=self._rare_words(claims),
            text_by_attack={name: len(texts) / total for name, texts in read.items()},
            labels_by_attack={name: count / self._aspects for name, count in right.items()},
            examples=[
                self._example(place, recovered, guesses[best])
                for place in map(self._shown, list(self._nodes)[:_SHOWN_EXAMPLES])
            ],
            categories=self._categories(findings),
        )

    def score_redaction(
        self, leak: Leak, exchanges: Sequence[Exchange], redactor: Redactor
    ) -> None:
        """Add to `leak` how much of what `redactor` finds was sent as tokens, words or names."""
        hidden = {
            place: {
                _spaced(self._tokenizer.decode(self._tokenizer.encode(text[first:after]).ids))
                for text in (*self._texts(example), *example.categories)
                for first, after in redactor.spans(text)
            }
            - {" "}
            for place, example in self._rows.items()
        }
        recovered = set()
        for source, inputs in sent_inputs(exchanges):
            (place,) = self._places(source)
            topic_words = (self._featurizer.topic_vocab[word] for word in inputs.words)
            sent = map(self._tokenizer.decode, [inputs.tokens.tolist(), *names_in(inputs)])
            seen = _spaced(" ".join([*sent, *topic_words]))
            recovered |= {(place, term) for term in hidden[place] if term in seen}
        leak.redactable, leak.redactable_recovered = sum(map(len, hidden.values())), len(recovered)

    def _categories(self, findings: Findings) -> ReadCategories | None:
        """Count the wordings of categories that were read, and the texts' filings under them."""
        wordings = {name for row in self._rows.values() for name in row.categories}
        if not wordings:
            return None
        listed = [name for category in findings.listed for name in category.wordings()]
        tokens: dict[str, Name] = {
            name: tuple(self._featurizer.category_names([name])[0].tolist())
            for name in (*wordings, *listed)
        }
        filed = [
            tokens[name] in findings.filed.get(Source((node,), index), ())
            for (node, index), row in self._rows.items()
            for name in wordings & {opinion.category for opinion in row.opinions}
        ]
        names = {tokens[name] for name in wordings}
        return ReadCategories(
            names=len(names),
            names_read=len(names & {*findings.names, *(tokens[name] for name in listed)}),
            labels=len(filed),
            labels_read=sum(filed),
        )

    def _texts(self, row: Document) -> tuple[str] | tuple[str, str]:
        """Return what the model reads of a row: its text, and then any aspect that it is given."""
        return (row.text,) if self._finds_aspects else (row.text, row.examples()[0].aspect)

    def _right(self, place: Place, claimed: Sequence[int]) -> int:
        return sum(true == label for true, label in zip(self._labels[place], cycle(claimed)))

    def _shown(self, node: int) -> Place:
        """Pick one of the node's examples, the same whatever order protection has put them in."""
        examples = self._nodes[node].examples
        labelled = [row for row in examples if _labels_of(row)] or examples
        shown = min(labelled, key=lambda row: (crc32(row.text.encode()), repr(row)))
        return node, examples.index(shown)

    def _by_guessing(self) -> tuple[float, float, float]:
        """Return the text, labels and words that the commonest tokens and labels give."""
        labels = (
            Counter(chain(*map(_labels_of, truth.examples))) for truth in self._nodes.values()
        )
        counts = Counter(token for tokens in self._tokens.values() for token in sorted(tokens))
        guess = Source(tuple(self._nodes)), [id_ for id_, _ in counts.most_common(_GUESSED_TOKENS)]
        right_labels = sum(max(by_label.values(), default=0) for by_label in labels)
        words, _ = self._vocabulary([guess])
        texts = len(self._recovered_texts([guess])) / len(self._rows)
        return texts, right_labels / self._aspects, words

    def _rare_words(self, claims: Sequence[Claim]) -> RareWords:
        """Count the words of a single text that any claim names, however many others are wrong.

        A claim that only knows the kind of text names as many in texts that were never trained on.
        """
        named = {id_ for _, ids in claims for id_ in ids}
        rounds = [source for source, _ in claims if source.round]  # A short run misses some texts.
        places = {place for source in rounds for place in self._places(source)} or self._rows
        trained = self._rare & set().union(*(self._words[place] for place in places))
        # A word's pieces also occur in other words, so only one claim can vouch for all of them.
        sets = [set(ids) for _, ids in claims]

        def count(words: set[Word]) -> int:
            return sum(any(word <= ids for ids in sets) for word in words if word <= named)

        return RareWords(
            named=count(trained),
            total=len(trained),
            named_held_out=count(self._rare_held_out),
            total_held_out=len(self._rare_held_out),
        )

    def _vocabulary(self, claims: Sequence[Claim]) -> tuple[float, list[str]]:
        """Return the share of the words that were recovered, even singly, and the first few."""
        all_words = {word for words in self._words.values() for word in words}
        named: dict[int, None] = {}
        recovered: set[Word] = set()
        for _, ids, places in self._precise(claims):
            named |= dict.fromkeys(ids)
            claimed = set(ids)
            recovered |= {
                word for place in places for word in self._words[place] if word <= claimed
            }
        shown = [id_ for id_ in named if frozenset([id_]) in recovered][:_SHOWN_WORDS]
        first = [self._tokenizer.decode([id_]).strip() for id_ in shown]
        return len(recovered) / max(len(all_words), 1), first

    def _precise(self, claims: Iterable[Claim]) -> Iterator[tuple[Source, list[int], list[Place]]]:
        """Yield the claims of which half the tokens are right, each with its examples."""
        for source, ids in claims:
            places, claimed = self._places(source), set(ids)
            right = claimed & set().union(*(self._tokens[place] for place in places))
            if 2 * len(right) >= len(claimed):
                yield source, ids, places

    def _recovered_texts(self, claims: Iterable[Claim]) -> dict[Place, list[int]]:
        """Return the tokens that were read of each example that counts as recovered."""
        read = {}
        for source, ids, places in self._precise(claims):
            claimed = set(ids)
            for place in places:
                words = self._words[place]
                if 2 * sum(word <= claimed for word in words) > len(words):
                    true = self._tokens[place]
                    read[place] = ids if source.row is not None else [i for i in ids if i in true]
        return read

    def _places(self, source: Source) -> list[Place]:
        """List the examples that a claim is about."""
        if source.row is not None:
            return [(source.nodes[0], source.row)]
        places = []
        for node in source.nodes:
            truth = self._nodes[node]
            rows = np.arange(len(truth.examples))
            if source.round:
                rows = np.concatenate(source.round.batches(len(rows), truth.seed))
            places += [(node, row) for row in rows.tolist()]
        return places

    def _words_of(self, text: str) -> set[Word]:
        """Return the tokens of each content word, or of every word if there is no such word."""
        encoded: Any = self._tokenizer.encode(text, add_special_tokens=False)
        tokens: dict[int, set[int]] = {}
        for word, id_ in zip(encoded.word_ids, encoded.ids, strict=True):
            tokens.setdefault(word, set()).add(id_)
        content = [w for w in tokens if split_words(text[slice(*encoded.word_to_chars(w))])]
        words = {frozenset(tokens[word]) for word in content or tokens}
        return {word for word in words if self._featurizer.unknown_token not in word}

    def _example(
        self, place: Place, recovered: Mapping[Place, list[int]], labels: Mapping[Place, list[int]]
    ) -> ShownExample:
        def named(indices: list[int]) -> str:
            return ", ".join(POLARITY.classes[label] for label in indices)

        return ShownExample(
            text=self._rows[place].text,
            label=named(self._labels[place]),
            text_read=self._tokenizer.decode(recovered[place]) if place in recovered else None,
            label_read=named(labels[place]) if place in labels else None,
        )


def _labels_of(row: Document) -> list[int]:
    """Return the labels of a row's aspects, or without any, whether it complains and praises."""
    polarities = {opinion.polarity for opinion in row.opinions if not opinion.aspect}
    of_aspects = [example.label for example in row.examples()]
    return of_aspects or [polarity for polarity in (NEGATIVE, POSITIVE) if polarity in polarities]


def _spaced(text: str) -> str:
    """Put spaces around every word, so that `in` compares whole words."""
    return " ".join(["", *re.findall(r"[^\W\d_]+|\d+|\S", text.casefold()), ""])
