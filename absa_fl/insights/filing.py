"""Files opinions under a list of categories, and says how alike two opinions are.

The category head chooses, as it does for `extract`. Two rules then correct it, which matter for
the long lists with many examples that `insights` finds and saves:

- An opinion that clearly is one of the list's common themes goes there, whichever noun it is about.
  So "The flight was cancelled" is a cancellation, even if the list has "Flight".
- A category with many examples takes only what resembles some of them. Otherwise a long list would
  have a place for everything, and no new complaint could show.
"""

from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.base_data import trade_lists
from absa_fl.data.categories import Categories, Category, read_categories
from absa_fl.insights.vectors import OpinionVectors, in_blocks
from absa_fl.tasks.categories import Statement, file_vectors

OVERALL = "Overall"  # The common theme of verdicts that give no reason.

# Dev data chose these.
_CLEAR_FIT = 0.4  # The product of an opinion's vector and a common theme's.
_MANY_EXAMPLES, _NEAREST_EXAMPLES = 10, 3
_NEARER = 0.1  # So much more than `Filer.similarity` must an opinion resemble those examples.
_SIMILARITY, _PLAIN_SIMILARITY = 0.5, 0.18  # With a category head and without, unless measured.
_QUANTILE, _BELOW_IT = 0.95, 0.16
_DIRECTIONS = 160


class Filer:
    """One model's means to compare opinions with categories, and with each other."""

    def __init__(self, vectors: OpinionVectors) -> None:
        self.vectors, self.model = vectors, vectors.model
        self.common = tuple(filter(self._can_read, common_themes()))

    def file(self, vectors: Floats, categories: Categories) -> Ints:
        """Return each opinion's place in the list, or -1 if it fits none."""
        names = self.model.category_vectors(categories, self.vectors.widened)
        if names is None or not len(vectors):
            return np.full(len(vectors), -1)
        places = in_blocks(partial(file_vectors, names=names.astype(np.float32)), vectors)
        for place, category in enumerate(categories):
            if len(category.examples) >= _MANY_EXAMPLES:
                own = np.flatnonzero(places == place)
                examples = self.vectors.of([*map(Statement, category.examples)])
                cosines = np.sort(self.comparable(vectors[own]) @ self.comparable(examples).T)
                nearness = cosines[:, -_NEAREST_EXAMPLES:].mean(axis=1)
                places[own[nearness < self.similarity + _NEARER]] = -1
        # A user may have renamed a common theme, so its description tells it.
        listed = {category.description: place for place, category in enumerate(categories)}
        of_common = np.array([*(listed.get(theme.description, -1) for theme in self.common), -1])
        clear = of_common[self.clearly_common(vectors)]
        return np.where(clear >= 0, clear, places)

    def common_fits(self, vectors: Floats) -> Floats:
        """Return how well each opinion fits each of the `common` themes, [N, themes]."""
        if self._common_vectors is None:
            return np.empty((len(vectors), 0))
        names = self._common_vectors.T.astype(np.float32)
        return in_blocks(lambda block: block @ names, vectors)

    def clearly_common(self, vectors: Floats) -> Ints:
        """Return each opinion's place among the `common` themes, or -1 unless it is clear."""
        fits = np.pad(self.common_fits(vectors), ((0, 0), (0, 1)), constant_values=_CLEAR_FIT)
        places = [-1 if theme.name == OVERALL else n for n, theme in enumerate(self.common)]
        clear: Ints = np.take([*places, -1], fits.argmax(axis=1))
        return clear

    def comparable(self, vectors: Floats) -> Floats:
        """Return unit vectors whose cosine says whether two opinions share a theme."""
        if self.model.reads_categories:
            return in_blocks(lambda block: unit(block @ self._directions), vectors)
        # With the origin among them, a handful of opinions do not all point away from each other.
        centre = vectors.sum(axis=0, dtype=np.float32) / (len(vectors) + 1)
        return in_blocks(lambda block: unit(block - centre), vectors)

    @cached_property
    def similarity(self) -> float:
        """The least mean cosine between two groups of opinions that are one theme.

        Some encoders find everything more alike than others do. So it is set a little below the
        highest cosines between examples of different common themes.
        """
        if len(self.common) < 2:
            return _SIMILARITY if self.model.reads_categories else _PLAIN_SIMILARITY
        examples = [Statement(text) for theme in self.common for text in theme.examples]
        owners = np.array([theme.name for theme in self.common for _ in theme.examples])
        vectors = self.comparable(self.vectors.of(examples))
        between = (vectors @ vectors.T)[owners[:, None] != owners]
        return round(float(np.quantile(between, _QUANTILE)) - _BELOW_IT, 2)

    @cached_property
    def _common_vectors(self) -> Floats | None:
        return self.model.category_vectors(self.common, self.vectors.widened)

    @cached_property
    def _directions(self) -> Floats:
        """The directions [d, 160] in which names of categories differ. The head learnt only those.

        The bundled corpus has enough names to show them. Each counts by the root of its spread.
        """
        names = self.model.category_vectors(sum(trade_lists().values(), ()))
        assert names is not None
        centred = (names - names.mean(axis=0)).astype(np.float32)
        variances, mixtures = np.linalg.eigh(centred @ centred.T)
        directions: Floats = centred.T @ (mixtures / variances.clip(min=1e-6) ** 0.25)
        return directions[:, -_DIRECTIONS:]

    def _can_read(self, theme: Category) -> bool:
        """Return whether the model reads categories, and has the English words of this one."""
        tokens, _ = self.model.featurizer.category_names(theme.wordings())
        return self.model.reads_categories and self.model.featurizer.unknown_token not in tokens


@cache
def common_themes() -> Categories:
    return read_categories(Path(__file__).with_name("common_themes.toml"))


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return scaled
