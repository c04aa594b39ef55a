"""Finds a column that was not read, and that explains why one mention has several labels."""

from collections.abc import Sequence

from absa_fl.data.annotated import AnnotatedText, Annotation
from absa_fl.data.columns import is_counter
from absa_fl.data.hold_out import sentence_key
from absa_fl.data.labelled import Lines
from absa_fl.data.labels import label_key
from absa_fl.data.rows import cell
from absa_fl.data.source import Source

_SHOWN_CHARACTERS = 40


def telling_columns(source: Source, contradictions: Sequence[Sequence[int]]) -> Lines:
    """Return a note for each unused column that tells contradicting rows apart, with their lines.

    `contradictions` has the lines of each mention that has several labels.
    """
    if not contradictions:
        return {}
    wanted = {line for lines in contradictions for line in lines}
    held: dict[int, list[tuple[AnnotatedText, Annotation]]] = {}
    for text in source.texts():
        for one in (one for one in text.mentions if one.line in wanted):
            held.setdefault(one.line, []).append((text, one))
    used = set(source.columns.used.values())
    found: dict[str, set[int]] = {}
    for lines in dict.fromkeys(map(frozenset, contradictions)):
        # One line may hold other mentions too, or the whole file.
        groups: dict[tuple[str, ...], list[tuple[AnnotatedText, Annotation]]] = {}
        for text, one in (pair for line in lines for pair in held.get(line, ())):
            key = sentence_key(text.text), one.aspect.strip().casefold(), one.start, one.ordinal
            groups.setdefault(key, []).append((text, one))
        for group in groups.values():
            for name in _telling(group, used):
                found.setdefault(name, set()).update(one.line for _, one in group)
    return {
        f"contradicting rows differ in the unused column {name[:_SHOWN_CHARACTERS]!r}": sorted(
            lines
        )
        for name, lines in found.items()
    }


def _telling(group: list[tuple[AnnotatedText, Annotation]], used: set[str]) -> list[str]:
    """Return the unused columns in which rows with different labels never have the same value."""
    by_label: dict[str, list[dict[str, object]]] = {}
    for text, one in group:
        records = (record for record in (text.record, one.record) if record)
        fields = {name: value for record in records for name, value in record.fields().items()}
        by_label.setdefault(label_key(one.label), []).append(fields)
    names = dict.fromkeys(name for rows in by_label.values() for row in rows for name in row)

    def tells(name: str) -> bool:
        values = [{cell(row.get(name)).strip() for row in rows} for rows in by_label.values()]
        return len(values) > 1 and sum(map(len, values)) == len(set().union(*values))

    return [
        name for name in names if name.strip() not in used and not is_counter(name) and tells(name)
    ]
