"""A model's outcome on each labelled text, for whoever holds the texts and can so pair models."""

from collections.abc import Sequence

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.data.document import Document
from absa_fl.prediction.finder import AspectFinder
from absa_fl.prediction.predictor import Predictor
from absa_fl.prediction.span_evaluation import count_matches
from absa_fl.tasks.outcomes import count_outcomes, matches_in, text_numbers


def outcomes_of(predictor: Predictor, rows: Sequence[Document]) -> Floats:
    """Return the outcomes [texts, K] of examples or of whole texts, as `evaluate` scores them."""
    texts, by_row = text_numbers(rows), [row.examples() for row in rows]
    examples = [example for own in by_row for example in own]
    outcomes = count_outcomes(
        int(texts.max(initial=-1)) + 1,
        np.repeat(texts, [len(own) for own in by_row]),
        np.array([example.label for example in examples], dtype=np.int64),
        predictor.probabilities(examples),
    )
    if predictor.bundle.extraction and rows:
        np.add.at(matches_in(outcomes), texts, count_matches(rows, AspectFinder(predictor.bundle)))
    return outcomes
