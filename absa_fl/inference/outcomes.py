"""A model's hits and misses on labelled rows, text by text, for a paired comparison."""

from collections.abc import Sequence

import numpy as np

from absa_fl.core.arrays import Floats
from absa_fl.data.conventions import Conventions
from absa_fl.data.document import Document
from absa_fl.inference.evaluation import count_matches, filed_as_labelled
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.tasks.comparison import count_outcomes, matches_in, text_numbers


def outcomes_of(predictor: Predictor, rows: Sequence[Document], conventions: Conventions) -> Floats:
    """Return the outcomes [texts, K] of examples or of whole texts, as `evaluate` scores them."""
    texts, examples_by_row = text_numbers(rows), [row.examples() for row in rows]
    examples = [example for row in examples_by_row for example in row]
    outcomes = count_outcomes(
        int(texts.max(initial=-1)) + 1,
        np.repeat(texts, [len(row) for row in examples_by_row]),
        np.array([example.label for example in examples], dtype=np.int64),
        predictor.probabilities(examples),
    )
    if predictor.model.extraction and rows:
        filed = filed_as_labelled(rows, conventions, AspectFinder(predictor.model))
        np.add.at(matches_in(outcomes), texts, count_matches(*filed))
    return outcomes
