"""Finds the themes of some opinions, as a list of categories that can be saved and used again.

1. An opinion that clearly is one of the common themes, such as dirt or a crash, goes to that theme.
2. The others are clustered by average linkage. All opinions on one term stay together, and a
   thing that is often complained of does not vanish in the cluster of another.
3. A cluster joins a common theme that fits it, or else is named after its own words. One that has
   no words in common is no theme.
4. Each theme becomes a category, with some of its sentences as the examples, and all opinions are
   filed under that list. So the saved list gives the same themes again.

Neither a review's group nor its date plays a part, so the themes cannot make a change appear.
`benchmarks/insights/themes.py` measures them.
"""

import zlib
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints, starts
from absa_fl.data.categories import Categories, Category
from absa_fl.insights.filing import OVERALL, Filer, Opinions, unit
from absa_fl.insights.names import ClusterNames
from absa_fl.insights.theme_file import term_key
from absa_fl.tasks.categories import Statement

MOST_FOUND = 40  # Beside the common themes.

# Labelled dev data and raw reviews chose these.
_COMMON_FIT, _OVERALL_FIT = 0.33, 0.28  # The least mean fit of a cluster that joins such a theme.
# A theme that has fewer of its opinions from its own cluster is a bin for leftovers. A common theme
# is meant to take opinions on any noun, and so needs fewer.
_OWN_SHARE, _OWN_OF_COMMON = 0.5, 0.25

_TERMS, _UNNAMED = 1000, 1500  # So many points are clustered, whatever the number of reviews.
_EXAMPLES, _SHORT_EXAMPLE, _LONGEST_EXAMPLE = 30, 100, 160
# Among so many opinions, a theme needs so many.
_OPINIONS, _FEWEST = (50, 500, 20_000), (1, 5, 15)


class FoundThemes(NamedTuple):
    categories: Categories
    theme_of: Ints  # [N] a place in `categories`, or -1
    left_out: int  # The number of smaller themes.


def find_themes(
    filer: Filer, opinions: Opinions, among: int, known: Categories = ()
) -> FoundThemes:
    """Return the themes of these `opinions`, which are `among` so many in their file.

    Their order makes no difference. A common theme that is among the `known` categories has
    refused these opinions already, and is not found again.
    """
    if not opinions.statements:
        return FoundThemes((), np.empty(0, np.int64), 0)
    order = np.argsort([zlib.crc32(ascii(item).encode()) for item in opinions.statements])
    opinions, fewest = opinions.take(order), int(np.interp(among, _OPINIONS, _FEWEST))
    common = {theme.name: theme for theme in filer.common}
    members, weights = _members_by_name(filer, opinions, fewest), opinions.weights
    refused = {category.description for category in known}
    members = {
        n: own
        for n, own in members.items()
        if n not in common or common[n].description not in refused
    }
    ranked = sorted(members, key=lambda name: -weights[members[name]].sum())
    smallest = [name for name in ranked if name not in common][MOST_FOUND:]
    categories = tuple(
        common.get(name, Category(name=name)).model_copy(
            update={"examples": _examples(opinions, members[name])}
        )
        for name in ranked
        if name not in smallest
    )
    theme_of = np.full(len(order), -1)
    for place, category in enumerate(categories):
        theme_of[members[category.name]] = place
    if filer.model.reads_categories:
        filed, size = filer.file(opinions, categories) + 1, len(categories) + 1
        taken, own = (
            np.bincount(filed, opinions.times * counts, size)[1:]
            for counts in (True, filed == theme_of + 1)
        )
        shares = [_OWN_OF_COMMON if item.name in common else _OWN_SHARE for item in categories]
        categories = tuple(compress(categories, own >= np.maximum(fewest / 2, shares * taken)))
        theme_of = filer.file(opinions, categories)
    return FoundThemes(categories, theme_of[np.argsort(order)], len(smallest))


def average_linkage(vectors: Floats, sizes: Floats, similarity: float) -> Ints:
    """Join clusters while the mean cosine between their members is at least `similarity`.

    Each of the unit `vectors` stands for so many members. That mean is the product of the clusters'
    centres. Two clusters that are each other's nearest would be joined sooner or later, so each
    round joins all such pairs. One that has none near enough will never have, and is set aside.
    """
    clusters, sums, sizes = np.arange(len(vectors)), vectors * sizes[:, None], sizes.copy()
    active = np.arange(len(vectors))
    while len(active) > 1:
        centres = (sums[active] / sizes[active, None]).astype(np.float32)
        own = np.arange(len(active))
        np.fill_diagonal(cosines := centres @ centres.T, -np.inf)
        nearest = cosines.argmax(axis=1)
        is_near = cosines[own, nearest] >= similarity
        leaves = is_near & (nearest[nearest] == own) & (nearest < own)
        if not leaves.any():
            break
        into, joined = active[nearest[leaves]], active[leaves]
        sums[into] += sums[joined]
        sizes[into] += sizes[joined]
        successors = np.arange(len(vectors))
        successors[joined] = into
        clusters, active = successors[clusters], active[is_near & ~leaves]
    return clusters


def _members_by_name(filer: Filer, opinions: Opinions, fewest: int) -> dict[str, Ints]:
    """Return the opinions of each theme that has enough."""
    times, common = opinions.times, [theme.name for theme in filer.common]
    fits = filer.common_fits(opinions.vectors)
    clear = filer.clearly_common(fits)
    members = {name: [*np.flatnonzero(clear == place)] for place, name in enumerate(common)}
    # A cluster that would be called "service" joins "Staff and service".
    names = {term_key(word): name for name in common for word in name.split(" and ")}
    rest, naming = np.flatnonzero(clear < 0), ClusterNames(filer, opinions.statements, times)
    clusters = _clusters(filer, opinions.take(rest))
    for cluster in np.flatnonzero(np.bincount(clusters + 1, times[rest])[1:] >= fewest):
        places = rest[clusters == cluster]
        name = _common_name(common, fits[places].mean(axis=0))
        words, is_its_term = naming.name(places)
        if is_its_term and name not in ("", OVERALL):
            # A lift that is always broken is hard to use, and yet is better known as a lift.
            alone = filer.vectors.of([Statement(words[0], (0, len(words[0])))])
            name = name if filer.common_fits(alone)[0, common.index(name)] >= _COMMON_FIT else ""
        if words and not name:
            name = names.setdefault(term_key(words[0]), " and ".join(words).capitalize())
        if name:
            members.setdefault(name, []).extend(places)
    return {name: np.sort(own) for name, own in members.items() if times[own].sum() >= fewest}


def _common_name(names: Sequence[str], fits: Floats) -> str:
    """Return the common theme that a cluster with these mean `fits` belongs to, or ""."""
    if not names:
        return ""
    best = names[int(fits.argmax())]
    return best if fits.max() >= (_OVERALL_FIT if best == OVERALL else _COMMON_FIT) else ""


def _clusters(filer: Filer, opinions: Opinions) -> Ints:
    """Return each opinion's cluster, or -1.

    A point is a term, or an opinion that names none. Those beyond the limits join the nearest
    cluster, if that is near enough.
    """
    if not opinions.statements:
        return np.empty(0, np.int64)
    numbers: dict[object, int] = {}
    keys = [term_key(item.term) if item.aspect else item for item in opinions.statements]
    point_of = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    points = unit(_sums(filer.comparable(opinions.vectors), point_of))
    sizes = np.sqrt(np.bincount(point_of))  # At full weight, a common term would draw all others.

    ranked = np.argsort(-np.bincount(point_of, opinions.weights), kind="stable")
    is_term = np.array([isinstance(key, str) for key in numbers])[ranked]
    chosen = np.append(ranked[is_term][:_TERMS], ranked[~is_term][:_UNNAMED])
    linked = average_linkage(points[chosen], sizes[chosen], filer.similarity)
    _, linked = np.unique(linked, return_inverse=True)
    centres = _sums(points[chosen] * sizes[chosen, None], linked)
    centres /= np.bincount(linked, sizes[chosen])[:, None]
    clusters = np.empty(len(points), np.int64)
    for first in range(0, len(points), _UNNAMED):
        cosines = points[first : first + _UNNAMED] @ centres.T
        nearest = np.where(cosines.max(axis=1) >= filer.similarity, cosines.argmax(axis=1), -1)
        clusters[first : first + _UNNAMED] = nearest
    clusters[chosen] = linked
    # Of the things in a cluster that are often complained of, only synonyms stay together.
    leaders: list[int] = []
    for point in (point_of[thing[0]] for thing in opinions.common_complaints()):
        rivals = [leader for leader in leaders if clusters[leader] == clusters[point]]
        if rivals and points[rivals[0]] @ points[point] < (1 + filer.similarity) / 2:
            clusters[point] = clusters.max() + 1
        leaders.append(point)
    return np.take(clusters, point_of)


def _sums(vectors: Floats, owners: Ints) -> Floats:
    """Add up the vectors of each owner. They are numbered from 0, and each has some."""
    order = np.argsort(owners, kind="stable")
    return np.add.reduceat(vectors[order], starts(np.bincount(owners)))


def _examples(opinions: Opinions, places: Ints) -> tuple[str, ...]:
    """Return some of a theme's sentences, among them one on each thing often complained of.

    Short ones come first, as they are less often about something else too.
    """
    own = opinions.take(places)
    sentences = [" ".join(statement.sentence.split()) for statement in own.statements]

    def length(text: str) -> int:
        return len(text) // _SHORT_EXAMPLE

    on_things = [
        min((sentences[n] for n in thing), key=length) for thing in own.common_complaints()
    ]
    chosen = [*dict.fromkeys([*on_things, *sorted(sentences, key=length)])][:_EXAMPLES]
    return tuple(text[:_LONGEST_EXAMPLE].strip() for text in chosen)
