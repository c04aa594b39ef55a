import pytest

from absa_fl.data.example import Example
from absa_fl.data.three_line import read_three_line
from absa_fl.data.treebank import detokenize
from absa_fl.errors import AbsaError

CLEAN = "The café 's $T$ was n't hot .\nsoup\n-1\n$T$ , oh $T$ !\nWii\n1\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", " \r\n\r\n").encode(),
        CLEAN.replace("-1", "NEGATIVE").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    (tmp_path / "f").write_bytes(content)
    assert read_three_line(tmp_path / "f") == [
        Example("The café's soup wasn't hot.", "soup", 11, 0),
        Example("Wii, oh Wii!", "Wii", 0, 2),
    ]


def test_utf8_in_mixed_scripts_is_not_read_as_windows_1252(tmp_path):
    texts = ["The plot is très unpredictable.", *["The plot is fine."] * 5]
    texts.append("The plot is far too long. 矫仓掇爵")
    content = "".join(f"{text.replace('plot', '$T$')}\nplot\n1\n" for text in texts)
    (tmp_path / "f").write_bytes(content.encode())
    assert [example.text for example in read_three_line(tmp_path / "f")] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,aspect,label\n", "line 1 should be a sentence with"),
        ("a $T$\nb\n2\n\nc $T$\nd\n7\n", "line 3 should be a polarity; line 7 should"),
        ("a $T$\nb\n1\nc $T$\nd\n", "line 4 is incomplete"),
        ("a" * 20_000 + "$T$\nb\n1\n", "over 20,000 characters"),
    ],
    ids=["empty", "csv", "labels", "cut short", "too long"],
)
def test_faults_name_their_line(content, message, tmp_path):
    (tmp_path / "f").write_text(content)
    with pytest.raises(AbsaError, match=message):
        read_three_line(tmp_path / "f")


@pytest.mark.parametrize(
    ("treebank", "plain"),
    [
        ("I ca n't pay $ 15 -LRB- 10 % more -RRB- .", "I can't pay $15 (10% more)."),
        ("the `` sales '' team , they 've left", 'the "sales" team, they\'ve left'),
        ("a '' real '' prize ? it ` s gon na fail ...", 'a "real" prize? it\'s gonna fail...'),
        ("It's 3.5 stars, a .5 drop :) fine", "It's 3.5 stars, a .5 drop :) fine"),
    ],
)
def test_treebank_tokenisation_is_undone(treebank, plain):
    assert detokenize(treebank) == plain
