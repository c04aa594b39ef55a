"""The bundled corpus is what its README says, and the base's data holds no benchmark's sentence."""

import pytest

from absa_fl.data.base_data import OVERLAPS, base_datasets, corpus_sentences
from absa_fl.data.datasets import node_part, read_files
from absa_fl.data.document import NEGATIVE
from absa_fl.data.splits import short_digest
from benchmarks.overlaps import overlaps

(CORPUS,) = base_datasets(None)


def test_the_corpus_is_read_whole_and_has_its_shares_of_complaints_and_implicit_opinions():
    files = read_files(CORPUS).values()
    texts = [text for file in files for text in file.documents]
    assert not any(file.skipped for file in files)
    assert all(text.complete for text in texts)
    assert len({text.text for text in texts}) == len(texts) > 7000
    assert sum(any(o.polarity == NEGATIVE for o in t.opinions) for t in texts) > len(texts) / 2
    assert sum(any(not o.aspect for o in t.opinions) for t in texts) > len(texts) / 3
    trades = [{text.person for text in file.documents} for file in files]
    assert sorted(trade for of_split in trades for trade in of_split) == sorted(CORPUS.lists)


def test_a_sentence_chooses_from_its_own_trades_categories_under_their_several_wordings():
    rows = node_part([CORPUS], 0, 1)["corpus"]["train"]
    for trade in ("airline", "banking-app"):
        taught = {name for row in rows if row.person == trade for name in row.categories}
        assert taught == {name for item in CORPUS.lists[trade] for name in item.wordings()}


@pytest.mark.slow
def test_no_node_of_the_base_gets_a_sentence_of_a_benchmark(real_data):
    shared = overlaps(real_data)
    assert shared == set(OVERLAPS.read_text().split()), "Run python -m benchmarks.overlaps."
    part = node_part(base_datasets(real_data), 0, 1)
    rows = [row for splits in part.values() for rows in splits.values() for row in rows]
    assert len(rows) > 30_000
    assert part["corpus"]["train"] == 3 * corpus_sentences()
    assert shared.isdisjoint(short_digest(row.text) for row in rows)
