"""Joins the rows of each text for a model that finds aspects, and checks what is left unmarked."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import Span, distinct_words, occurrences
from absa_fl.data.categories import MOST_CATEGORIES, category_names
from absa_fl.data.document import POLARITIES, Document, Opinion, overlap
from absa_fl.data.labels import (
    SET_TO_SKIP,
    SKIP,
    WITHOUT_POLARITY,
    LabelMeaning,
    label_key,
    polarity_index,
)
from absa_fl.data.rows import (
    NO_VALUE,
    NOT_IN_TEXT,
    NOT_LABELLED,
    SEVERAL,
    AnnotatedText,
    Annotation,
    Row,
)
from absa_fl.data.tuple_order import Values

_OPINION_NOT_IN_TEXT = "opinion not in its text"

_FEWEST = 10  # Fewer blank texts can neither be judged nor do much harm.
_MOST_BLANK = 2 / 3  # A half of SemEval's laptop sentences have no aspect.
# Of the texts that SemEval and ACOS give no aspect, up to a quarter seem to have one.
_MOST_MISSED, _HARMLESS = 0.35, 0.1
# Where public files mark every aspect, up to three quarters of the long texts have exactly one.
_LONG_WORDS, _ENOUGH_LONG, _NEARLY_ALL = 15, 30, 0.95


@dataclass(eq=False)
class WholeText:
    """The opinions on one text, as its rows add them."""

    text: str
    person: str
    opinions: list[Opinion] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    complete: bool = True
    lost_words: bool = False  # Whether some of its opinion words do not stand in it.
    is_labelled: bool = False

    def add(self, row: Row, meaning: LabelMeaning) -> str:
        """Add a row's opinions. Return the reason if something is left out."""
        outcome, aspect = meaning(row.label), None
        opinion_words = row.annotation.opinions if row.annotation else ()
        if is_opinion(row.annotation) and outcome not in (*POLARITIES, *WITHOUT_POLARITY):
            return outcome
        has_term = row.aspect.strip() not in NO_VALUE
        if has_term and not (aspect := self._place_aspect(row, has_words=bool(opinion_words))):
            return NOT_IN_TEXT
        opinions = _filed(row.opinions(polarity_index(outcome), aspect))
        self.opinions += [opinion for opinion in opinions if opinion != Opinion(None)]
        lost = not all(row.words_span(words, aspect) for words in opinion_words)
        self.lost_words |= lost
        return _OPINION_NOT_IN_TEXT if lost else ""

    def include(self, other: "WholeText") -> None:
        """Add the opinions on a text that differs from this one only in its white space."""
        other_places, places = (
            [place for place, character in enumerate(text) if not character.isspace()]
            for text in (other.text, self.text)
        )

        def move(span: Span) -> Span:
            first, after = (bisect_left(other_places, edge) for edge in span)
            return places[first], places[after - 1] + 1

        self.opinions += other.document().moved(self.text, move).opinions
        self.lines += other.lines
        self.complete &= other.complete
        self.lost_words |= other.lost_words
        self.is_labelled |= other.is_labelled

    def document(self) -> Document:
        opinions = tuple(dict.fromkeys(self.opinions))
        has_words = any(opinion.words for opinion in opinions) and not self.lost_words
        return Document(
            self.text,
            opinions,
            self.complete,
            has_words,
            person=self.person,
            omits_opinions=not self.complete,
            omits_words=self.lost_words,
        )

    def lose(self, row: Row, polarity: int | None) -> None:
        """Note that a row was left out. Its categories still hold for the text as a whole."""
        self.complete = False
        opinions = _filed(row.opinions(polarity, None))
        filed = [opinion._replace(words=None) for opinion in opinions if opinion.category]
        self.opinions += filed
        self.lost_words |= bool(filed)

    def _place_aspect(self, row: Row, has_words: bool) -> Span | None:
        """Locate an aspect. A term that is listed again without an offset is its next occurrence.

        Rows with opinion words are the exception, as they repeat one aspect for each opinion.
        """
        mention, note = row.mention()
        if note != SEVERAL or has_words:
            return mention.span
        taken = [opinion.aspect for opinion in self.opinions if opinion.aspect]
        places = occurrences(self.text, mention.aspect)
        free = (place for place in places if not any(overlap(place, span) for span in taken))
        return next(free, mention.span)


def gather_texts(
    texts: Iterable[AnnotatedText],
    meaning: LabelMeaning,
    mapping: Mapping[str, str],
    all_labelled: bool,
    as_categories: bool,
    leave_out: Callable[[Row, str], None],
) -> list[WholeText]:
    """Gather the rows by person and text, since a table repeats a text for each of its aspects.

    `mapping` is the user's `--labels`, and `leave_out` is given each row that loses something.
    With `as_categories`, what stands in the place of a term is a category.
    """
    by_text: dict[tuple[str, str], WholeText] = {}
    rows = (
        (text, row.as_category() if as_categories else row) for text in texts for row in text.rows()
    )
    for text, row in rows:
        reason = row.unusable(needs_aspect=False)
        if mapping.get(label_key(row.label)) == SKIP:  # Even if it has no aspect.
            reason = reason or SET_TO_SKIP
        if (plain := row.text.strip()) not in NO_VALUE and reason != NOT_LABELLED:
            whole = by_text.setdefault((text.person, plain), WholeText(plain, text.person))
            reason = reason or whole.add(row, meaning)
            whole.opinions += _category_opinions(text, meaning)
            if reason == SET_TO_SKIP:
                whole.complete = False
            elif reason not in ("", _OPINION_NOT_IN_TEXT):
                whole.lose(row, polarity_index(meaning(row.label)))
            whole.lines.append(row.line)
            whole.is_labelled |= all_labelled or _is_labelled(text, row)
        if reason:
            leave_out(row, reason)
    # Apart, two spacings of one text would each teach that the other's aspects are none.
    unspaced: dict[tuple[str, str], WholeText] = {}
    for (person, plain), whole in by_text.items():
        if (first := unspaced.setdefault((person, "".join(plain.split())), whole)) is not whole:
            first.include(whole)
    return list(unspaced.values())


def is_opinion(mention: Annotation | None) -> bool:
    """Return whether a mention has a term, a category or opinion words."""
    if not mention:
        return False
    has_category = any(map(category_names, mention.categories))
    return mention.aspect.strip() not in NO_VALUE or has_category or bool(mention.opinions)


def has_only_categories(texts: Iterable[AnnotatedText]) -> bool:
    """Return whether the texts have no terms, or "terms" such as "price" that are categories."""
    terms, has_categories = Values(), False
    for text in texts:
        for mention in text.mentions:
            has_categories |= any(name != mention.aspect for name in mention.categories)
            if mention.aspect.strip() not in NO_VALUE:
                terms.add(mention.aspect, text.text)
    if has_categories or not terms.count:
        return not terms.count
    return terms.are_categories and len(terms.distinct) <= MOST_CATEGORIES


class AmbiguousUnmarked(AbsaError):
    """What has no mark may be unlabelled, so the user has to say what it is."""


def check_unmarked(marked: Sequence[Document], blank: Sequence[str], place: str) -> None:
    """Refuse to learn "no aspect" from what a file has not marked, unless that is plausible.

    A blank row, or an empty list in doccano's export, may only await its labels. So may the other
    words of a text with one target. Taken for "no aspect", they teach a model to find nothing.
    """
    _check_blank(marked, blank, place)
    long = [
        document
        for document in marked
        if document.complete and len(document.text.split()) >= _LONG_WORDS
    ]
    # Whoever marks implicit opinions has not only picked one target from each text.
    if any(not opinion.aspect for text in marked if text.complete for opinion in text.opinions):
        return
    single = sum(
        len(text.aspects) == 1 == len({opinion.category for opinion in text.opinions})
        for text in long
    )
    if len(long) >= _ENOUGH_LONG and single >= _NEARLY_ALL * len(long):
        raise AmbiguousUnmarked(
            f"{place}: nearly every text has exactly one mark, however long it is. If its other "
            "aspects are not marked, add --incomplete-marks. If it has no others, add --unmarked "
            "no-aspect."
        )


def is_implausibly_blank(blank: int, total: int) -> bool:
    """Return whether more of a file's texts have no mark than usually have no aspect."""
    return blank >= _FEWEST and blank > _MOST_BLANK * total


def _category_opinions(text: AnnotatedText, meaning: LabelMeaning) -> list[Opinion]:
    """Return the opinions on categories that are labelled for the text as a whole."""
    return [
        Opinion(polarity_index(meaning(labelled.label)), category=name)
        for labelled in text.categories
        for written in labelled.categories or [labelled.aspect]
        for name in category_names(written)
    ]


def _filed(opinions: Iterable[Opinion]) -> Iterator[Opinion]:
    """Yield each opinion once for every category that its cell names, or else without one."""
    for opinion in opinions:
        names = category_names(opinion.category or "")
        yield from [opinion._replace(category=name) for name in names] or [
            opinion._replace(category=None)
        ]


def _is_labelled(text: AnnotatedText, row: Row) -> bool:
    """Return whether a row shows that someone has labelled its text, if only with "none"."""
    has_a_mark = is_opinion(row.annotation) or row.label.strip() not in NO_VALUE
    return has_a_mark or bool(text.categories or (text.record and text.record.submitted))


def _check_blank(marked: Sequence[Document], blank: Sequence[str], place: str) -> None:
    if len(blank) < _FEWEST:
        return
    total = len(marked) + len(blank)
    if is_implausibly_blank(len(blank), total):
        doubt = "which is more than usually have no aspect"
    elif (missed := _estimate_missed(marked, blank)) > max(
        _MOST_MISSED * len(blank), _HARMLESS * total
    ):
        doubt = f"and about {min(round(missed), len(blank)):,} of those seem to have an aspect"
    else:
        return
    raise AmbiguousUnmarked(
        f"{place}: {len(blank):,} of {total:,} texts have no mark, {doubt}. If nobody has labelled "
        "them yet, add --unmarked skip. If they have no aspect, add --unmarked no-aspect."
    )


def _estimate_missed(marked: Sequence[Document], blank: Sequence[str]) -> float:
    """Estimate how many `blank` texts have an aspect, from the words that are usually marked.

    Such words reveal only some of the aspects. The marked texts show what share, if each of them is
    judged by the words of all the others.
    """
    texts = [
        (
            distinct_words(document.text),
            distinct_words(" ".join(document.text[slice(*span)] for span, _ in document.aspects)),
        )
        for document in marked
        if document.aspects
    ]
    seen = Counter(word for all_words, _ in texts for word in all_words)
    in_aspects = Counter(word for _, aspect_words in texts for word in aspect_words)
    in_marked = sum(
        any(2 * (in_aspects[word] - (word in aspect_words)) > seen[word] - 1 for word in all_words)
        for all_words, aspect_words in texts
    )
    in_blank = sum(
        any(2 * in_aspects[word] > seen[word] for word in distinct_words(text)) for text in blank
    )
    return in_blank * len(texts) / in_marked if in_marked >= _FEWEST else 0
