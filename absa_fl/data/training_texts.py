"""What kinds of example a model learnt from, and so which questions it can answer."""

from collections.abc import Collection, Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

from absa_fl.data.document import Document, Mention
from absa_fl.data.sentences import is_whole_review

# Below this share, absent aspects are slips of spelling and too few to learn from.
_ABSENT_SHARE = 0.05
_REVIEW_SHARE = 0.25


class TrainingTexts(BaseModel):
    """Each node tells these two facts about its training examples, and the model records them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    absent_aspects: bool  # Aspects that their text lacks, such as the category "price".
    whole_reviews: bool

    @classmethod
    def of(cls, datasets: Collection[Sequence[Mention]]) -> Self:
        """Describe the training examples of a node's data sets."""
        absent = (sum(one.start is None for one in held) / max(len(held), 1) for held in datasets)
        reviews = [is_whole_review(one.text) for held in datasets for one in held]
        return cls(
            absent_aspects=max(absent) >= _ABSENT_SHARE,
            whole_reviews=sum(reviews) >= _REVIEW_SHARE * max(len(reviews), 1),
        )

    @classmethod
    def pooled(cls, nodes: Sequence[tuple[Self, int]], earlier: Self | None) -> Self:
        """Describe a model from its `nodes`, each with its number of examples, and from the
        `earlier` model that it started from.

        One node with absent aspects is enough, as its owner will ask about them.
        """
        reviews = sum(examples for texts, examples in nodes if texts.whole_reviews)
        absent_aspects = any(texts.absent_aspects for texts, _ in nodes)
        whole_reviews = reviews >= _REVIEW_SHARE * sum(examples for _, examples in nodes)
        return cls(
            absent_aspects=absent_aspects or bool(earlier and earlier.absent_aspects),
            whole_reviews=whole_reviews or bool(earlier and earlier.whole_reviews),
        )


ASPECTS_IN_SENTENCES = TrainingTexts(absent_aspects=False, whole_reviews=False)


class TrainingMarks(BaseModel):
    """With `--find-aspects`, each node also tells what its training texts have marked."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    complete: bool  # Every aspect, in some of them.
    opinions: bool

    @classmethod
    def of(cls, texts: Collection[Document]) -> Self:
        return cls(
            complete=any(one.complete for one in texts),
            opinions=any(one.has_words for one in texts),
        )
