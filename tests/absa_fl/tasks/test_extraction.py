"""The units, the decoding and the scores of the task that finds aspects."""

import itertools

import numpy as np
import pytest

from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.found import WHOLE_COLUMNS, Found, likely_spans
from absa_fl.tasks.inputs import HeadNumber
from absa_fl.tasks.metrics import COMPLAINTS, COUNTS_SHAPE, PAIRS, best_threshold
from tests.support.spans import marked
from tests.support.tiny import tokenizer_for

TEXT = "the hot soup but a rude waiter today"  # Each word is one token, from 1 on.
BOTH = ("soup", 2, "hot"), ("waiter", 0, "rude")


@pytest.fixture(scope="module")
def featurizer():
    tokenizer = tokenizer_for("bert")
    tokenizer.add_tokens(["today"])
    return Featurizer(tokenizer.backend_tokenizer.to_str(), [], 64)


def taught(featurizer, text):
    """Return each head's labels, by the first token of the unit and of its partner."""
    inputs, labels, _ = EXTRACTION.encode_labelled(featurizer, [text])
    units = zip(inputs.heads, inputs.spans[:, 0], inputs.partners[:, 0], labels, strict=True)
    by_head = {}
    for head, first, partner, label in units:
        by_head.setdefault(HeadNumber(head), {})[(first, partner) if partner else first] = label
    return by_head


def test_a_text_with_opinions_teaches_every_head(featurizer):
    outside = dict.fromkeys(range(1, 9), 0)
    assert taught(featurizer, marked(TEXT, *BOTH)) == {
        HeadNumber.ASPECT_TAG: outside | {3: 1, 7: 1},
        HeadNumber.OPINION_TAG: outside | {2: 1, 6: 1},
        HeadNumber.POLARITY: {3: 2, 7: 0},
        HeadNumber.LINK: {(3, 2): 1, (3, 6): 0, (7, 2): 0, (7, 6): 1},
        HeadNumber.COMPLAINT: {1: 1},
        HeadNumber.PRAISE: {1: 1},
        HeadNumber.WORDS_POLARITY: {2: 2, 6: 0},
    }


def test_a_text_teaches_only_what_it_has(featurizer):
    assert taught(featurizer, marked(TEXT, ("hot soup", None))) == {
        HeadNumber.ASPECT_TAG: dict.fromkeys(range(1, 9), 0) | {2: 1, 3: 2}
    }
    assert taught(featurizer, marked(TEXT, ("soup", 2), complete=False)) == {
        HeadNumber.ASPECT_TAG: {2: 0, 3: 1, 4: 0},
        HeadNumber.POLARITY: {3: 2},
    }


def found(*aspects):
    """Each aspect is its example, first token, confidence, polarity and opinions' first tokens."""
    opinions = [(index, at, at + 1) for index, one in enumerate(aspects) for at in one[4:]]
    return Found(
        np.array([(row, at, at + 1) for row, at, *_ in aspects]),
        np.array([one[2] for one in aspects]),
        np.eye(3)[[one[3] for one in aspects]],
        np.array(opinions).reshape(-1, 3),
        np.empty((0, WHOLE_COLUMNS), dtype=int),
        np.empty(0),
    )


def test_matches_are_exact_and_a_conflict_is_a_term_but_no_pair(featurizer):
    texts = [
        marked(TEXT, *BOTH),
        marked(TEXT, ("soup", None), ("rude waiter", 0), ("oda", 1)),
        marked(TEXT, ("soup", 2), complete=False),
    ]
    given = found(
        *[(0, 3, 0.9, 2, 2, 6), (0, 7, 0.9, 2, 6), (0, 1, 0.3, 2, 2)],
        *[(1, 3, 0.9, 0, 2), (1, 7, 0.9, 0), (1, 8, 0.9, 1), (2, 7, 0.9, 0)],
    )
    gold = EXTRACTION.encode_labelled(featurizer, texts).gold
    low, high = gold.counts(np.arange(3), given, np.array([0.2, 0.5]))[:, :COMPLAINTS].tolist()
    assert high == [[3, 5, 5], [1, 4, 4], [1, 3, 2]]  # Right, predicted and gold.
    assert low == [[3, 6, 5], [1, 5, 4], [1, 4, 2]]
    parts = [gold.counts(rows, given.take(rows, 3)) for rows in map(np.array, ([2, 0], [1]))]
    assert (sum(parts) == gold.counts(np.arange(3), given)).all()


def test_the_threshold_is_the_usual_one_unless_another_is_clearly_better():
    counts = np.zeros(COUNTS_SHAPE, dtype=int)
    counts[:, PAIRS] = 5, 10, 10
    assert best_threshold([counts]) == 0.5
    counts[2, PAIRS] = 6, 11, 10
    assert best_threshold([counts]) == 0.5  # One answer may be luck.
    assert best_threshold([30 * counts]) == best_threshold([counts] * 30) == 0.3
    counts[3:, PAIRS] = counts[:2, PAIRS] = 0, 0, 10  # A weak model finds nothing at the usual one.
    assert best_threshold([counts]) == 0.3


def test_a_spans_confidence_is_its_probability_under_the_tags():
    tags = np.random.default_rng(0).dirichlet([0.4] * 3, 7)
    examples, chances = np.array([0, 0, 0, 0, 1, 1, 1]), {}
    for sequence in itertools.product(range(3), repeat=7):
        spans = []
        for word, tag in enumerate(sequence):
            if tag == 2 and word not in (0, 4) and sequence[word - 1]:
                spans[-1] = spans[-1][0], word
            elif tag:
                spans.append((word, word))
        for span in spans:
            chances[span] = chances.get(span, 0) + tags[range(7), sequence].prod()

    def decoded(floor):
        first, last, confidences = likely_spans(tags, examples, floor)
        assert (first[1:] > last[:-1]).all()
        return dict(zip(zip(first, last, strict=True), confidences, strict=True))

    assert decoded(0.01) == pytest.approx({span: chances[span] for span in decoded(0.01)})
    assert max(chances, key=chances.get) in decoded(0.01)
    assert decoded(0.5) == {span: p for span, p in decoded(0.01).items() if p >= 0.5}
    assert len(decoded(0.01)) > len(decoded(0.5)) > 0
