import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from absa_fl.data.document import NO_CATEGORY, Document, Opinion
from absa_fl.tasks import calibration
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.found import NO_SPAN, Found
from absa_fl.tasks.metrics import (
    CATEGORIES,
    COMPLAINTS,
    MATCHES,
    PAIRS,
    ExtractionScores,
    GoldSpans,
    Scores,
)


def test_scores_from_confusion_counts():
    result = Scores.of(np.array([[2, 1, 0], [0, 0, 1], [1, 0, 5]]))
    assert result.accuracy == pytest.approx(0.7)
    assert result.macro_f1 == pytest.approx((2 / 3 + 0 + 5 / 6) / 3)


def test_scores_equal_scikit_learns_even_with_absent_classes():
    source = np.random.default_rng(0)
    for _ in range(50):
        true, predicted = source.integers(source.integers(1, 6), size=(2, 9))
        confusion = np.zeros((5, 5), dtype=int)
        np.add.at(confusion, (true, predicted), 1)
        assert Scores.of(confusion).macro_f1 == pytest.approx(
            f1_score(true, predicted, average="macro")
        )


def test_calibration_undoes_a_known_overconfidence():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(5000, 3))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    losses = calibration.losses_by_temperature(
        POLARITY, 3 * logits, labels, calibration.TEMPERATURES
    )
    assert calibration.fit(losses, 5000).temperature == pytest.approx(3, rel=0.06)
    right, sharp = (torch.tensor(k * logits).softmax(dim=1).numpy() for k in (1, 3))
    assert calibration.calibration_error(right, labels) < 0.02
    assert calibration.calibration_error(sharp, labels) > 0.1


class SamePlaces:
    def exactly(self, span):
        return span

    def owned(self, text):
        return 0, len(text.text)


def random_opinions(source, categories, polarities=(0, 1, 2)):
    """So few values that many of them match."""
    choices = polarities, [None, (1, 2)], [None, (3, 4)], categories
    return [Opinion(*map(source.choice, choices)) for _ in range(source.randrange(4))]


def slow_counts(text, given):
    """Count one text's complaints, categories and quads, as the docs define them."""
    is_filed = [opinion.category is not None for opinion in text.opinions]
    has_categories = text.categories and (any(is_filed) if is_filed else text.all_opinions)
    kinds = [
        (text.all_opinions, lambda ones: {True for one in ones if one.polarity == 0}),
        (has_categories, lambda ones: {(o.category, o.polarity) for o in ones if o.category}),
        (
            has_categories and text.has_words and all(is_filed),
            lambda ones: {one._replace(category=one.category or None) for one in ones},
        ),
    ]
    polarities = {opinion.polarity for opinion in text.opinions}
    if None in polarities:  # A text without any polarity is scored on its categories alone.
        alone = has_categories and polarities == {None}
        kinds = [
            (False, None),
            (alone, lambda ones: {one.category for one in ones if one.category}),
        ]
    counts = np.zeros((3, 3), int)
    for kind, (is_scored, keys) in enumerate(kinds):
        if is_scored:
            true, predicted = keys(text.opinions), keys(given)
            counts[kind] = sum(key in true for key in predicted), len(predicted), len(true)
    return counts


def test_whole_opinions_are_counted_as_by_a_slow_reference():
    source, texts, whole = random.Random(0), [], []
    expected = np.zeros((900, 2, 3, 3), int)  # By text and threshold.
    for row in range(len(expected)):
        names = source.choice([(), ("Fees", "Login"), ("Login", "Fees")])
        polarities = source.choice([[0, 1, 2]] * 4 + [[None], [0, None]])
        opinions = random_opinions(source, [None, NO_CATEGORY, *names * 3], polarities)
        marks = {name: source.random() < 0.7 for name in ("has_words", "all_opinions")}
        texts.append(text := Document("a b c", tuple(opinions), categories=names, **marks))
        for threshold in range(2):
            given = random_opinions(source, [None, *names])
            expected[row, threshold] = slow_counts(text, given)
            for polarity, aspect, words, category, *_ in given:
                spans = *(aspect or NO_SPAN), *(words or NO_SPAN)
                place = names.index(category) if category else -1
                whole.append((row, threshold, *spans, polarity, place))
    assert expected.sum(axis=0).min() > 5

    found = replace(Found.join([]), whole=np.array(whole), whole_confidences=np.ones(len(whole)))
    gold, thresholds = GoldSpans.of(texts, [SamePlaces()] * len(texts)), np.array([0.3, 0.6])
    rows = np.random.default_rng(0).permutation(len(texts))[:500]
    by_pair = gold.counts_by(np.arange(500) // 2, rows, found.take(rows, len(texts)), thresholds)
    np.testing.assert_array_equal(
        by_pair[:, :, COMPLAINTS:], expected[rows[::2]] + expected[rows[1::2]]
    )


def test_the_main_score_is_the_first_that_the_data_marks():
    counts, confusion = np.zeros((len(MATCHES), 3), int), np.diag([1, 1, 1])
    counts[PAIRS] = 0, 5, 0  # It finds aspects in texts that mark none.
    assert ExtractionScores.of_counts(confusion, counts, 0.5).f1 == 1
    for kind, right in {COMPLAINTS: 3, CATEGORIES: 2, PAIRS: 1}.items():
        counts[kind] = right, 4, 4
        assert ExtractionScores.of_counts(confusion, counts, 0.5).f1 == right / 4
