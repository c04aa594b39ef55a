"""Which column of a table, or key of an object, plays which role."""

from collections.abc import Mapping, Sequence

from absa_fl.data.options import Role
from absa_fl.data.rows import Row, cell
from absa_fl.errors import AbsaError

# Each role's usual names, in ranks. A lower rank counts only where no higher one is present.
_USUAL: dict[Role, tuple[str, ...]] = {
    "text": (
        "text sentence review reviewtext sentencetext",
        "reviews sentences texts rawtext reviewbody comment comments content body feedback tweet",
    ),
    "aspect": ("aspect aspectterm term span", "target aspects aspectterms opiniontarget feature"),
    "label": (
        "polarity sentiment label aspectpolarity aspectsentiment sentimentlabel",
        "labels class gold",
    ),
    "start": ("from start begin offset fromindex startindex startoffset startchar aspectstart",),
    "ordinal": ("ordinal",),
    "id": ("id", "reviewid sentenceid"),
}
_RANKS = {
    name: (role, rank)
    for role, ranks in _USUAL.items()
    for rank, names in enumerate(ranks, start=1)
    for name in names.split()
}
_PLACING: tuple[Role, ...] = ("start", "ordinal")


class Columns:
    """Finds the roles in one file, and remembers what it found for errors and `data check`."""

    def __init__(self, file: object, named: Mapping[Role, str], needs: Sequence[Role]) -> None:
        self.used: dict[Role, str] = {}
        self._file, self._needs = file, needs
        relevant = {*needs, "id", *(_PLACING if "aspect" in needs else ())}
        self._named = {role: name for role, name in named.items() if role in relevant}
        self._ranks = {name: rank for name, rank in _RANKS.items() if rank[0] not in self._named}
        self._ranks |= {_plain(name): (role, 0) for role, name in self._named.items()}
        self._seen: dict[str, None] = {}
        self._last: tuple[Sequence[str], dict[Role, int]] | None = None

    def roles(self, names: Sequence[str]) -> set[Role]:
        """Return the roles that these names could fill."""
        return {self._ranks[name][0] for name in map(_plain, names) if name in self._ranks}

    def choose(self, names: Sequence[str]) -> dict[Role, int]:
        if self._last and self._last[0] == names:
            return self._last[1]
        if len(self._seen) < 100:
            self._seen |= dict.fromkeys(name for name in names if name.strip())
        candidates: dict[Role, list[tuple[int, int]]] = {}
        for index, name in enumerate(map(_plain, names)):
            if name in self._ranks:
                role, rank = self._ranks[name]
                candidates.setdefault(role, []).append((rank, index))
        chosen = {}
        for role, ranked in candidates.items():
            best, chosen[role] = min(ranked)
            rivals = [names[index].strip() for rank, index in ranked if rank == best]
            if len(rivals) > 1 and role in self._needs:
                raise AbsaError(
                    f"{self._file} has {len(rivals)} columns that could hold the {role}: "
                    f"{' and '.join(rivals)}. Rename one, or choose with --columns {role}=NAME"
                )
            self.used.setdefault(role, rivals[0])
        self._last = names, chosen
        return chosen

    def row(self, line: int, names: Sequence[str], values: Sequence[object]) -> Row:
        places = self.choose(names).items()
        return Row(line, **{role: cell(values[i]) for role, i in places if i < len(values)})

    def require(self) -> None:
        """Refuse a file in which a needed or named column has not turned up."""
        missing = [r for r in dict.fromkeys([*self._needs, *self._named]) if r not in self.used]
        if not missing:
            return
        lacks = " or ".join(self._named.get(role, role) for role in missing)
        fix = "Give it a header row, or name its own columns with --columns "
        fix += ",".join(f"{role}=NAME" for role in missing)
        plain = "text" in self.used or len(self._seen) == 1
        if plain and "aspect" in missing and "aspect" not in self._named:
            fix += " (plain reviews are for `absa-fl predict --aspects`)"
        error = AbsaError(f"{self._file} has no {lacks} column. {fix}")
        if self._seen:
            error.add_note(f"It has {', '.join(repr(n[:30]) for n in list(self._seen)[:20])}.")
        raise error


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name[:200].casefold())) or name.strip()
