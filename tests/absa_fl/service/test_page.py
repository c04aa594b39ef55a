"""The service's page, in a real browser, at the width of a phone and at that of a desktop."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from absa_fl.service.access import Access
from tests.absa_fl.service.clients import POISON, TOKEN, held, metric, until
from tests.support.opinions import REVIEW

pytestmark = pytest.mark.slow

WINE = "The wine list was superb, but the wine was sour"


@pytest.fixture(params=[390, 1280])
def opened(request, browser):
    """Opens a service's page. Its `requests` are the addresses that it has asked for."""

    def open_page(service):
        page = pages.enter_context(
            browser.new_page(viewport={"width": request.param, "height": 800})
        )
        page.requests, page.faults = [], []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("console", lambda message: page.faults.append(message.text))
        page.on("pageerror", lambda error: page.faults.append(error))
        page.goto(str(service.base_url))
        return page

    with ExitStack() as pages:
        yield open_page


@pytest.fixture
def silent(service):
    """The shared service, whose model answers nothing until `model.free` is set."""
    service.model.free.clear()
    yield service
    service.model.free.set()


def send(page, **fields):
    for name, value in fields.items():
        page.fill(f"#{name}", value)
    page.click("button")


def answer(page):
    """Return the page's message, once it has the answer. Nothing may stick out sideways."""
    expect(page.locator("form")).to_have_attribute("aria-busy", "false")
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    return page.inner_text("#message")


def mark(page, **fields):
    send(page, **fields)
    return answer(page)


def marks(page):
    return [
        (one.inner_text(), one.get_attribute("class")) for one in page.locator("#marked mark").all()
    ]


def column(page, title):
    return page.locator(f"td[data-title={title}]").all_text_contents()


def waiting(service, requests):
    until(lambda: metric(service, "absa_fl_queued_requests") == requests)


def test_a_review_is_marked_by_code_points_and_stays_text(opened, service):
    page = opened(service)
    review = "😀 😀 the soup was lovely 😀\nbut the waiter was rude"
    assert mark(page, review=review) == "2 opinions."
    assert marks(page) == [("soup", "positive"), ("waiter", "negative")]
    assert page.locator("#marked u").all_inner_texts() == ["lovely", "rude"]
    assert page.text_content("#marked") == review
    assert column(page, "Words") == ["lovely", "rude"]
    assert mark(page, review="it rained") == "No opinion."
    assert page.locator("#categories").count() == 0

    hostile = "<img src=x onerror=alert(1)> <i>soup</i> " + "w" * 300
    mark(page, review=hostile, aspects="<i>soup</i>, soup, " + "w" * 150)
    assert page.text_content("#marked") == hostile
    assert page.locator("main img, main i").count() == 0
    assert page.faults == []
    assert all(url.startswith(str(service.base_url)) for url in page.requests)


def test_the_answer_comes_into_view_on_a_short_screen(opened, service):
    page = opened(service)
    page.set_viewport_size(page.viewport_size | {"height": 400})
    mark(page, review="the soup was lovely")
    expect(page.locator("#marked")).to_be_in_viewport(ratio=0.99)


def test_the_legend_explains_the_marks_as_they_look(opened, service):
    def look(selector):
        return page.locator(selector).evaluate(
            "(at) => [getComputedStyle(at).background, getComputedStyle(at, '::after').content]"
        )

    page = opened(service)
    mark(page, review="the soup was lovely , the waiter was rude and the wine list was long")
    kinds = ["positive", "negative", "neutral"]
    assert page.locator("#legend li:visible > *").all_inner_texts() == [*kinds, "underlined"]
    looks = [look(f"#legend .{kind}") for kind in kinds]
    assert looks == [look(f"#marked .{kind}") for kind in kinds]
    assert len({sign for _, sign in looks}) == 3
    mark(page, aspects="soup")
    assert page.locator("#legend li:visible > *").all_inner_texts() == kinds
    mark(page, aspects="parking")
    expect(page.locator("#legend")).to_be_hidden()


def test_any_change_to_the_form_removes_the_result(opened, filing):
    page = opened(filing)
    changes = [("review", ""), ("review", "soup"), ("aspects", "soup"), ("categories", "Food")]
    for name, value in changes:
        mark(page, review=REVIEW)
        expect(page.locator("#result")).to_be_visible()
        page.fill(f"#{name}", value)
        assert (page.is_visible("#result"), answer(page)) == (False, "")


def test_a_second_review_sent_during_a_request_gets_its_own_answer(opened, silent):
    page = opened(silent)
    send(page, review="the soup was lovely")
    waiting(silent, 1)
    page.fill("#review", "the waiter was rude")
    waiting(silent, 0)  # The edit has cancelled the request.
    assert answer(page) == ""
    page.press("#review", "Control+Enter")
    send(page)
    silent.model.free.set()
    assert answer(page) == "1 opinion."
    assert marks(page) == [("waiter", "negative")]


def test_a_silent_service_is_given_up_on(opened, silent):
    page = opened(silent)
    page.clock.install()
    send(page, review="the soup was lovely")
    waiting(silent, 1)
    page.clock.fast_forward(5000)
    assert page.inner_text("#message") == "Still waiting for the service…"
    page.clock.fast_forward(55_000)
    assert "has not answered in 60 seconds" in answer(page)
    waiting(silent, 0)
    silent.model.free.set()
    assert mark(page) == "1 opinion."


def test_each_mention_is_judged_and_a_longer_aspect_keeps_its_words(opened, service):
    def polarity(aspect, start):
        inputs = [{"text": WINE, "aspect": aspect, "start": start}]
        return service.post("/predict", json={"inputs": inputs}).json()["results"][0]["polarity"]

    page = opened(service)
    assert mark(page, review=WINE, aspects="wine, wine list") == "2 mentions."
    assert marks(page) == [("wine list", polarity("wine list", 4)), ("wine", polarity("wine", 34))]
    assert column(page, "Where") == [
        "The wine list was superb, but the…",
        "…was superb, but the wine was sour",
    ]
    assert mark(page, aspects="wine") == "2 mentions."
    assert marks(page) == [("wine", polarity("wine", 4)), ("wine", polarity("wine", 34))]
    assert mark(page, aspects="list, wine list") == "1 mention."
    assert column(page, "Note") == ["", "The review has it only as part of a longer aspect."]


def test_whole_opinions_are_shown_under_the_users_categories(opened, filing):
    page = opened(filing)
    assert mark(page, review=f"😀 {REVIEW}", categories="Weather; ,Staff") == "3 opinions."
    assert column(page, "Category") == ["none of yours", "Weather", "none of yours"]
    assert column(page, "Polarity") == ["positive", "negative", "negative"]
    assert column(page, "Aspect") == ["soup", "", ""]
    assert column(page, "Words") == ["lovely", "rained", "we went home ."]
    assert marks(page) == [
        *(("soup", "positive"), ("rained", "negative"), ("we went home .", "negative"))
    ]
    mark(page, review="it rained", categories="")
    assert page.locator("td").all_text_contents() == ["Weather", "negative", "rained"]
    assert page.faults == []
    assert mark(page, categories="<b>a,<B>A") == (
        "The list of categories has both '<b>a' and '<B>A'. Keep one."
    )


def test_named_aspects_are_filed_under_the_users_categories_too(opened, filing):
    page = opened(filing)
    review = "the soup was lovely then the waiter was rude"
    mark(page, review=review, aspects="soup, then, waiter", categories="Food")
    assert column(page, "Category") == ["Food", "no opinion found to file", "none of yours"]


def test_named_aspects_are_marked_with_a_token_and_a_model_that_finds_none(opened, serve, judge):
    page = opened(serve(judge, access=Access(TOKEN)))
    review = "😀 Good Wine  List, rude waiters."
    assert mark(page, review=review, aspects=",", token="wrong") == "Name at least one aspect."
    assert mark(page, aspects="wine list, waiter, parking") == "The token is wrong."
    assert mark(page, token=TOKEN) == "2 mentions."
    assert [words for words, _ in marks(page)] == ["Wine  List", "waiters"]
    assert column(page, "Note")[-1].startswith("The review does not have this word")
    assert not any(TOKEN in url for url in page.requests)


def test_limits_and_faults_are_told_in_a_readers_words(opened, filing):
    def names(count):
        return ",".join(f"n{number}" for number in range(count))

    page = opened(filing)
    cases = [
        ({"review": "  "}, "Write or paste a review first."),
        ({"review": "x" * 20_001}, "The review has 20,001 characters, and the most is 20,000."),
        ({"review": "Это очень вкусный суп"}, "The review is in "),
        ({"review": POISON}, "The service failed on this review."),
        ({"aspects": names(51)}, "You have named 51 aspects, and the most is 50."),
        ({"aspects": "x" * 201}, "One of the aspects has over 200 characters."),
        ({"categories": names(257)}, "You have named 257 categories, and the most is 256."),
        ({"categories": "x" * 201}, "One of the categories has over 200 characters."),
        ({"review": "soup " * 257, "aspects": "soup"}, "The review mentions these aspects over"),
    ]
    for fields, words in cases:
        said = mark(page, **{"review": "soup", "aspects": "", "categories": ""} | fields)
        assert (said[: len(words)], page.get_attribute("#message", "class")) == (words, "warning")
    # JavaScript would count each of these as two characters.
    assert mark(page, review="soup", aspects="soup," + "😀" * 200) == "1 mention."


def test_a_refusal_is_shown_in_the_place_of_the_last_result(opened, serve):
    page = opened(service := serve(queued_requests=1))
    assert mark(page, review="soup") == "1 opinion."
    with held(service):
        assert mark(page) == "The service is busy. Try again in a moment."
    expect(page.locator("#result")).to_be_hidden()
    page.context.set_offline(True)
    assert mark(page) == "The service does not answer. Check that it is running."


def test_the_page_of_another_site_cannot_make_the_model_work(browser, serve):
    service, site = serve(access=Access()), serve()
    page = browser.new_page()
    page.goto(f"{site.base_url}/health")
    endings = page.evaluate(
        """(url) => Promise.allSettled(["cors", "no-cors"].map((mode) => fetch(url, {
            method: "POST", mode, headers: {"Content-Type": "application/json"},
            body: '{"texts": ["soup"]}',
        }))).then((all) => all.map((one) => one.status))""",
        f"{service.base_url}/extract",
    )
    assert endings == ["rejected", "fulfilled"]
    assert service.model.batches == []
