"""Which column of a table, or key of an object, plays which role, and what its name asks for.

Under "Cons", a bare "The parking" is a complaint. So a heading can have a polarity. A heading is a
column's name, a survey's question, or a word such as "Cons:" in the text itself.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from absa_fl.core.errors import AbsaError
from absa_fl.data.options import Role
from absa_fl.data.rows import Record, Row, cell
from absa_fl.data.tuple_order import TupleOrder

# Each role's usual names, in ranks. A lower rank counts only where no higher one is present.
USUAL_NAMES: dict[Role, tuple[str, ...]] = {
    "text": (
        "text sentence review reviewtext sentencetext",
        "reviews sentences texts rawtext reviewbody comment comments content body feedback tweet",
    ),
    "aspect": ("aspect aspectterm term span", "target aspects aspectterms opiniontarget feature"),
    "label": (
        "polarity sentiment label aspectpolarity aspectsentiment sentimentlabel",
        "labels class gold sentimentscore va",
    ),
    "start": (
        "from start begin offset fromindex startindex startoffset startchar aspectstart",
        "targetfrom termlocation",
    ),
    "ordinal": ("ordinal",),
    "id": ("id", "reviewid sentenceid"),
}
TITLE_NAMES = {"title", "headline", "heading", "summary", "subject"}
# The words of which the name of a review's part is made. "product title" and "reply text" are none.
_PARTS = TITLE_NAMES | set(
    "review reviews comment comments feedback text body content message verbatim remarks opinion "
    "pros cons likes dislikes liked disliked positive "
    "negative positives negatives advantages disadvantages complaint suggestions".split()
)
_QUALIFIERS = set(
    "verified customer guest user full raw free additional other general your and of or the".split()
)
# These name the aspect only in a file where no usual name does. The earlier one wins.
TERM_NAMES = ("mention", "entity", "targetentity")
CATEGORY_NAMES = ("aspectcategory", "category")
# The usual names of a list of mentions, and of a second list that labels the whole text.
ASPECT_LISTS = {"aspects", "aspectterms", "opinions", "targets", "terms", "spans", "annotations"}
CATEGORY_LISTS = {"aspectcategories", "categories"}

_RANKS = {
    name: (role, rank)
    for role, ranks in USUAL_NAMES.items()
    for rank, names in enumerate(ranks, start=1)
    for name in names.split()
}
# The usual names of what a record may hold beside its roles.
_SIDE = {
    name: kind
    for kind, names in {
        "end": "to end stop toindex endindex endoffset endchar aspectend targetto".split(),
        "category": CATEGORY_NAMES,
        "opinion": "opinion opinionterm opinionword opinionwords polarexpression".split(),
        "tokens": "token tokens words".split(),
    }.items()
    for name in names
}
_PLACE_ROLES: tuple[Role, ...] = ("start", "ordinal")
_COUNTER = re.compile(r"(?i:(?:^|[\W_])(?:u?id|idx|index|no|nr|row)$|^unnamed|^\W*$)|[a-z]I[dD]$")

_ASKS_FOR = {
    "negative": re.compile(
        r"\b(?:cons|negatives?|dislike[ds]?|disadvantages|drawbacks|complaints?|worst|weaknesses"
        r"|improve\w*|(?:do|done|be|been) better|least|(?:not|t|t you) like|went wrong)\b"
    ),
    "positive": re.compile(
        r"\b(?:pros|positives?|likes|liked|advantages|strengths|best|went well|(?:do|did) well"
        r"|what (?:do|did) you (?:like|love|enjoy))\b(?!.*\bleast)"
    ),
}
# A heading that asks for nothing, such as "Overall", ends a section too. So does a blank line.
_HEADING_IN_TEXT = re.compile(
    r"(?im)(?:^|(?<=[.!>] )|(?<=>))\W{0,4}(pros|cons|positives|negatives|likes|dislikes|liked"
    r"|disliked|advantages|disadvantages|overall|summary|verdict|conclusion)\W{0,2}(?::|$)\s*"
    r"|\n\s*\n"
)


class AmbiguousColumn(AbsaError):
    """Several columns could fill one role."""


class Columns:
    """Finds the roles in one file, and remembers what it found for errors and `data check`.

    `named` and `labels` are the user's `--columns` and `--labels`. The file must have the roles
    in `needs`.
    """

    def __init__(
        self,
        file: object,
        needs: Sequence[Role],
        named: Mapping[Role, str],
        labels: Mapping[str, str],
    ) -> None:
        self.used: dict[Role, str] = {}  # The column from which each role has been read.
        self.seen: dict[str, None] = {}  # The file's column names, for errors.
        self.lists: set[str] = set()  # The columns from which lists of mentions have been read.
        self.tuple_order = TupleOrder()
        self.file, self.needs, self.labels = file, needs, labels
        relevant = {*needs, "id", *((*_PLACE_ROLES, "category") if "aspect" in needs else ())}
        self.named = {role: name for role, name in named.items() if role in relevant}
        self.names_places = any(role in self.named for role in _PLACE_ROLES)
        aspect = plain_name(self.named.get("aspect", ""))
        self._one_column = bool(aspect) and aspect == plain_name(self.named.get("category", ""))
        self.by_category = aspect in CATEGORY_NAMES or self._one_column
        self._ranks = {name: rank for name, rank in _RANKS.items() if rank[0] not in self.named}
        self._ranks |= {plain_name(name): (role, 0) for role, name in self.named.items()}
        if self._one_column:
            self._ranks[aspect] = "aspect", 0
        # A raw review can be several columns.
        self.texts = tuple(map(str.strip, self.named.get("text", "").split("|")))
        self._ranks |= {plain_name(name): ("text", 0) for name in self.texts if name}
        self.questions: Mapping[str, str] = {}  # What a survey has asked, by column.
        self._last: tuple[Sequence[str], dict[Role, list[int]], dict[Role, int]] | None = None
        self._chosen: set[Collection[Role] | None] = set()  # Since `_last` was found.

    @property
    def aspects_are_categories(self) -> bool:
        """Whether its name shows that the column read as the aspect holds categories."""
        name = plain_name(self.used.get("aspect", ""))
        return self.by_category or name in CATEGORY_LISTS or name in CATEGORY_NAMES

    def naming(self, named: Mapping[Role, str]) -> "Columns":
        """Return new columns for the same file, with other `--columns`."""
        return Columns(self.file, self.needs, named, self.labels)

    def fresh(self) -> "Columns":
        """Return new columns for the same file, in which nothing has been found yet."""
        return self.naming(self.named)

    def with_texts(self, names: tuple[str, ...]) -> "Columns":
        """Return new columns for the same file, with these as its text."""
        settled = self.naming(self.named | {"text": "|".join(names)})
        settled.texts, settled.used["text"] = names, "|".join(map(str.strip, names))
        return settled

    def without(self, role: Role | None) -> "Columns":
        """Return new columns for the same file, with the usual names for one role."""
        return self.naming({other: name for other, name in self.named.items() if other != role})

    def inside(self, key: str) -> "Columns":
        """Return the columns of the mentions under `key`. What they find counts for the file."""
        inner = self.without(self.role_named(key))
        inner.used, inner.seen, inner.tuple_order = self.used, self.seen, self.tuple_order
        inner._ranks = {name: rank for name, rank in inner._ranks.items() if rank[0] != "text"}
        # In one mention, a name such as "aspects" is the term only for want of another.
        plural = (name for name in ASPECT_LISTS if inner._ranks.get(name) == ("aspect", 2))
        inner._ranks |= dict.fromkeys(plural, ("aspect", 3))
        return inner

    def role_named(self, name: str) -> Role | None:
        """Return the role for which the user has named this column."""
        role, rank = self._ranks.get(plain_name(name), (None, 1))
        return None if rank else role

    def roles(self, names: Sequence[str]) -> set[Role]:
        """Return the roles that these names could fill."""
        return {self._ranks[name][0] for name in map(plain_name, names) if name in self._ranks}

    def roles_in_header(self, names: Sequence[str]) -> set[Role]:
        """Return the roles of a possible header, where a review's title may stand for the text."""
        may_be_parts = len(names) > 1 and "aspect" not in self.needs and "text" not in self.named
        has_part = may_be_parts and any(map(names_a_review, names))
        return self.roles(names) | ({"text"} if has_part else set())

    def places(self, names: Sequence[str]) -> dict[Role, int]:
        """Return the index of each role's best column, without recording it."""
        return self._find(names)[2]

    def choose(
        self, names: Sequence[str], roles: tuple[Role, ...] | None = None
    ) -> dict[Role, int]:
        """Return the index of each role's column, and record those of `roles`, or else all.

        It raises `AmbiguousColumn` if several columns could fill a needed role.
        """
        _, rivals, places = self._find(names)
        if roles not in self._chosen:
            for role in (role for role in places if roles is None or role in roles):
                candidates = [names[index].strip() for index in rivals[role]]
                allowed = len(self.texts) if role == "text" else 1
                if len(candidates) > allowed and role in self.needs:
                    raise AmbiguousColumn(
                        f"{self.file} has {len(candidates)} columns that could hold the {role}: "
                        f"{' and '.join(candidates)}. Rename one, or choose with "
                        f"--columns {role}=NAME"
                    )
                self.used.setdefault(role, candidates[0])
            self._chosen.add(roles)
        return places

    def fill(self, role: Role, name: str) -> None:
        """Record that the content of a column fills a role, unless the user has named another."""
        if role not in self.used and (role not in self.named or self.role_named(name) == role):
            self.used[role] = name.strip()

    def row(self, record: Record) -> Row:
        """Return the cells of a record that holds one mention and no list."""
        values, places = record.values, self.choose(record.names).items()
        cells: dict[str, Any] = {role: cell(values[i]) for role, i in places if i < len(values)}
        return Row(record.line, **cells)

    def missing(self) -> list[Role]:
        """Return the needed or named roles that have not turned up."""
        named = (role for role in self.named if not (role == "category" and self._one_column))
        return [role for role in dict.fromkeys([*self.needs, *named]) if role not in self.used]

    def blank_flag(self) -> str:
        return "--columns " + ",".join(f"{role}=NAME" for role in self.missing())

    def refusal(self, noun: str, fix: str) -> AbsaError:
        """Return the error for the missing roles. `noun` is what the format calls a column."""
        missing = self.missing()
        lacks = " or ".join(self.named.get(role, role) for role in missing)
        plain = "text" in self.used or len(self.seen) == 1
        if plain and "aspect" in missing and "aspect" not in self.named:
            fix += " (plain reviews are for `absa-fl predict --aspects`)"
        error = AbsaError(f"{self.file} has no {lacks} {noun}. {fix}")
        if self.seen:
            error.add_note(f"It has {', '.join(repr(name[:30]) for name in list(self.seen)[:20])}.")
        return error

    def _find(
        self, names: Sequence[str]
    ) -> tuple[Sequence[str], dict[Role, list[int]], dict[Role, int]]:
        """Return the names, each role's candidates and its best one. The last result is reused."""
        if self._last and (self._last[0] is names or self._last[0] == names):
            return self._last
        if len(self.seen) < 100:
            self.seen |= dict.fromkeys(name for name in names if name.strip())
        ranked: dict[Role, dict[int, list[int]]] = {}
        for index, name in enumerate(map(plain_name, names)):
            if name in self._ranks:
                role, rank = self._ranks[name]
                ranked.setdefault(role, {}).setdefault(rank, []).append(index)
        rivals = {role: ranks[min(ranks)] for role, ranks in ranked.items()}
        self._last = names, rivals, {role: indices[0] for role, indices in rivals.items()}
        self._chosen = set()
        return self._last


@lru_cache(maxsize=256)
def side_places(names: tuple[str, ...]) -> list[tuple[str, int]]:
    """Return where a record has an "end", a "category", an "opinion" or its "tokens"."""
    return [(_SIDE[name], i) for i, name in enumerate(map(plain_name, names)) if name in _SIDE]


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Drop what does not matter in a name: its case, its spaces and its punctuation."""
    return "".join(filter(str.isalnum, name[:200].casefold())) or name.strip()


@lru_cache(maxsize=1024)
def singular(name: str) -> str:
    """Turn the name of a list, such as "polarities", into the usual name of its items."""
    item = re.sub("ies$", "y", plain_name(name)).removesuffix("s")
    return item if item in _RANKS or item in _SIDE else name


def named_columns(named: Mapping[Role, str]) -> set[str]:
    """Return each name in `--columns`, those in `text=title|body` among them."""
    return {part.strip() for name in named.values() for part in name.split("|")}


def text_rank(name: str) -> int | None:
    """Return the rank of a usual name of the text, from 1."""
    role, rank = _RANKS.get(plain_name(name), (None, 0))
    return rank if role == "text" else None


def name_words(name: str) -> list[str]:
    """Split a name such as "reviewTitle" or "review_title" into its words, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower())


def names_a_review(name: str) -> bool:
    """Return whether a name is that of a review or of a part of one, as "Negative_Review" is."""
    words = set(name_words(name))
    return bool(text_rank(name) or (words & _PARTS and words <= _PARTS | _QUALIFIERS))


def is_counter(name: str) -> bool:
    """Return whether a column's name is that of an id or a row number."""
    return bool(_COUNTER.search(name.strip()[:200]))


@lru_cache(maxsize=256)
def polarity_asked_for(heading: str) -> str:
    """Return "negative" or "positive", or "" for a heading that asks for both or for neither."""
    words = " ".join(name_words(heading))
    asked = [polarity for polarity, pattern in _ASKS_FOR.items() if pattern.search(words)]
    return asked[0] if len(asked) == 1 else ""


def polarity_at(row: Row, offset: int) -> str:
    """Return the polarity that is asked for at this place of a review, if any."""
    starts, polarities = _sections(row.text)
    part = row.part_at(offset)
    return polarities[bisect_right(starts, offset)] or (part.polarity if part else "")


def flag_name(name: str) -> str:
    """Return a column's name without the signs at which `--columns` would split it."""
    return re.sub(r"[,=|\s]|[^\w -~]", " ", name).strip()


@lru_cache(maxsize=16)  # A review's mentions come one after the other.
def _sections(text: str) -> tuple[list[int], list[str]]:
    """Return where each heading in a text ends, and the polarity before and after each."""
    headings = list(_HEADING_IN_TEXT.finditer(text)) if ":" in text or "\n" in text else []
    polarities = [polarity_asked_for(heading[1] or "") for heading in headings]
    return [heading.end() for heading in headings], ["", *polarities]
