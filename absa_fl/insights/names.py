"""Names a cluster of opinions after its own words, and never after a number or a person."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from absa_fl.core.arrays import Floats, Ints
from absa_fl.insights.filing import STAFF, Filer, unit
from absa_fl.insights.theme_file import as_shown, term_key
from absa_fl.tasks.categories import Statement
from topic_model.corpus import split_words

_LONGEST_NAME = 30
_CANDIDATES = 6
_LEADING_SHARE = 0.3  # Of its cluster's opinions. With less, one word would be a misleading name.
_PAIR_SHARE = 0.15  # The same for two terms.
_NAMED_SHARE = 0.7  # If so many have a term, they are things of one kind, such as dishes.
_OWN_SHARE = 0.4  # Of all opinions with a word. With less, it does not set its cluster apart.
# A word is somebody's name if the model finds it much more like the first than like the second.
_PEOPLE = "John Maria Ahmed Priya Susan David Chen Carlos".split()
_THINGS = "Room Staff Food Price App Delivery Waiter Pizza".split()
_STAFF_FIT, _SAMPLE = 0.1, 100
_PERSON_LEAD = 0.55  # As a share of the lead that those names have themselves.
_ARTICLE, _NOUN_SHARE = re.compile(r"(?i)\b(?:the|an?|my|our|no) $"), 0.4


class Name(NamedTuple):
    words: list[str]  # One or two, or none if the cluster shares none.
    is_its_term: bool = False  # Whether the cluster is mostly about one thing that has this name.


class ClusterNames:
    """The words of all `statements`, each of which stands for so many `times`."""

    def __init__(self, filer: Filer, statements: Sequence[Statement], times: Ints) -> None:
        self._filer, self._statements, self._times = filer, statements, times.tolist()

    def name(self, places: Ints) -> Name:
        """Name the statements in these `places` after their terms, or else after a shared word."""
        total, terms, spellings = 0, Counter[str](), Counter[str]()
        for place in places.tolist():
            total += (times := self._times[place])
            if term := as_shown(self._statements[place].term):
                terms[term_key(term)] += times
                spellings[term] += times
        shown = {term_key(term): term for term, _ in reversed(spellings.most_common())}
        leading = [shown[key] for key, _ in terms.most_common(_CANDIDATES)]
        people = [*filter(self._is_person, leading)] if self._may_be_staff(places) else []
        if 2 * sum(terms[term_key(term)] for term in people) > total:
            return Name(["staff"])
        usable = [term for term in leading if _can_name(term) and term not in people]
        usable[1:] = [term for term in usable[1:] if {*term.split()}.isdisjoint(usable[0].split())]
        shares = [terms[term_key(term)] / total for term in usable[:2]]
        if sum(shares[:1]) >= _LEADING_SHARE:
            return Name(usable[:1], is_its_term=True)
        if sum(shares) >= _PAIR_SHARE or (usable and terms.total() >= _NAMED_SHARE * total):
            return Name(usable[:2])
        shared = (
            word
            for word, count in self._word_counts(places.tolist()).most_common(_CANDIDATES)
            if count >= max(min(2, total), _LEADING_SHARE * total, _OWN_SHARE * self._in_all[word])
        )
        return Name([w for w in shared if _can_name(w) and not self._is_person(w)][:1])

    @cached_property
    def _words(self) -> dict[str, list[str]]:
        sentences = {statement.sentence for statement in self._statements}
        return {sentence: sorted({*split_words(sentence)}) for sentence in sentences}

    @cached_property
    def _in_all(self) -> Counter[str]:
        return self._word_counts(range(len(self._statements)))

    def _word_counts(self, places: Sequence[int]) -> Counter[str]:
        counts = Counter[str]()
        for place in places:
            for word in self._words[self._statements[place].sentence]:
                counts[word] += self._times[place]
        return counts

    def _may_be_staff(self, places: Ints) -> bool:
        """A "Pool" without an article may look like a name, but what is said of it does not."""
        common = [theme.name for theme in self._filer.common]
        if STAFF not in common:
            return True
        vectors = self._filer.vectors.of([self._statements[place] for place in places[:_SAMPLE]])
        return bool(self._filer.common_fits(vectors)[:, common.index(STAFF)].mean() >= _STAFF_FIT)

    def _is_person(self, word: str) -> bool:
        """Return whether the model takes a word for a name, and no use shows a common noun."""
        if word in self._common_nouns or word.title() == word:  # A name can have a capital.
            return False
        people, things = (self._vectors(words).mean(axis=0) for words in (_PEOPLE, _THINGS))
        (vector,), axis = self._vectors([word.title()]), people - things
        return bool((vector - things) @ axis > _PERSON_LEAD * (axis @ axis))

    @cached_property
    def _common_nouns(self) -> set[str]:
        """The terms that often have an article, or lower case in a sentence that has capitals."""
        uses, signs = Counter[str](), Counter[str]()
        for item in self._statements:
            if item.aspect:
                uses[term := as_shown(item.term)] += 1
                has_article = _ARTICLE.search(item.sentence, 0, item.aspect[0])
                is_lower = item.term.islower() and not item.sentence.islower()
                signs[term] += bool(has_article or is_lower)
        return {term for term in uses if signs[term] >= _NOUN_SHARE * uses[term]}

    def _vectors(self, words: Sequence[str]) -> Floats:
        return unit(
            self._filer.vectors.widened([Statement(word, (0, len(word))) for word in words])
        )


def _can_name(word: str) -> bool:
    """Return whether a word is short enough for a name, and is no number."""
    return len(word) <= _LONGEST_NAME and sum(map(str.isalpha, word)) > sum(map(str.isdigit, word))
