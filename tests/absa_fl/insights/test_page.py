"""The page of insights, in a real browser."""

import json

import pytest

from absa_fl.data.options import ReadOptions
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.source import REVIEWS, Source
from absa_fl.inference.predictor import Predictor
from absa_fl.insights.collection import ColumnChoices, collect_reviews
from absa_fl.insights.page import render
from absa_fl.insights.reading import read_and_analyse
from absa_fl.insights.theme_file import read_theme_file
from tests.absa_fl.insights.conftest import BRANCH, HOSTILE
from tests.support.opinions import REVIEW
from tests.support.runs import command

pytestmark = pytest.mark.slow

# Each number's own count, and what its list of reviews then says.
EVERY_NUMBER = """() => [...document.querySelectorAll("[data-reviews]")].map((number) => {
  number.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  document.querySelector("dialog").close();
  return [number.dataset.reviews, document.getElementById("held").textContent];
})"""


@pytest.fixture(scope="module")
def analysis(lexicon_run, shop_flags):
    file, *_, themes = shop_flags
    reviews = rows_with_columns(Source(file, ReadOptions(), REVIEWS))
    collection = collect_reviews(reviews, ColumnChoices(file.name, "branch", "date"))
    predictor = Predictor.load(lexicon_run, "cpu", "fp32", None)
    return read_and_analyse(predictor, collection, read_theme_file(themes))


@pytest.fixture
def opened(browser, tmp_path):
    requests, faults, page = [], [], browser.new_page()
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))

    def open_page(html):
        (file := tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    assert (len(requests), faults) == (1, [])


def test_the_page_opens_with_the_fall_and_fits_a_phone(opened, analysis):
    page, (change,) = opened(render(analysis, "<i>shops")), analysis.result.changes
    assert page.locator("h2").first.inner_text() == "What changed"
    assert page.locator("h3").first.inner_text() == change.text
    shown = page.locator("article .score").all_inner_texts()
    assert shown == [f"−{-100 * change.score:.0f}", f"+{100 * change.baseline.score:.0f}"]
    assert page.locator("td.bad").count() == 1
    assert page.locator("blockquote.negative :is(mark, u)").all_inner_texts()[:2] == [
        "waiter",
        "rude",
    ]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.locator("article .score").first.click()
    for width in (320, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("dialog").bounding_box()["width"] <= width
    assert page.inner_text("#heading") == f"<b>Visit, {BRANCH}, Jul 2026 to Dec 2026"
    for listed in (50, 100, 120):
        assert page.locator("dialog li").count() == listed
        if listed < 120:
            page.click("#more")
    assert page.locator("dialog li.negative").count() == change.negative
    assert page.is_hidden("#more")


def test_every_number_leads_to_exactly_its_reviews(opened, analysis):
    numbers = opened(render(analysis, "shops")).evaluate(EVERY_NUMBER)
    assert len(numbers) > 70
    for query, held in numbers:
        assert held.split()[0] == f"{json.loads(query)['count']:,}", query


def test_a_review_stays_text_and_is_marked_after_an_emoji(opened, analysis):
    page = opened(render(analysis, "shops"))
    page.locator("li:has-text('waiter: rude') button").click()
    while page.is_visible("#more"):
        page.click("#more")
    undated = page.locator("dialog li p").last
    assert undated.inner_text() == HOSTILE
    assert undated.locator("mark").first.inner_text() == "waiter"


def test_an_opinion_without_an_aspect_is_underlined_in_its_review(opened, opinion_run, tmp_path):
    (file := tmp_path / "r.txt").write_text(REVIEW)
    command("insights", opinion_run, file, "--categories", "Weather", "--out", tmp_path / "i.html")
    page, underlined = opened((tmp_path / "i.html").read_text()), {}
    for row in page.locator("#themes tbody tr").all():
        row.locator("button").first.click()
        underlined[page.inner_text("#heading")] = page.locator("dialog u").all_inner_texts()
        page.keyboard.press("Escape")
    assert underlined == {
        "Weather": ["rained"],
        "soup": ["lovely"],
        "(no aspect named)": ["we went home ."],
    }


def test_a_page_that_is_full_says_so_and_keeps_some_reviews_of_each_number(opened, analysis):
    most = len(render(analysis, "shops").encode()) - 50_000
    html = render(analysis, "shops", most)
    assert most - 2000 < len(html.encode()) <= most
    page = opened(html)
    assert "The figures count all reviews" in page.inner_text("#sample")
    numbers = [(json.loads(query), held) for query, held in page.evaluate(EVERY_NUMBER)]
    assert "of these 722 reviews" in numbers[0][1]
    assert not any("holds 0 " in held for _, held in numbers)


def test_the_keyboard_reaches_a_chart_and_print_unfolds_the_themes(opened, analysis):
    page = opened(render(analysis, "shops"))
    page.locator("article .own [data-reviews]").last.press("Enter")
    assert page.inner_text("#heading").endswith("Dec 2026")
    page.keyboard.press("Escape")
    page.click("#theme-0 summary")
    is_open = "document.querySelector('#theme-0').open"
    page.evaluate(f"addEventListener('beforeprint', () => window.printed = {is_open})")
    assert page.pdf().startswith(b"%PDF")
    assert page.evaluate(f"[printed, {is_open}]") == [True, False]
