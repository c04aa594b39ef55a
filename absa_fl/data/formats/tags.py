"""Mentions from a tag for each token: `B-ASP`, `I-POS`, `T-NEG`, `O` and the like."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from absa_fl.data.annotated import Annotation
from absa_fl.data.formats.passage import Passage, join_tokens
from absa_fl.data.labels import split_label

# ASTE's first release numbers its aspects and opinions by repeating a letter: T, TT, and S, SS.
_TAG = re.compile(r"O|(?P<place>[BIELU]|T{1,20}|S{1,20})(?:[-_](?P<kind>\S+))?", re.IGNORECASE)


class TaggedSpan(NamedTuple):
    first: int
    stop: int
    place: str  # The first tag's letters.
    kind: str  # What follows them.


def is_tag(value: object) -> bool:
    return isinstance(value, str) and bool(_TAG.fullmatch(value))


def tagged_spans(tags: Sequence[str], grouped: bool = False) -> list[TaggedSpan]:
    """Return the runs of tokens that are not `O`. If `grouped`, a run is tokens with one tag."""
    spans: list[TaggedSpan] = []
    for index, tag in enumerate(tags):
        match = _TAG.fullmatch(tag)
        if not match or not match["place"]:
            continue
        place, kind = match["place"].upper(), match["kind"] or ""
        last = spans[-1] if spans and spans[-1].stop == index else None
        if grouped or place[0] == "T":
            continues = last is not None and (last.place, last.kind) == (place, kind)
        else:
            continues = last is not None and place in "IEL" and kind in ("", last.kind)
        if last and continues:
            spans[-1] = last._replace(stop=index + 1)
        else:
            spans.append(TaggedSpan(index, index + 1, place, kind))
    return spans


def tagged_mention(
    line: int,
    span: TaggedSpan,
    passage: Passage,
    tokens: Sequence[str] = (),
    label: str | None = None,
) -> Annotation:
    """Make a mention of a run. Its tag holds the polarity, unless `label` is given beside it."""
    category, polarity = split_label(span.kind)
    mention = Annotation(
        line, label=polarity if label is None else label, categories=(category,) * bool(category)
    )
    if found := passage.token_span(span.first, span.stop):
        return mention._replace(aspect=passage.text[slice(*found)], start=str(found[0]))
    return mention._replace(aspect=join_tokens(tokens[span.first : span.stop]))
