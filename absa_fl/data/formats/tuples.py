"""A text and its tuples on one line: ASTE, DMASTE, M-ABSA and ACOS."""

import re

from absa_fl.data.annotated import AnnotatedText, Annotation, merged
from absa_fl.data.document import POLARITIES
from absa_fl.data.formats.fields import FieldReader
from absa_fl.data.formats.literal import parse_literal
from absa_fl.data.formats.nested import BROKEN_LIST, nested_mentions
from absa_fl.data.formats.passage import Passage, is_tokenised
from absa_fl.data.formats.placing import at_words
from absa_fl.data.labels import LABELS_EXAMPLE
from absa_fl.data.rows import check_length, number
from absa_fl.errors import AbsaError

_LIST = re.compile(r"####\s*(?=\[\s*[\[\](])")
_INDEX_TUPLE = re.compile(r"\[\s*[\[(]\s*\[")
_RANGE = r"(-?\d{1,9}),(-?\d{1,9})"
_QUAD = re.compile(rf"{_RANGE}\s+(\S+)\s+(\S+)\s+{_RANGE}")
_QUOTED = re.compile(r'"(?! ).*(?<! )"')
_ACOS_LABELS = dict(zip("012", POLARITIES, strict=True))


def is_tuple_line(line: str) -> bool:
    return bool(_LIST.search(line))


def is_acos_line(line: str) -> bool:
    return any(map(_QUAD.fullmatch, _cells(line)[1:]))


def tuple_text(line: int, written: str, fields: FieldReader) -> AnnotatedText:
    """Read `Hot soup .####[([1], [0], 'POS')]`, or tuples of terms. A domain may follow."""
    file, (text, *tail) = fields.columns.file, _LIST.split(written, maxsplit=1)
    if not tail:
        return AnnotatedText(line, fault="line without #### and a list")
    check_length(f"{file}: line {line}", text)
    tokenised = _INDEX_TUPLE.match(tail[0]) or is_tokenised(text)
    passage = Passage.of_tokens(text.split()) if tokenised else Passage(text)
    tuples = parse_literal(tail[0][: tail[0].rfind("]") + 1], file, line)
    broken = [Annotation(line, fault=BROKEN_LIST)]
    mentions = broken if tuples is None else nested_mentions(line, tuples, passage, fields)
    return AnnotatedText(line, passage.text, mentions)


def acos_text(line: int, written: str, fields: FieldReader) -> AnnotatedText:
    """Read a text, and after each tab a quad such as `1,2 FOOD#QUALITY 2 0,1`.

    A range of words leaves out its end, and -1,-1 is an implicit aspect or opinion.
    """
    columns, (text, *cells) = fields.columns, _cells(written)
    mapped = any(number(label) is not None for label in fields.labels)
    if not any(cells) or _QUAD.fullmatch(text):
        return AnnotatedText(line, fault="line without a text and a quad")
    check_length(f"{columns.file}: line {line}", text)
    passage, mentions = Passage.of_tokens(text.split()), []
    for quad in map(_QUAD.fullmatch, filter(None, cells)):
        if not quad:
            mentions.append(Annotation(line, fault="quad that does not parse"))
            continue
        first, stop, category, label, opinion_first, opinion_stop = quad.groups()
        if not mapped and label not in _ACOS_LABELS and number(label) is not None:
            raise AbsaError(
                f"{columns.file}: line {line} has a number as its label that ACOS does not use. "
                f"Give a mapping for each, as in --labels {LABELS_EXAMPLE}"
            )
        words = (int(first), int(stop)), (int(opinion_first), int(opinion_stop))
        label = label if mapped else _ACOS_LABELS.get(label, label)
        mention = at_words(Annotation(line, label=label, categories=(category,)), passage, *words)
        mentions.append(mention.by_category() if columns.by_category else mention)
    return AnnotatedText(line, passage.text, merged(mentions))


def _cells(line: str) -> list[str]:
    """Split a line at its tabs, and drop a spreadsheet's quotes. A text's own are spaced tokens."""
    cells = [cell.strip() for cell in line.split("\t")]
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]
