"""Groups terms by their meaning, so that "waiter" and "staff" count together.

The commonest terms are clustered by average linkage, and a rarer one joins the nearest cluster if
that is near enough. Neither a review's group nor its date plays a part, so the grouping cannot
make a change appear. `benchmarks/insights/themes.py` measures it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from absa_fl.arrays import Floats, Ints
from absa_fl.data.document import Mention
from absa_fl.insights.spelling import term_key
from absa_fl.insights.synonyms import sense_key

Embed = Callable[[Sequence[Sequence[Mention]], int], Floats]  # As `term_vectors`.

SIMILARITY = 0.18  # The least mean cosine between the terms of two clusters that become one.

_CLUSTERED, _EMBEDDED = 300, 3000  # Terms. These bound the time, whatever the number of reviews.
_USES, _RARE_USES = 6, 2
_CONTEXT = 80  # Characters on each side of a term.


def group_terms(
    mentions: Iterable[Mention], embed: Embed, similarity: float = SIMILARITY
) -> dict[str, str]:
    """Map each term's key to that of its cluster's commonest term."""
    uses: dict[str, list[Mention]] = {}
    for mention in mentions:
        uses.setdefault(sense_key(mention.aspect), []).append(mention)
    senses = sorted(uses, key=lambda sense: (-len(uses[sense]), sense))
    clusters: dict[str, Hashable] = {sense: sense for sense in senses}
    if len(senses) > 1:
        most = [_USES] * _CLUSTERED + [_RARE_USES] * (_EMBEDDED - _CLUSTERED)
        vectors = embed([*map(_some_of, map(uses.__getitem__, senses), most)], _CLUSTERED)
        clusters.update(zip(senses, _clusters(vectors, similarity).tolist(), strict=False))
    for sense in senses[_EMBEDDED:]:  # It follows its last word, as "corn soup" does "soup".
        last_word = (uses[sense][0].aspect.split() or [sense])[-1]
        clusters[sense] = clusters.get(sense_key(last_word), sense)

    counts = Counter((term_key(one.aspect), sense) for sense in senses for one in uses[sense])
    leaders: dict[Hashable, str] = {}
    ranked = sorted(counts, key=lambda one: (-counts[one], one))
    return {key: leaders.setdefault(clusters[sense], key) for key, sense in ranked}


def _clusters(vectors: Floats, similarity: float) -> Ints:
    common, rare = vectors[:_CLUSTERED], vectors[_CLUSTERED:]
    distances = (1 - common @ common.T)[np.triu_indices(len(common), 1)].clip(min=0)
    clusters = fcluster(linkage(distances, "average"), 1 - similarity, "distance") - 1
    centres = np.array([common[clusters == one].mean(axis=0) for one in range(clusters.max() + 1)])
    nearness, alone = rare @ centres.T, len(centres) + np.arange(len(rare))
    joined = np.where(nearness.max(axis=1) >= similarity, nearness.argmax(axis=1), alone)
    return np.concatenate([clusters, joined])


def _some_of(uses: Sequence[Mention], most: int) -> list[Mention]:
    """Choose a few uses, whatever the file's order, and cut them to the words near the term."""
    distinct = sorted({(one.text, one.aspect, one.start or 0) for one in uses})
    chosen = []
    for text, term, start in distinct[:: -(-len(distinct) // most)]:
        first = max(start - _CONTEXT, 0)
        chosen.append(Mention(text[first : start + len(term) + _CONTEXT], term, start - first))
    return chosen
