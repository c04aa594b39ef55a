"""What a site's labels mean by their absence, which only its texts together can show.

A sentence without a marked complaint has none only if the site marks complaints that name no
aspect. An opinion is outside the category "Fees" only if the site has that category. So each text
is told what its site marks, and then teaches that and no more.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from absa_fl.core.errors import ReportableError
from absa_fl.data.categories import MOST_CATEGORIES, Categories, Category, category_key
from absa_fl.data.document import NO_CATEGORY, Document, Opinion, Split

# A training text is compared with so many of a long list's categories. Up to half of them share a
# word with its own, as those are the hardest to tell apart.
_TAUGHT_CATEGORIES = 32


@dataclass(frozen=True)
class Conventions:
    """How one site has labelled its texts."""

    categories: Categories = ()
    implicit_opinions: bool = False  # Whether it marks opinions that name no aspect,
    implicit_words: bool = False  # and their opinion words too.
    files_aspects: bool = False  # Whether an aspect without a category fits none of them.

    @classmethod
    def of(cls, documents: Iterable[Document], described: Categories = ()) -> Self:
        """Work them out from the texts. `described` is the site's own list, if it has one."""
        documents = list(documents)
        opinions = [opinion for document in documents for opinion in document.opinions]
        names = sorted({opinion.category for opinion in opinions if opinion.category})
        by_key = {category_key(category.name): category for category in described}
        for name in names:
            by_key.setdefault(category_key(name), Category(name=name))
        if len(by_key) > MOST_CATEGORIES:
            raise ReportableError(
                f"The data has over {MOST_CATEGORIES} different categories. Merge some, or name "
                "the right column with --columns category=NAME."
            )
        whole = (document for document in documents if not document.omits_opinions)
        implicit = [opinion for text in whole for opinion in text.opinions if not opinion.aspect]
        filed = [bool(opinion.category) for opinion in opinions if opinion.aspect]
        return cls(
            categories=tuple(by_key.values()),
            implicit_opinions=any(opinion.polarity is not None for opinion in implicit),
            implicit_words=any(opinion.words for opinion in implicit),
            files_aspects=2 * sum(filed) > len(filed),
        )

    def applied_to(self, document: Document, for_training: bool = False) -> Document:
        """Return the text with what its site marks, and with the categories that it chooses from.

        For training, a category is named by any one of its wordings, so that a model learns to
        read names that it has not seen.
        """
        opinions, categories = document.opinions, self.categories
        if for_training and categories:
            draw = random.Random(document.text)
            names = {
                category_key(category.name): draw.choice(category.wordings())
                for category in _taught(categories, opinions, draw)
            }
        else:
            names = {category_key(category.name): category.name for category in categories}

        def filed(opinion: Opinion) -> Opinion:
            if opinion.category:
                return opinion._replace(category=names.get(category_key(opinion.category)))
            fits_none = self.files_aspects and document.complete
            return opinion._replace(category=NO_CATEGORY if fits_none else None)

        opinions = tuple(map(filed, opinions))
        # Where every opinion is filed and none has words, the text has none to mark.
        wordless = self.implicit_words and document.complete and not document.omits_words
        wordless &= all(opinion.category is not None for opinion in opinions)
        lists_all = not document.omits_opinions and (document.complete or not document.spans())
        return replace(
            document,
            opinions=opinions,
            categories=tuple(dict.fromkeys(names.values())),
            has_words=document.has_words or (wordless and not any(o.words for o in opinions)),
            all_opinions=self.implicit_opinions and lists_all,
        )


def with_conventions(
    splits: Mapping[Split, Sequence[Document]], described: Categories, private: bool
) -> dict[Split, list[Document]]:
    """Apply a site's conventions to each of its texts.

    With an epsilon, one text may not change what the others teach. So each text then stands for
    its own site, and the only categories are those that the owner has `described`.
    """
    shared = None if private else Conventions.of(chain(*splits.values()), described)

    def of_text(document: Document) -> Conventions:
        uncategorised = (opinion._replace(category=None) for opinion in document.opinions)
        return Conventions.of([replace(document, opinions=tuple(uncategorised))], described)

    return {
        split: [(shared or of_text(row)).applied_to(row, split == "train") for row in rows]
        for split, rows in splits.items()
    }


def _taught(
    categories: Categories, opinions: Sequence[Opinion], draw: random.Random
) -> Sequence[Category]:
    """Choose the categories that one text is compared with."""
    if len(categories) <= _TAUGHT_CATEGORIES:
        return categories
    true = {category_key(opinion.category) for opinion in opinions if opinion.category}
    words = {word for key in true for word in key.split()}
    keys = {category_key(category.name): category for category in categories}
    others = [key for key in draw.sample([*keys], len(keys)) if key not in true]
    near = [key for key in others if words.intersection(key.split())][: _TAUGHT_CATEGORIES // 2]
    chosen = {*true, *[*dict.fromkeys(near + others)][: max(_TAUGHT_CATEGORIES - len(true), 0)]}
    return [category for key, category in keys.items() if key in chosen]
