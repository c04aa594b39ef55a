"""Gathers which rows were skipped or doubtful, so that a command says each reason once."""

from collections import Counter
from collections.abc import Iterator

from absa_fl.data.labelled import NAMED_LINES, Lines, name_lines
from absa_fl.inference.results import language_reasons, remedy_for


class Notes:
    """Keeps each reason's number of rows and only its first places, whatever the input's size."""

    def __init__(self, lines_by_reason: Lines | None = None) -> None:
        self._counts = Counter[str]()
        self._places: dict[str, list[tuple[str, int]]] = {}
        for reason, lines in (lines_by_reason or {}).items():
            self._add(reason, len(lines), [("", line) for line in lines[:NAMED_LINES]])

    def add(self, reason: str, file: str, line: int) -> None:
        self._add(reason, 1, [(file, line)])

    def merge(self, later: "Notes") -> None:
        for reason, count in later._counts.items():
            self._add(reason, count, later._places[reason])

    def warnings(self, with_places: bool) -> Iterator[str]:
        """Yield a sentence for each reason. Those that name a language become one."""
        foreign, joined = language_reasons(self._counts)
        groups = {reason: [reason] for reason in self._counts if reason not in foreign}
        for reason, parts in (groups | {joined: foreign} if foreign else groups).items():
            places = [place for part in parts for place in self._places[part]]
            places = sorted(places) if parts[1:] else places
            file, total = places[0][0], sum(self._counts[part] for part in parts)
            lines = name_lines([line for name, line in places if name == file], total)
            where = f": {f'{file}, ' * bool(file)}{lines}" * with_places
            yield f"{reason}{where}. {remedy_for(reason)}".rstrip()

    def _add(self, reason: str, count: int, places: list[tuple[str, int]]) -> None:
        self._counts[reason] += count
        kept = self._places.setdefault(reason, [])
        kept += places[: NAMED_LINES - len(kept)]
