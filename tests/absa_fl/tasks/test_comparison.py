"""The paired test: it rarely claims a gain that is not there, and says what it cannot tell."""

from itertools import product

import numpy as np
import pytest
from sklearn.metrics import f1_score

from absa_fl.config.manifest import Extraction
from absa_fl.data.document import POLARITIES
from absa_fl.runs.tables import caveats, verdict_sentence
from absa_fl.tasks.comparison import (
    Paired,
    compare,
    count_outcomes,
    matches_in,
    outcome_size,
    scores_of,
    unlearnt_matches,
)
from absa_fl.tasks.metrics import CATEGORIES, COMPLAINTS, PAIRS, QUADS
from benchmarks.verdicts import false_gains, guesses, polarity_outcomes


def outcomes(labels, predictions, texts=None):
    texts = np.arange(len(labels)) if texts is None else np.array(texts)
    return count_outcomes(texts.max() + 1, texts, np.array(labels), np.eye(3)[predictions])


def versus(labels, baseline, model, texts=None):
    paired = Paired.of(outcomes(labels, baseline, texts), outcomes(labels, model, texts))
    return compare(paired, POLARITIES)


@pytest.mark.parametrize("task", ["polarity", "pairs"])
@pytest.mark.parametrize("rows", [15, 150])
def test_two_equally_good_models_are_rarely_told_apart(rows, task):
    assert false_gains(task, rows, trials=100, seed=0) <= 0.05


def test_a_real_gain_is_found_with_the_rows_that_were_said_to_do():
    generator = np.random.default_rng(0)

    def trial(rows):
        labels = generator.integers(3, size=rows)
        both = (guesses(labels, generator.random(rows) < p, generator) for p in (0.7, 0.75))
        return versus(labels, *both)

    small = [trial(60) for _ in range(40)]
    asked = [one.rows_needed for one in small if one.gain_sought == 0.05]
    assert len(asked) > 10
    found = [trial(int(np.median(asked))).verdict for _ in range(60)]
    assert 0.65 < found.count("better") / len(found) < 0.95
    assert "worse" not in found


def test_the_margin_is_that_of_every_possible_swap():
    generator = np.random.default_rng(1)
    labels = np.arange(40) % 3
    first = guesses(labels, generator.random(40) < 0.7, generator)
    second, differ = first.copy(), np.arange(9)
    second[differ] = (first[differ] + 1) % 3
    gains = []
    for swaps in product([False, True], repeat=len(differ)):
        swapped = np.isin(np.arange(40), differ[np.array(swaps)])
        sides = np.where(swapped, first, second), np.where(swapped, second, first)
        ours, theirs = (scores_of(outcomes(labels, one).sum(axis=0), None).f1 for one in sides)
        gains.append(abs(ours - theirs))
    found = versus(labels, first, second)
    assert found.margin == pytest.approx(np.quantile(gains, 0.95), rel=0.05)
    assert found.score == pytest.approx(f1_score(labels, second, average="macro"))


def test_pairing_finds_a_small_gain_that_never_goes_the_other_way():
    labels = np.arange(300) % 3
    first = np.where(np.arange(300) < 90, (labels + 1) % 3, labels)
    second = np.where(np.arange(300) < 78, first, labels)
    assert versus(labels, first, second).verdict == "better"
    assert versus(labels, second, first).verdict == "worse"


def test_the_aspects_of_one_text_are_one_piece_of_evidence():
    labels = np.arange(120) % 3
    first = np.where(np.arange(120) < 12, (labels + 1) % 3, labels)
    assert versus(labels, first, labels).verdict == "better"
    in_threes = np.r_[np.arange(12) // 4, 3 + np.arange(108)]
    assert versus(labels, first, labels, in_threes).verdict == "too few rows to tell"


def test_fifteen_rows_of_two_classes_prove_nothing():
    labels = np.array([0] * 7 + [2] * 8)
    stray = np.r_[1, labels[1:]]
    assert f1_score(labels, stray, average="macro") < 0.65  # One answer costs the usual score 35.
    found = versus(labels, stray, labels)
    assert (found.gain, found.missing_classes) == (pytest.approx(1 / 26), ["neutral"])
    said = verdict_sentence(found, "training alone")
    assert "too few rows to tell" in said
    assert "on 15 rows" in said
    assert "No row is neutral" in said
    assert versus(labels, 2 - labels, labels).verdict == "too few rows to tell"


@pytest.mark.parametrize(
    ("rows", "verdict"), [(40, "too few rows to tell"), (400, "about the same")]
)
def test_agreement_means_little_on_few_rows(rows, verdict):
    labels = np.arange(rows) % 3
    assert versus(labels, labels, labels).verdict == verdict


def test_the_rows_that_would_do_are_always_more():
    generator = np.random.default_rng(2)
    for rows in generator.integers(1, 900, size=25):
        found = compare(Paired.of(*polarity_outcomes(rows, generator)), POLARITIES)
        assert (found.verdict == "too few rows to tell") == (found.rows_needed is not None)
        assert (found.rows_needed or np.inf) > found.rows


def test_models_that_find_aspects_are_compared_by_their_pairs():
    first, second = (outcomes([0, 2] * 30, [0, 2] * 30) for _ in range(2))
    matches_in(first)[:, PAIRS] = 1, 2, 2
    matches_in(second)[:, PAIRS] = 2, 2, 2
    found = compare(Paired.of(first, second), POLARITIES)
    assert (found.measure, found.baseline, found.score) == ("pair F1", 0.5, 1)
    assert (found.verdict, found.missing_classes) == ("better", [])


def without_spans(right_categories):
    """The outcomes of 60 texts that have a category and a complaint, and mark no aspect."""
    result = np.zeros((60, outcome_size(3)))
    matches_in(result)[:, [COMPLAINTS, CATEGORIES, QUADS]] = 1
    matches_in(result)[right_categories:, [CATEGORIES, QUADS], 0] = 0
    matches_in(result)[:, PAIRS] = 0, 1, 0  # The model finds an aspect all the same.
    return result


def test_without_spans_models_are_compared_by_the_score_that_chooses_their_epoch():
    paired = Paired.of(without_spans(30), without_spans(60))
    found = compare(paired, POLARITIES)
    assert (found.measure, found.rows, found.verdict) == ("category F1", 60, "better")
    assert [found.baseline, found.score] == [scores_of(one, 0.5).f1 for one in paired.totals]
    assert (found.baseline, found.missing_classes) == (0.5, [])

    earlier = Extraction(threshold=0.5, opinions=True, implicit=True)
    paired = paired.without(unlearnt_matches(earlier))
    found = compare(paired, POLARITIES)
    assert (found.measure, found.gain) == ("complaint F1", 0)
    scores = scores_of(paired.totals[0], 0.5)
    assert (scores.categories, scores.quads) == (None, None)


def test_a_node_with_spans_sends_no_texts_other_matches_and_joins_one_without():
    with_spans = [without_spans(right) for right in (30, 60)]
    for one in with_spans:
        matches_in(one)[:, PAIRS] = 1
    assert len(Paired.of(*with_spans).differences) == 1
    joined = Paired.join([Paired.of(*with_spans), Paired.of(without_spans(0), without_spans(60))])
    found = compare(joined, POLARITIES)
    assert (found.measure, found.gain) == ("pair F1", 0)


def test_rows_of_one_class_give_no_verdict():
    careful, always_positive = outcomes([2] * 60, [0, 2] * 30), outcomes([2] * 60, [2] * 60)
    found = compare(Paired.of(careful, always_positive), POLARITIES)
    assert (found.verdict, found.rows_needed) == ("too few rows to tell", None)
    assert "one answer to everything" in caveats(found)


def test_two_scores_of_zero_get_no_advice_about_rows():
    wrong = outcomes([0, 2] * 30, [2, 0] * 30)
    found = compare(Paired.of(wrong, wrong), POLARITIES)
    assert (found.score, found.rows_needed) == (0, None)
    assert "more rows would not help" in caveats(found)


def test_noisy_labels_give_the_gain_on_the_true_ones():
    generator = np.random.default_rng(3)
    labels = generator.integers(3, size=20_000)
    both = [guesses(labels, generator.random(len(labels)) < p, generator) for p in (0.6, 0.8)]
    noisy = np.where(generator.random(len(labels)) < 0.5, generator.permutation(labels), labels)
    paired = Paired.of(*(outcomes(noisy, one) for one in both))
    assert compare(paired, POLARITIES).gain == pytest.approx(0.1, abs=0.02)
    assert compare(paired.corrected(0.5), POLARITIES).gain == pytest.approx(0.2, abs=0.02)
