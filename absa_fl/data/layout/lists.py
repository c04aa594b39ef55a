"""Reads a record's list of mentions, together with the lists that stand beside it."""

from collections.abc import Mapping
from typing import Any

from absa_fl.data.annotated import Annotation, OpinionWords, Record
from absa_fl.data.columns import ASPECT_LISTS, CATEGORY_LISTS, Columns, plain_name, singular
from absa_fl.data.formats.fields import FieldReader, is_pair
from absa_fl.data.formats.literal import is_list_of, is_nested, parse_literal, unpacked
from absa_fl.data.formats.nested import BROKEN_LIST, nested_mentions
from absa_fl.data.formats.passage import Passage
from absa_fl.data.formats.span_tools import with_relations
from absa_fl.data.formats.tags import are_tags, tagged_mentions
from absa_fl.data.labels import is_absent
from absa_fl.data.rows import cell, offsets
from absa_fl.errors import AbsaError


class ListReader:
    """Reads the mentions under one `key`."""

    def __init__(
        self, key: str, columns: Columns, labels: Mapping[str, str], by_offsets: bool
    ) -> None:
        self._key, self._columns = key, columns
        self._outer = FieldReader(columns, labels)
        self._inner = FieldReader(columns.inside(key), labels, by_offsets)
        # Opinions and categories fill none of the file's roles.
        self._beside = FieldReader(Columns(columns.file, {}, ()), labels)

    def mentions(self, record: Record, passage: Passage) -> list[Annotation]:
        line, key, fields, columns = record.line, self._key, record.fields(), self._columns
        value = unpacked(fields.get(key), columns.file, line)
        if not isinstance(value, list | dict):
            return [self._unreadable(line, fields.get(key))]
        if self._is_one_term(record, value, passage):
            return [self._outer.mention(Record.of(line, fields | {key: value}), passage)]
        parallel = self._parallel(record) if is_list_of(value, str) else {}
        if parallel and isinstance(value, list) and are_tags(value, passage):
            labels = [cell(label) for label in next(iter(parallel.values()))]
            mentions = tagged_mentions(line, value, passage, labels=labels)
        else:
            whole = {"aspect": value} | parallel if parallel else value
            mentions = nested_mentions(line, whole, passage, self._inner)
        if "relations" in fields:
            mentions = with_relations(mentions, fields["relations"])
        if key != "opinions" and is_list_of(opinions := fields.get("opinions"), dict):
            mentions = self._with_opinions(mentions, line, opinions, passage)
        if any(one.aspect for one in mentions):
            columns.found("aspect", key)
        if columns.by_category and any(one.categories for one in mentions):
            columns.used.setdefault("aspect", key)
        if any(one.label for one in mentions):
            columns.found("label", key)
        return mentions

    def categories(self, record: Record, passage: Passage) -> list[Annotation]:
        """Return the categories that a second list labels for the whole text."""
        for name, held in record.fields().items():
            if isinstance(held, list) and name != self._key and plain_name(name) in CATEGORY_LISTS:
                found = nested_mentions(record.line, held, passage, self._beside)
                return [one.by_category() if one.categories else one for one in found]
        return []

    def _unreadable(self, line: int, value: object) -> Annotation:
        if is_absent(cell(value)):
            return Annotation(line)
        if self._columns.role_named(self._key):
            raise AbsaError(
                f"{self._columns.file}: line {line} has a {BROKEN_LIST}, in a column that "
                "--columns names. Correct its quotes and brackets."
            )
        return Annotation(line, fault=BROKEN_LIST)

    def _is_one_term(self, record: Record, value: Any, passage: Passage) -> bool:
        """Say whether `value` spells one aspect, whose label stands beside it in the record.

        A label beside a list of aspects is the whole review's, and none of them may inherit it.
        """
        key, fields = self._key, record.fields()
        holders = {role: record.names[i] for role, i in self._columns.places(record.names).items()}
        usual_list = isinstance(fields[key], list) and plain_name(key) in ASPECT_LISTS
        if holders.get("aspect") != key or usual_list:
            return False
        has_label = "label" in holders and not is_nested(fields.get(holders["label"]))
        if isinstance(value, dict):
            return has_label and self._columns.roles(list(value)) & {"aspect", "label"} == {
                "aspect"
            }
        if not is_list_of(value, str) or ("label" in holders and not has_label):
            return is_pair(value)
        if len(value) == 1:
            return has_label and "#" not in value[0]
        words = self._outer.words(record.line, value)
        return singular(key) == key and words.casefold() in passage.text.casefold()

    def _parallel(self, record: Record) -> dict[str, list[Any]]:
        """Return the lists of labels and offsets that run beside a list of terms or tags."""
        lists, columns = {}, self._columns
        for name, held in record.fields().items():
            if name != self._key and columns.roles([singular(name)]) & {
                "label",
                "start",
                "ordinal",
            }:
                if isinstance(held, str):
                    held = parse_literal(held, columns.file, record.line)
                if isinstance(held, list):
                    lists[name] = held
        return lists

    def _with_opinions(
        self, mentions: list[Annotation], line: int, opinions: Any, passage: Passage
    ) -> list[Annotation]:
        """Give each aspect the opinions that share its "index"."""
        tied: dict[str, list[OpinionWords]] = {}
        for fields in (one for one in opinions if "index" in one):
            words = self._beside.mention(Record.of(line, fields), passage)
            opinion = OpinionWords(words.aspect, offsets(words.start)[0])
            tied.setdefault(cell(fields["index"]), []).append(opinion)
        indices = [cell(one.record.fields().get("index")) if one.record else "" for one in mentions]
        return [
            one._replace(opinions=tuple(tied[index]), merged_from=()) if index in tied else one
            for one, index in zip(mentions, indices, strict=True)
        ]
