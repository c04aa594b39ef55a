"""A user's list of categories."""

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Category, category_key, joined_lists, read_categories
from tests.support.runs import code_blocks

FEES = Category(name="Fees", description="Charges, in €.")
LOGIN = Category(name="Log in", examples=("It rejects my PIN.",))
TABLE = '[categories]\nFees = "Charges, in €."\n"Log in" = { examples = ["It rejects my PIN."] }\n'


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        (file := tmp_path / "list.TOML").write_bytes(content.encode(encoding))
        return read_categories(str(file))

    return read


@pytest.mark.parametrize("given", ["Fees, Log in,", "Fees;Log in", ["Fees", " Log in "]])
def test_names_come_in_a_string_or_a_list(given):
    assert read_categories(given) == (Category(name="Fees"), Category(name="Log in"))


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (TABLE, "utf-8-sig"),
        (TABLE.replace(" ", "\xa0"), "utf-8"),
        (TABLE.replace("\n", "\r\n"), "utf-16"),
        (TABLE.replace("categories", "Categories").replace("examples", "Examples"), "cp1252"),
        (
            '[[categories]]\nname = "Fees"\ndescription = "Charges, in €."\n'
            '[[categories]]\nname = "Log in"\nexamples = ["It rejects my PIN."]',
            "utf-8",
        ),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(content, encoding, read):
    assert read(content, encoding) == (FEES, LOGIN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[categories]\nLog in = "x"', "line 2.*needs quotes"),
        ('[categories]\nFOOD#QUALITY = "x"', "line 2.*needs quotes"),
        ('[categories]\nAmazon.com = "x"', "'Amazon' has a fault in `com`.*dot needs quotes"),
        ('Fees = "x"', "must hold a list of categories"),
        ("[categories]", "must hold a list of categories"),
        ("[categories]\nFees = 0", "'Fees' has a fault in `description`"),
        ('[categories]\nFees = { example = ["x"] }', "'Fees' has a fault in `example`"),
        ('[categories]\nFees = { name = "Costs" }', "second name"),
        ('categories = ["Log in", "LOG_IN"]', "both 'Log in' and 'LOG_IN'"),
    ],
)
def test_a_fault_names_its_place_and_its_fix(content, message, read):
    with pytest.raises(AbsaError, match=rf"list\.TOML.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.toml", "no file absent.toml"),
        ("list.csv", "no TOML file"),
        (3, "must be a list"),
        ([f"name {number}" for number in range(257)], "the limit is 256"),
    ],
)
def test_what_is_no_list_is_refused(given, message):
    with pytest.raises(AbsaError, match=message):
        read_categories(given)


def test_the_manuals_list_is_valid(read):
    assert [one.name for one in read(code_blocks("docs/data.md", "toml")[-1])] == ["Fees", "Log in"]


def test_spellings_of_one_name_share_a_key():
    names = "CAFÉ#STYLE_OPTIONS", "Cafe\u0301 style/options", " café  style options"
    assert {*map(category_key, names)} == {"café style options"}


def test_joining_lists_keeps_a_description_and_gives_up_on_too_many_names():
    bare = (Category(name="FEES"),)
    assert joined_lists([bare, (FEES, LOGIN), bare]) == (FEES, LOGIN)
    assert not joined_lists((Category(name=f"name {number}"),) for number in range(257))
