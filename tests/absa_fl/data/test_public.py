"""The labelled texts that a run can start from."""

import re
from collections import Counter

import pytest

from absa_fl.data.datasets import find_datasets, read_files
from absa_fl.data.document import POLARITIES, polarity_examples
from absa_fl.data.public import composed_sentences, public_files, public_sentences
from absa_fl.data.sentences import document_windows
from absa_fl.data.splits import sentence_key

GOOD = "great|good|excellent|wonderful|amazing|fantastic|superb|nice|awesome|perfect|lovely"
BAD = "bad|poor|terrible|awful|horrible|dreadful|lousy|mediocre|disappointing|miserable"


def test_the_public_start_has_no_sentence_of_a_benchmark(real_data):
    source, files = public_files(real_data)
    texts = [
        document
        for whole_texts in (False, True)
        for dataset in find_datasets([], real_data, whole_texts=whole_texts).datasets
        for file in read_files(dataset).values()
        for text in file.documents
        for document in (document_windows(text) if whole_texts else [text])
    ]
    kept = public_sentences(files)
    assert (source, len(polarity_examples(kept))) == ("public", 19_525)
    taken = {sentence_key(text.text) for text in texts}
    assert taken.isdisjoint(sentence_key(window.text) for window in kept)


def test_every_slot_is_filled_and_every_mark_is_on_whole_words():
    sentences = composed_sentences()
    assert sentences == composed_sentences()
    for one in sentences:
        assert re.fullmatch(r"[A-Z][\w ,.]+[.?]", one.text)
        assert not re.search(r"\. [a-z]|\b(they (is|was|has)|it (are|were|have))\b", one.text)
        for example in one.examples():
            assert re.match(rf"\b{example.aspect}\b", one.text[example.start :])
    counts = Counter(POLARITIES[one.label] for one in polarity_examples(sentences))
    assert counts["positive"] == pytest.approx(counts["negative"], rel=0.05)
    assert counts["neutral"] > 100


@pytest.mark.parametrize(
    ("pattern", "polarities"),
    [
        (rf"The [\w ]+ used to be ({GOOD})\.", ["negative"]),
        (rf"The [\w ]+ (is|are) no longer ({BAD})\.", ["positive"]),
        (rf"The [\w ]+ always been ({GOOD})\.", ["positive"]),
        (r"The [\w ]+ could be \w+\.", ["negative"]),
        (r"Below average .+", ["negative"]),
        (rf"Unlike the .+ ({BAD})\.", ["positive", "negative"]),
        (rf"Along with the .+ you get ({GOOD}) .+", ["neutral", "positive"]),
    ],
)
def test_each_pattern_has_the_polarities_that_its_words_mean(pattern, polarities):
    found = [one for one in composed_sentences() if re.fullmatch(pattern, one.text)]
    assert found
    for one in found:
        assert [POLARITIES[aspect.polarity] for aspect in one.aspects] == polarities
