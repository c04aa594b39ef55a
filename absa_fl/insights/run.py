"""Takes a question about some reviews to its answer, for the command and for Python alike."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from statistics import mode

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Categories, read_categories
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, remedy_for
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.collection import Collection
from absa_fl.insights.filing import Filer
from absa_fl.insights.mentions import JudgedMention, found_mentions, named_mentions
from absa_fl.insights.question import Question
from absa_fl.insights.themes import themes_of_aspects, themes_of_opinions
from absa_fl.insights.vectors import OpinionVectors

Counting = Callable[[Sequence[Row]], AbstractContextManager[Iterable[Row]]]


def answer(
    question: Question,
    collection: Collection,
    predictor: Predictor,
    vectors: OpinionVectors,
    counting: Counting = nullcontext,
) -> Analysis:
    """Find the opinions unless they are saved, and sort them into themes.

    Args:
        vectors: Those that the predictor's model has given before. It is left with this run's.
        counting: Wraps the reviews while the model reads them, to show its progress.
    """
    categories, rules = question.categories_for(predictor.model.extraction), question.rules
    if question.aspects:
        reasons = [predictor.why_unreadable(row.text) for row in collection.rows]
        collection = _without_unreadable(collection, reasons)
        with counting(collection.rows) as rows:
            mentions = list(named_mentions(predictor, question.aspects, rows))
        themes = themes_of_aspects(mentions, question.aspects.terms, rules)
    else:
        if collection.saved:
            mentions, reasons = _mentions(collection.saved, vectors)
        else:
            finder = AspectFinder(predictor.model, question.threshold, (), with_vectors=True)
            with counting(collection.rows) as rows:
                mentions, reasons = _mentions(finder.extract(rows), vectors)
        collection = _without_unreadable(collection, reasons)
        saved = () if question.names_a_list else _saved_list(mentions, predictor)
        filer = Filer(vectors)
        themes = themes_of_opinions(mentions, filer, rules, categories or saved, bool(saved))
        vectors.keep_used()
    return Analysis(collection, themes, rules.unused_terms(mention.term for mention in mentions))


def _mentions(
    results: Iterable[ExtractedText], vectors: OpinionVectors
) -> tuple[list[JudgedMention], list[str]]:
    """Return the mentions in the reviews that were read, and for each review why it was not."""
    mentions, reasons, read = [], [], 0
    for result in results:
        reasons.append(result.skipped)
        for mention, opinion in zip(found_mentions(read, result), result.opinions, strict=True):
            mentions.append(mention)
            if opinion.vector is not None:
                vectors.add(mention.statement, opinion.vector)
        read += not result.skipped
    return mentions, reasons


def _saved_list(mentions: Sequence[JudgedMention], predictor: Predictor) -> Categories:
    """Return the list that a saved extraction has used, unless that was only the model's own."""
    names = {mention.category for mention in mentions if mention.category}
    learnt = predictor.model.extraction
    if learnt and names <= {category.name for category in learnt.categories}:
        return ()
    return read_categories(sorted(names), "The saved results")


def _without_unreadable(collection: Collection, reasons: Sequence[str]) -> Collection:
    """Leave out the reviews whose polarity would be a guess."""
    if all(reasons):
        reason = mode(reasons)
        raise AbsaError(
            f"The reviews in {collection.choices.file} are {reason}. {remedy_for(reason)}"
        )
    return collection.without(reasons)
