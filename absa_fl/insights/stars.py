"""Reads the reviews' ratings, says what each complaint costs, and checks the model by them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.insights.distributions import Z_95
from absa_fl.insights.tallies import FEWEST_REVIEWS

LEAST_AGREEMENT = 0.75  # Guessing has a half.

_NUMBER = r"(\d{1,3}(?:[.,]\d+)?)"
_RATING = re.compile(rf"\D*?(?<![-\u2212]){_NUMBER}(?:[^\d.,:-]+{_NUMBER})?\D*")
_WORDS = {word: count for count, word in enumerate("one two three four five".split(), start=1)}
_FULL_STARS = "\u2605\u2b50*"
_HIGHEST = 100
_BAD_RATINGS = 0.01  # Up to this share, cells that fail as ratings are taken for slips.
_USUAL_TOP, _FAR_ABOVE = 0.95, 2  # A rating so many times above that quantile is a code, as 99 is.


class Cost(NamedTuple):
    """The stars that a complaint takes from a review, with the 95% interval."""

    stars: float
    low: float
    high: float


def read_stars(cells: Sequence[str], lines: Sequence[int], column: str) -> Floats:
    """Return each review's rating, or NaN. `column` names the column in errors."""
    parsed = {text: _rating(text) for text in set(cells)}
    scales = {scale: text for text, (_, scale) in sorted(parsed.items()) if scale}
    if len(scales) > 1:
        first, second, *_ = (f"{t!r} in line {lines[cells.index(t)]}" for t in scales.values())
        raise AbsaError(f"{column} has two scales: {first}, and {second}. Put all on one.")
    stars = np.array([parsed[text][0] for text in cells])
    if (is_rated := ~np.isnan(stars)).any():
        top = max(np.quantile(stars[is_rated], _USUAL_TOP), len(_WORDS))
        stars[stars > min(_FAR_ABOVE * top, _HIGHEST)] = np.nan
    unrated = np.flatnonzero(np.isnan(stars)).tolist()
    failed = [place for place in unrated if any(map(str.isdigit, cells[place]))]
    if len(unrated) == len(cells) or len(failed) > max(1, _BAD_RATINGS * len(cells)):
        place = (failed or unrated)[0]
        raise AbsaError(
            f"{column}: {cells[place][:40]!r} in line {lines[place]} is no rating that can be "
            f"read, and {len(failed or unrated):,} cells in all are not. Write them as 4 or 4/5, "
            "leave a missing one empty, or give --stars another column."
        )
    return stars


def complaint_costs(stars: Floats, complaining: Sequence[Ints]) -> list[Cost | None]:
    """Return the cost of each complaint, given the reviews that make it.

    It is a least-squares fit of the stars to all complaints at once, so each is judged among
    reviews that are alike in the others. The interval is HC3's, which allows for ratings that are
    far from normal. A complaint has no cost if it is too rare, or cannot be told from others.
    """
    is_rated = ~np.isnan(stars)
    if len(np.unique(stars[is_rated])) < 2:
        return [None] * len(complaining)
    table = np.zeros((len(stars), len(complaining) + 1))
    table[:, -1] = 1
    for column, reviews in enumerate(complaining):
        table[reviews, column] = 1
    table, stars = table[is_rated], stars[is_rated]
    gram = table.T @ table
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    influence = table @ inverse  # Of each review's stars on each estimate.
    estimates, leverages = stars @ influence, np.einsum("ij,ij->i", influence, table)
    errors = (stars - table @ estimates) / (1 - leverages).clip(min=1e-6)
    margins = np.sqrt(errors**2 @ influence**2)
    sides = np.minimum(gram[-1], len(stars) - gram[-1])
    # Student's quantile, by the first term of its series.
    margins *= Z_95 * (1 + (Z_95**2 + 1) / (4 * (sides - 1).clip(min=1)))
    is_known = (sides >= FEWEST_REVIEWS) & np.isclose(np.diag(inverse @ gram), 1)
    costs = zip((-estimates).tolist(), margins.tolist(), is_known.tolist(), strict=True)
    return [Cost(c, c - margin, c + margin) if known else None for c, margin, known in costs][:-1]


def agreement(stars: Floats, leanings: Floats) -> float | None:
    """Return how often the model finds a high-rated review more positive than a low-rated one.

    Low and high are the outer thirds of the ratings' range, and a tie counts half. It is None if
    either third has too few reviews.
    """
    if np.isnan(stars).all():
        return None
    least, third = np.nanmin(stars), (np.nanmax(stars) - np.nanmin(stars)) / 3
    low, high = np.sort(leanings[stars < least + third]), leanings[stars > least + 2 * third]
    if min(len(low), len(high)) < FEWEST_REVIEWS:
        return None
    below = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    return float(below.mean() / 2 / len(low))


def _rating(cell: str) -> tuple[float, float | None]:
    """Read "4", "4,5", "4/5", "4 out of 5 stars", "FOUR" or drawn stars, and any scale named."""
    text = unicodedata.normalize("NFKC", cell).lower()
    if match := _RATING.fullmatch(text):
        stars, scale = (part and float(part.replace(",", ".")) for part in match.groups())
        if isinstance(stars, float) and stars <= (scale or stars):
            return stars, scale or None
    if any(map(str.isdigit, text)):
        return math.nan, None
    drawn = sum(map(text.count, _FULL_STARS))
    return _WORDS.get(re.split(r"[\s_]", text)[0], drawn or math.nan), None
