"""The suggested texts as tasks for Label Studio, and the labelling interface that they fit.

The marks are predictions. The reader leaves those out, so only tasks that a person has submitted
become training data.
"""

import json
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from absa_fl.data.aspects import Span
from absa_fl.labelling.selection import Candidate

INTERFACE = """\
<View>
  <Labels name="label" toName="text">
    <Label value="negative" background="#d1495b"/>
    <Label value="neutral" background="#7d8b99"/>
    <Label value="positive" background="#1b9e77"/>
    <Label value="opinion" background="#e0b000"/>
  </Labels>
  <Text name="text" value="$text"/>
</View>
"""


def tasks_json(texts: Sequence[Candidate]) -> str:
    tasks = [
        {
            "data": {"text": one.text, "source": one.id or f"line {one.line}"},
            "predictions": [{"model_version": "absa-fl", "result": [*_results(one)]}],
        }
        for one in texts
    ]
    return json.dumps(tasks, indent=1) + "\n"


def _results(candidate: Candidate) -> Iterator[JsonValue]:
    """Yield a region for each aspect and each opinion, and a relation between the two."""

    def region(name: str, span: Span, label: str) -> JsonValue:
        start, end = span
        return {
            "id": name,
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {
                "start": start,
                "end": end,
                "text": candidate.text[start:end],
                "labels": [label],
            },
        }

    opinions = dict.fromkeys(span for mark in candidate.marks for span in mark.opinions)
    names = {span: f"opinion{number}" for number, span in enumerate(opinions)}
    yield from (region(name, span, "opinion") for span, name in names.items())
    for number, mark in enumerate(candidate.marks):
        if mark.span:
            yield region(aspect := f"aspect{number}", mark.span, mark.polarity)
            for span in mark.opinions:
                ends = {"from_id": aspect, "to_id": names[span]}
                yield {**ends, "type": "relation", "direction": "right"}
