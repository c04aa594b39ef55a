import random

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Document, Mention, Opinion
from absa_fl.privacy.redaction import Redactor, read_terms

REDACTOR = Redactor(
    ["Acme Corp", "Müller", "Ann", "AT&T", "東京", "Søren", "OBrien", "CocaCola", "Lukasz", "Kjaer"]
)


def redact(mention, redactor=REDACTOR):
    """Redact the document that has this one mention, and return the mention as it is then."""
    opinion = Opinion(0, mention.span, term="" if mention.span else mention.aspect)
    (example,) = redactor(Document(mention.text, (opinion,))).examples()
    return Mention(example.text, example.aspect, example.start)


@pytest.mark.parametrize(
    "secret",
    [
        "jo.o'neil+x@mail.example.org",
        "JO [at] example.org",
        "jo＠example.org",
        "https://example.org/a?b=1&c=2",
        "http : / / www.example.org/watch?v=1",
        "www.example.test",
        "shop.example.co.uk",
        "example.xyz/jo",
        "@jo_99",
        "+1 (202) 555-0143",
        "(020) 7946 0958",
        "555.0143",
        "202–555–0143",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "４１１１１１１１１１１１１１１１",
        "ACME  corp",
        "acme-corp",
        "AcmeCorp",
        "Ac\u200bme\u00a0Corp",
        "MULLER",
        "Mu\u0308ller",
        "at & t",
        *("Soren", "SOEREN", "Mueller", "Łukasz", "Kjær"),
        *("O'Brien", "O\u2019Brien", "O\u02bcBrien", "Coca-Cola", "coca cola", "ATT"),
        *("555 [123] 4567", "[555] 123 4567", "555_123_4567", "555•123•4567"),
        "jo [at] host [dot] com",
        "jo(at)host(dot)xyz",
        "jo dot smith at mail dot host dot com",
        "jo.smith @ example . com",
        "jo . smith {at} mail .example. org",
        "example[.]com/jo",
    ],
)
def test_what_is_blanked(secret):
    text = f"Ask {secret}. The soup is fine."
    got = redact(Mention(text, "soup", text.index("soup")))
    assert got == Mention("Ask ***. The soup is fine.", "soup", 13)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ann's #ann ann_2 Ann™", "***'s #*** ***_2 ***™"),
        ("私は東京に", "私は***に"),
        ("Annual plan, at ten", None),
        ("$1,299.99 for 16 GB, 4.5/5, on 2024-01-15 or 15.01.2024", None),
        ("Good food.It was fun @ noon", None),
        ("We ate at noon . Coca, cola and a dot com boom", None),
        ("Mail jo@example.org . It works", "Mail *** . It works"),
    ],
)
def test_where_a_match_ends(text, expected):
    assert redact(Mention(text, "x", None)).text == (expected or text)


@pytest.mark.parametrize(
    ("mention", "expected"),
    [
        (("I like Ann a lot", "Ann", 7), ("I like *** a lot", "***", 7)),
        (("Acme Corp support!", "Corp support", 5), ("*** support!", "*** support", 0)),
        (("Ann loves Annual", "Ann", 10), ("*** loves ***ual", "***", 10)),
        (("Slow to reply", "Ann's desk", None), ("Slow to reply", "***'s desk", None)),
    ],
)
def test_the_aspect_is_blanked_too(mention, expected):
    assert redact(Mention(*mention)) == Mention(*expected)


def test_a_category_with_something_to_blank_is_dropped():
    categories = "ACME_CORP#SUPPORT", "jo@example.org", "FOOD#QUALITY"
    document = Document("Slow", tuple(Opinion(0, category=name) for name in categories))
    kept = [opinion.category for opinion in REDACTOR(document).opinions]
    assert kept == [None, None, "FOOD#QUALITY"]


def test_the_aspect_keeps_its_place_and_nothing_is_left():
    source = random.Random(0)
    pieces = ["Ann", "soup", "é", "@jo", "acme", "corp", "555 0143", "a@b.co", "ß", "東京", ","]
    for _ in range(500):
        text = " ".join(source.choices(pieces, k=8))
        start = source.randrange(len(text))
        aspect = text[start : start + source.randint(1, 12)]
        got = redact(Mention(text, aspect, start))
        assert got.aspect == aspect or "***" in got.aspect
        assert not {"Ann", "@jo", "a@b.co", "東京"} & set(got.text.split())


@pytest.mark.parametrize(
    "content",
    [
        "Acme Corp\nMüller\n".encode(),
        "\ufeff Acme Corp \r\n\r\nMüller".encode(),
        "Acme Corp\rMüller".encode("utf-16"),
        '"Acme Corp";"Müller";\n'.encode("cp1252"),
        "acme corp, MÜLLER".encode(),
        "Acme Corp\tMüller\n----\n".encode(),
    ],
)
def test_a_list_as_users_save_it(content, tmp_path):
    (tmp_path / "terms.txt").write_bytes(content)
    redactor = Redactor(read_terms(tmp_path / "terms.txt"))
    assert redactor(Document("Müller of Acme Corp")).text == "*** of ***"


@pytest.mark.parametrize(("content", "fault"), [("\n \n", "holds no term"), ("a\n🍕", "line 2")])
def test_a_list_that_would_hide_nothing_is_refused(content, fault, tmp_path):
    (tmp_path / "terms.txt").write_text(content)
    with pytest.raises(AbsaError, match=fault):
        read_terms(tmp_path / "terms.txt")
