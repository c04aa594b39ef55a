"""Small labelled rows, and the ways in which the tests of the readers write and read them."""

import json

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import ObjectSource
from tests.support.files import read

ROWS = [
    ["The soup is very hot.", "soup", "positive", 4],
    ["Our beer was flat, sadly.", "beer", "negative", 4],
    ["A plain white wall.", "wall", "neutral", 14],
]
EXPECTED = [(aspect, start, label) for _, aspect, label, start in ROWS]
SOUP = EXPECTED[:1]


def json_lines(*objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def refusal(file, content, **options):
    with pytest.raises(AbsaError) as caught:
        read(file, content, **options)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


def list_source(objects, needs, options=None):
    return ObjectSource(lambda: objects, options or ReadOptions(), needs)
