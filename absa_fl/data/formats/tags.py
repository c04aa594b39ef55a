"""Mentions from a tag for each token: `B-ASP`, `I-POS`, `T-NEG`, `O` and the like."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from absa_fl.data.annotated import Annotation, OpinionWords
from absa_fl.data.formats.passage import Passage
from absa_fl.data.formats.placing import OUTSIDE, at_span
from absa_fl.data.labels import split_label

# ASTE's first release numbers its aspects and opinions by repeating a letter: T, TT, and S, SS.
_TAG = re.compile(r"O|(?P<place>[BIELU]|T{1,20}|S{1,20})(?:[-_](?P<kind>\S+))?", re.IGNORECASE)
_NO_POLARITY = {"-100", "-999"}  # PyABSA's, on aspects that a block does not judge.


class _Run(NamedTuple):
    first: int
    stop: int
    place: str  # The first tag's letters.
    kind: str  # What follows them.


def is_tag(value: object) -> bool:
    return isinstance(value, str) and bool(_TAG.fullmatch(value))


def are_tags(values: Sequence[object], passage: Passage) -> bool:
    return 0 < len(values) == len(passage.tokens) and all(map(is_tag, values))


def tagged_mentions(
    lines: int | Sequence[int],
    tags: Sequence[str],
    passage: Passage,
    labels: Sequence[str] = (),
    opinion_tags: Sequence[str] = (),
) -> list[Annotation]:
    """Return a mention for each run of tags. `lines` is the text's line, or each token's.

    The tags hold the polarities, unless `labels` has one for each token.
    """
    opinions: dict[int, list[OpinionWords]] = {}
    for run in _runs(opinion_tags, grouped=True):
        if span := passage.token_span(run.first, run.stop):
            opinion = OpinionWords(passage.text[slice(*span)], span[0])
            opinions.setdefault(len(run.place), []).append(opinion)
    pairs = zip(tags, labels, strict=False)
    fillers = _NO_POLARITY | {label for tag, label in pairs if tag.upper() == "O"}
    mentions = []
    for run in _runs(tags):
        category, label = split_label(run.kind)
        if len(labels) == len(tags):
            label = "" if labels[run.first] in fillers else labels[run.first]
        mention = Annotation(
            lines if isinstance(lines, int) else lines[run.first],
            label=label,
            categories=(category,) if category else (),
            opinions=tuple(opinions.get(len(run.place), ())),
        )
        span = passage.token_span(run.first, run.stop)
        mentions.append(
            at_span(mention, passage, span) if span else mention._replace(fault=OUTSIDE)
        )
    return mentions


def _runs(tags: Sequence[str], grouped: bool = False) -> list[_Run]:
    """Return the runs of tokens that are not `O`. If `grouped`, a run is tokens with one tag."""
    runs: list[_Run] = []
    for index, tag in enumerate(tags):
        match = _TAG.fullmatch(tag)
        if not match or not match["place"]:
            continue
        place, kind = match["place"].upper(), match["kind"] or ""
        last = runs[-1] if runs and runs[-1].stop == index else None
        if grouped or place[0] == "T":
            continues = last is not None and (last.place, last.kind) == (place, kind)
        else:
            continues = last is not None and place in "IEL" and kind in ("", last.kind)
        if last and continues:
            runs[-1] = last._replace(stop=index + 1)
        else:
            runs.append(_Run(index, index + 1, place, kind))
    return runs
