"""The service's page, in a real browser."""

import pytest
from playwright.sync_api import expect

from absa_fl.service.access import Access
from tests.absa_fl.service.clients import TOKEN, held
from tests.support.opinions import REVIEW

pytestmark = pytest.mark.slow


def opened(browser, service):
    page = browser.new_page()
    page.requests, page.faults = [], []
    page.on("request", lambda request: page.requests.append(request.url))
    page.on("console", lambda message: page.faults.append(message.text))
    page.on("pageerror", lambda error: page.faults.append(error))
    page.goto(str(service.base_url))
    return page


def mark(page, **fields):
    """Fill in the form and send it. Return the page's message, once it has the answer."""
    for name, value in fields.items():
        page.fill(f"#{name}", value)
    page.click("button")
    expect(page.locator("button")).to_be_enabled()
    return page.inner_text("#message")


def marks(page):
    return [
        (one.inner_text(), one.get_attribute("class")) for one in page.locator("#marked mark").all()
    ]


def test_a_review_is_marked_by_code_points_and_stays_text(browser, service):
    page = opened(browser, service)
    review = "😀 😀 the soup was lovely 😀\nbut the waiter was rude"
    assert mark(page, review=review) == "2 opinions."
    assert marks(page) == [("soup", "positive"), ("waiter", "negative")]
    assert page.locator("#marked u").all_inner_texts() == ["lovely", "rude"]
    assert page.text_content("#marked") == review
    assert page.locator("tbody td:last-child").all_inner_texts() == ["lovely", "rude"]
    assert mark(page, review="it rained") == "No opinion."
    assert page.locator("#categories").count() == 0

    hostile = "<img src=x onerror=alert(1)> <b>soup</b> " + "w" * 300
    mark(page, review=hostile, aspects="<b>soup</b>, " + "w" * 150)
    assert page.text_content("#marked") == hostile
    assert page.locator("main img, main b").count() == 0
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.faults == []
    assert all(url.startswith(str(service.base_url)) for url in page.requests)


def test_whole_opinions_are_shown_under_the_users_categories(browser, serve, filer):
    page = opened(browser, serve(filer))
    assert mark(page, review=f"😀 {REVIEW}", categories="Weather, ,Staff") == "3 opinions."
    assert [row.split("\t") for row in page.locator("table tr").all_inner_texts()] == [
        ["Category", "Polarity", "Aspect", "Words"],
        ["", "positive", "soup", "lovely"],
        ["Weather", "negative", "", "rained"],
        ["", "negative", "", "we went home ."],
    ]
    assert marks(page) == [
        *(("soup", "positive"), ("rained", "negative"), ("we went home .", "negative"))
    ]
    mark(page, review="it rained", categories="")
    assert page.inner_text("tbody tr").split("\t") == ["Weather", "negative", "rained"]
    assert page.faults == []
    assert "has both '<b>a' and '<B>A'" in mark(page, categories="<b>a,<B>A")


def test_named_aspects_are_marked_with_a_token_and_a_model_that_finds_none(browser, serve, judge):
    page = opened(browser, serve(judge, access=Access(TOKEN)))
    review = "😀 Good Wine  List, rude waiters."
    fields = {"review": review, "aspects": "wine list, waiter, parking"}
    assert mark(page, **fields, token="wrong") == "The token is wrong."
    assert mark(page, token=TOKEN) == "3 aspects."
    assert [words for words, _ in marks(page)] == ["Wine  List", "waiters"]
    assert "aspect not in its text" in page.inner_text("tbody tr:last-child")
    assert not any(TOKEN in url for url in page.requests)


def test_a_refusal_is_shown_in_the_place_of_the_last_result(browser, serve):
    page = opened(browser, service := serve(queued_requests=1))
    assert mark(page, review="soup") == "1 opinion."
    with held(service):
        assert "The queue is full" in mark(page)
    expect(page.locator("#result")).to_be_hidden()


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
