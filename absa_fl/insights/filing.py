"""Files opinions under a list of categories, and says how alike two opinions are.

The category head chooses, as it does for `extract`. Two rules then correct it, which matter for
the long lists with many examples that `insights` finds and saves:

- An opinion that clearly is one of the list's common themes goes there, whichever noun it is about.
  So "The flight was cancelled" is a cancellation, even if the list has "Flight".
- A category with many examples takes only what resembles some of them. Otherwise a long list would
  have a place for everything, and no new complaint could show. For the same reason it takes no
  thing that is often complained of and that it never names, as "Pool" would take the lift.
"""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.aspects import occurrences
from absa_fl.data.base_data import trade_lists
from absa_fl.data.categories import Categories, Category, read_categories
from absa_fl.insights.theme_file import term_key
from absa_fl.insights.vectors import OpinionVectors, in_blocks
from absa_fl.tasks.categories import Statement, file_vectors

OVERALL = "Overall"  # The common theme of verdicts that give no reason.
STAFF = "Staff and service"
_VAGUE = "Ease of use"  # Whatever is broken fits it, and is better known by its own name.

# Labelled dev data and raw reviews chose these.
_CLEAR_FIT = 0.4  # The product of an opinion's vector and a common theme's.
_MANY_EXAMPLES, _NEAREST_EXAMPLES = 10, 3
_NEARER = 0.1  # So much more than `Filer.similarity` must an opinion resemble those examples.
_SIMILARITY, _PLAIN_SIMILARITY = 0.5, 0.18  # With a category head and without, unless measured.
_QUANTILE, _BELOW_IT = 0.95, 0.16
_DIRECTIONS = 160
_MANY_COMPLAINTS = 20  # A thing with so many is not to vanish in a theme of other things.
_PRAISE_WEIGHT = 0.25  # Where only some can be kept, an opinion that is no complaint counts so.


class Opinions(NamedTuple):
    """N different opinions with their vectors, how often each occurs, and as a complaint."""

    statements: Sequence[Statement]
    vectors: Floats  # [N, d]
    times: Ints  # [N]
    complaints: Ints  # [N]

    def take(self, places: Ints) -> "Opinions":
        statements = [self.statements[place] for place in places.tolist()]
        return Opinions(
            statements, self.vectors[places], self.times[places], self.complaints[places]
        )

    @property
    def weights(self) -> Floats:
        return np.float64(_PRAISE_WEIGHT) * (self.times - self.complaints) + self.complaints

    def common_complaints(self) -> list[Ints]:
        """Return the opinions on each term that is often complained of, the commonest first."""
        by_term: dict[str, list[int]] = {}
        for place, statement in enumerate(self.statements):
            if statement.aspect:
                by_term.setdefault(term_key(statement.term), []).append(place)
        counts = {key: self.complaints[places].sum() for key, places in by_term.items()}
        often = [key for key in by_term if counts[key] >= _MANY_COMPLAINTS]
        return [np.array(by_term[key]) for key in sorted(often, key=lambda k: (-counts[k], k))]


class Filer:
    """One model's means to compare opinions with categories, and with each other."""

    def __init__(self, vectors: OpinionVectors) -> None:
        self.vectors, self.model = vectors, vectors.model
        self.common = tuple(filter(self._can_read, common_themes()))

    def file(self, opinions: Opinions, categories: Categories) -> Ints:
        """Return each opinion's place in the list, or -1 if it fits none."""
        vectors = opinions.vectors
        names = self.model.category_vectors(categories, self.vectors.widened)
        if names is None or not len(vectors):
            return np.full(len(vectors), -1)
        places = in_blocks(partial(file_vectors, names=names.astype(np.float32)), vectors)
        # A user may have renamed a common theme, so its description tells it.
        listed = {category.description: place for place, category in enumerate(categories)}
        of_common = np.array([*(listed.get(theme.description, -1) for theme in self.common), -1])
        things = opinions.common_complaints()
        for place, category in enumerate(categories):
            if len(category.examples) >= _MANY_EXAMPLES:
                is_common, own = place in of_common, np.flatnonzero(places == place)
                places[self._strangers(category, opinions, own, [] if is_common else things)] = -1
        clear = self.clearly_common(self.common_fits(vectors))
        is_vague = np.array([*(theme.name == _VAGUE for theme in self.common), False])[clear]
        by_name = {term_key(category.name): place for place, category in enumerate(categories)}
        places = np.where(of_common[clear] >= 0, of_common[clear], places)
        for thing in things:
            if (named := by_name.get(term_key(opinions.statements[thing[0]].term))) is not None:
                places[thing[is_vague[thing]]] = named
        return places

    def _strangers(
        self, category: Category, opinions: Opinions, own: Ints, things: Sequence[Ints]
    ) -> Ints:
        """Return those of its `own` opinions that are unlike a category's examples.

        So are all on any of the `things` that the category never names.
        """
        examples = self.vectors.of([*map(Statement, category.examples)])
        cosines = np.sort(self.comparable(opinions.vectors[own]) @ self.comparable(examples).T)
        is_far = cosines[:, -_NEAREST_EXAMPLES:].mean(axis=1) < self.similarity + _NEARER
        said = " ".join([*category.wordings(), *category.examples])
        for thing in things:
            if (is_on_it := np.isin(own, thing)).any():
                terms = {opinions.statements[number].term for number in thing.tolist()}
                is_far |= is_on_it & (not any(occurrences(said, term) for term in terms))
        return np.compress(is_far, own)

    def common_fits(self, vectors: Floats) -> Floats:
        """Return how well each opinion fits each of the `common` themes, [N, themes]."""
        if self._common_vectors is None:
            return np.empty((len(vectors), 0))
        names = self._common_vectors.T.astype(np.float32)
        return in_blocks(lambda block: block @ names, vectors)

    def clearly_common(self, fits: Floats) -> Ints:
        """Return the place of the `common` theme that each opinion clearly `fits`, or -1."""
        if not self.common:
            return np.full(len(fits), -1)
        best = fits.argmax(axis=1)
        has_reason = np.array([theme.name != OVERALL for theme in self.common])
        return np.where(has_reason[best] & (fits.max(axis=1) >= _CLEAR_FIT), best, -1)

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
