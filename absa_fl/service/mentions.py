"""Finds every mention of some named aspects in one text, and has the model judge each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from absa_fl.data.rows import Row
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import Prediction
from absa_fl.inference.summary import AspectSummary, FoundMention
from absa_fl.service.limits import MAX_ITEMS, Refusal

INSIDE_LONGER = "aspect only inside a longer one"

_ENDINGS = "", "s", "es"  # /predict takes these plurals too.


@dataclass(frozen=True, slots=True)
class NamedAspects(Row):
    """The one row of a request to /mentions. Each aspect's first spelling is its name."""

    spellings: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class JudgedMentions:
    """The answer to a request to /mentions, with the aspect's name beside each prediction."""

    judged: list[tuple[str, Prediction]]
    too_many: bool = False

    def results(self) -> list[dict[str, Any]]:
        """Return the JSON of each mention, or refuse the request if it has too many."""
        if self.too_many:
            raise Refusal(
                413,
                f"The aspects occur over {MAX_ITEMS} times. Send a shorter text, or fewer aspects.",
            )
        return [_as_json(name, prediction) for name, prediction in self.judged]


def judge_mentions(predictor: Predictor, request: NamedAspects) -> JudgedMentions:
    """Judge the mentions from left to right, and then each aspect that has none of its own.

    Such an aspect is skipped if it only stands inside a longer one. Otherwise it gets the answer
    that /predict gives for an aspect which its text lacks.
    """
    review = Row(1, request.text)
    summary = AspectSummary(
        [
            "|".join(spelling + ending for spelling in spellings for ending in _ENDINGS)
            for spellings in request.spellings
        ]
    )
    if len(found := [*islice(summary.mentions([review]), MAX_ITEMS + 1)]) > MAX_ITEMS:
        return JudgedMentions([], too_many=True)
    mentions = [*_outermost(found)]
    occurring, judged = ({mention.aspect for mention in group} for group in (found, mentions))
    for name in summary.terms:
        if name not in judged:
            fault = INSIDE_LONGER if name in occurring else ""
            mentions.append(FoundMention(name, replace(review, aspect=name, fault=fault)))
    predictions = predictor.predict(mention.row for mention in mentions)
    return JudgedMentions([*zip((name for name, _ in mentions), predictions, strict=True)])


def _outermost(mentions: list[FoundMention]) -> Iterator[FoundMention]:
    """Leave out each mention that lies inside another, as "wine" does in "wine list".

    Of two on the same words, the longer name is kept, so "glasses" is not the plural of "glass"
    if both are named.
    """

    def order(mention: FoundMention) -> tuple[int, int, int]:
        return int(mention.row.start), -len(mention.row.aspect), -len(mention.aspect)

    reached = 0
    for mention in sorted(mentions, key=order):
        if (end := int(mention.row.start) + len(mention.row.aspect)) > reached:
            reached = end
            yield mention


def _as_json(name: str, prediction: Prediction) -> dict[str, Any]:
    """Return a prediction with its span, and without the text, which all of them share."""
    answer, start = prediction.to_json(), prediction.start
    end = None if start is None else start + len(prediction.review.mention().mention.aspect)
    keys = "polarity", "probabilities", "skipped", "note"
    place = {"aspect": name, "start": start, "end": end}
    return place | {key: answer[key] for key in keys if key in answer}
