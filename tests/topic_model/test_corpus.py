import zipfile

import pytest

from absa_fl.core.errors import AbsaError
from topic_model import corpus
from topic_model.corpus import domain_files, read_corpus, split_words


def test_treebank_and_ordinary_text_give_the_same_words():
    words = ["chef", "cook", "crème", "mp3", "yum"]
    assert split_words("The chef 's ca n't cook _num_ CRÈME , mp3 @user # yum") == words
    assert split_words("The chef\u2019s can't cook 12 cre\u0300me, MP3 http://a.b/c #yum") == words


def test_reviews_become_distinct_sentences_without_labels(tmp_path):
    (tmp_path / "a.dat").write_text("Great film.Dull plot! Wow.$LABEL$ 1\n\nGREAT film\t0\n")
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("x/one.txt", "fish &amp; chips<br />cold beer")
        archive.writestr("x/README", "about these files here written")
    found = read_corpus([domain_files(tmp_path)], per_domain=99, seed=0)
    assert sorted(map(" ".join, found)) == ["cold beer", "dull plot", "fish chips", "great film"]
    assert len(read_corpus([[tmp_path / "a.dat"], [tmp_path / "b.zip"]], 1, seed=0)) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label", "not plain text"),
        ("a.zip", b"PK", "cannot be unpacked"),
        ("a.txt", b"\x89PNG\0\0\0\0\x81", "is not text in UTF-8"),
        ("a.txt", b"long " * 99, "holds more than"),
    ],
    ids=["table", "broken zip", "binary", "too large"],
)
def test_other_files_are_refused(name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_FILE_BYTES", 100)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AbsaError, match=message):
        read_corpus([[tmp_path / name]], 9, seed=0)
