"""The record of labelled data, and its views."""

from absa_fl.data.document import Aspect, Document, Example, Opinion
from absa_fl.privacy.redaction import Redactor
from tests.support.spans import marked


def test_redaction_moves_the_marks():
    text = "Call 0123 456 789: Acme soup is hot, unlike a@b.org tea"
    redacted = Redactor(["Acme"])(marked(text, ("Acme soup", 2, "hot"), ("org tea", 0)))
    expected = "Call ***: *** soup is hot, unlike *** tea"
    assert redacted == marked(expected, ("*** soup", 2, "hot"), ("*** tea", 0))


def test_the_views_of_a_document():
    soup, hot, thin, dear = (4, 8), (0, 3), (10, 14), (20, 24)
    opinions = Opinion(2, soup, hot), Opinion(0, soup, thin), Opinion(0, words=dear)
    document = Document("Hot soup, thin, and dear", opinions, has_words=True)
    assert document.aspects == (Aspect(soup, None),)  # Its opinions disagree.
    assert document.triplets == ((soup, hot, 2), (soup, thin, 0), (None, dear, None))
    assert document.examples() == []
    absent = Document("Too dear", (Opinion(0, term="price"),))
    assert (absent.aspects, absent.examples()) == ((), [Example("Too dear", "price", None, 0)])
