"""The page of insights, in a real browser, on a phone and on a desk."""

import json

import pytest

from absa_fl.insights.page import render, short_names
from tests.absa_fl.insights.conftest import BRANCH, HOSTILE, a_year, analysis_of
from tests.support.opinions import REVIEW
from tests.support.runs import command

pytestmark = pytest.mark.slow

LONG = "Grand Hotel and Conference Centre by the Sea, " * 5
ARABIC = "فندق النخيل 2"
# Each number's own count, and what its list of reviews then says.
EVERY_NUMBER = """() => [...document.querySelectorAll("[data-reviews]")].map((number) => {
  show(JSON.parse(number.dataset.reviews));
  return [number.dataset.reviews, document.getElementById("held").textContent];
})"""
# The words that stand on more than one line.
BROKEN_WORDS = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[A-Za-z]{4,}/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


def hotels(group, month, source):
    """The lift fails ever more often in Hull. A lift costs two stars, and a bed one."""
    lift = source.random() < (month / 30 if group == "Hull" else 0.02)
    bed = source.random() < {"Bath": 0.3, "Hull": 0.2, "York": 0.1}[group]
    said = ["lift bad"] * lift + ["bed bad" if bed else "bed good", "café good", "Overall good"]
    return ", ".join(said + ["lift good"] * (source.random() < 0.03)), 5 - 2 * lift - bed


@pytest.fixture(scope="module")
def analysis():
    return analysis_of(a_year(hotels, monthly=40))


@pytest.fixture(params=[390, 1280])
def opened(browser, tmp_path, request):
    size, requests, faults = {"width": request.param, "height": 700}, [], []
    page = browser.new_page(viewport=size)
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))

    def open_page(html):
        (file := tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
        return page

    yield open_page
    assert (len(requests), faults) == (1, [])
    page.close()


def test_the_page_opens_with_what_is_new_what_is_wrong_and_what_it_costs(opened, analysis):
    page, (bed, _) = opened(render(analysis, "<i>hotels")), analysis.result.complaints
    assert "Hull: more complaints about “lift” since" in page.inner_text("#news")
    assert page.locator("h2").first.inner_text() == "Top complaints"
    assert page.locator(".complaint h3").all_inner_texts() == ["1. bed", "2. lift"]
    assert page.locator(".complaint dd").first.bounding_box()["y"] < 700
    first, second = (
        card.locator("dd").all_inner_texts() for card in page.locator(".complaint").all()
    )
    assert first[:3] == [
        f"{bed.reviews}, or {bed.share:.0%} of all",
        "1.0 (1.0 to 1.0) in each",
        "No clear change",
    ]
    assert first[3].startswith("Bath: ")
    assert second[1:3] == ["2.0 (2.0 to 2.0) in each", "Rising in Hull"]
    assert page.locator(".complaint blockquote :is(mark, u)").all_inner_texts() == [
        *["bed", "bad"] * 2,
        *["lift", "bad"] * 2,
    ]
    assert page.locator("#distrust").count() == 0
    page.locator(".complaint .score").first.click()
    assert page.inner_text("#heading") == "bed, complaints"
    for listed in (50, 100):
        assert page.locator("dialog li.negative").count() == listed
        page.click("#more")


def test_a_model_that_disagrees_with_the_stars_is_not_to_be_trusted(opened):
    def upside_down(*where):
        text, stars = hotels(*where)
        return text, 6 - stars

    page = opened(render(analysis_of(a_year(upside_down, monthly=10)), "hotels"))
    assert "cannot be trusted on this file" in page.inner_text("#distrust")
    assert (
        page.locator("#distrust").bounding_box()["y"] < page.locator("h2").first.bounding_box()["y"]
    )


def test_every_number_leads_to_exactly_its_reviews(opened, analysis):
    numbers = opened(render(analysis, "hotels")).evaluate(EVERY_NUMBER)
    assert len(numbers) > 100
    for query, held in numbers:
        assert held.split()[0] == f"{json.loads(query)['count']:,}", query


def test_a_list_has_its_complaints_first_and_can_be_searched_and_filtered(opened, analysis):
    page = opened(render(analysis, "hotels"))
    lift = next(theme for theme in analysis.result.themes if theme.name == "lift")
    page.locator("#themes tr:has-text('lift') button").first.click()
    while page.is_visible("#more"):
        page.click("#more")
    kinds = page.locator("dialog li").evaluate_all("items => items.map((li) => li.className)")
    assert (
        kinds
        == ["negative"] * lift.negative + ["mixed"] * lift.neutral + ["positive"] * lift.positive
    )
    page.select_option("#polarity", label="Praise")
    assert page.inner_text("#held") == f"{lift.positive + lift.neutral} of {lift.reviews} reviews."
    page.fill("#words", "no such words")
    assert page.locator("dialog li").count() == 0
    page.click("#close")

    page.fill("#search input", "CAFE #1440")
    page.press("#search input", "Enter")
    assert page.inner_text("#held") == "1 of 1,440 reviews."
    assert page.inner_text("dialog li p").endswith("#1440")


def test_back_closes_the_list_and_closing_leaves_no_step_behind(opened, analysis):
    page = opened(render(analysis, "hotels"))
    address, number = page.url, page.locator(".complaint .score").first
    number.click()
    page.go_back()
    assert (page.is_hidden("dialog"), page.url) == (True, address)
    page.go_forward()
    assert page.inner_text("#heading") == "bed, complaints"
    for close in (lambda: page.keyboard.press("Escape"), lambda: page.click("#close")):
        close()
        page.wait_for_function("() => !history.state")
        number.click()
    page.go_back()
    assert page.is_hidden("dialog")
    page.go_back()
    assert page.url == "about:blank"


def test_the_groups_sort_by_any_column_and_a_tiny_one_is_never_the_worst(opened):
    reviews = [
        *a_year(hotels, monthly=20),
        ("bed bad", {"by": "Ayr", "date": "2026-01", "stars": 1}),
    ]
    page = opened(render(analysis_of(reviews), "hotels"))

    def after_a_click_on(name):
        page.click(f"#groups .sort:has-text('{name}')")
        return " ".join(page.locator("#groups tbody th").all_inner_texts())

    assert after_a_click_on("bed") == "Bath Hull York Ayr"
    assert after_a_click_on("bed") == "York Hull Bath Ayr"
    assert page.get_attribute("#groups th:has-text('bed')", "aria-sort") == "ascending"
    assert after_a_click_on("lift").startswith("Hull")
    assert after_a_click_on("Rating") == "York Bath Hull Ayr"
    assert after_a_click_on("by") == "Ayr Bath Hull York"
    assert after_a_click_on("by") == "York Hull Bath Ayr"


def test_where_two_lines_meet_each_point_opens_its_own_reviews(opened):
    def alike_until_july(group, month, source):
        return "lift bad" if group == "Hull" and month > 6 else "lift good"

    page = opened(render(analysis_of(a_year(alike_until_july, monthly=40)), "hotels"))
    for line, who in {"own": "Hull", "others": "all but Hull"}.items():
        point = page.locator(f"#changes g.{line} circle").first
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert page.inner_text("#heading") == f"lift, complaints, {who}, Jan 2026"
        page.go_back()


def test_long_names_stay_apart_break_no_word_and_leave_room_for_the_list(opened):
    def wordy(group, month, source):
        poor = source.random() < (0.9 if "North" in group and month > 6 else 0.1)
        themes = "Housekeeping Entertainment Communication Cancellations Reservations".split()
        return ", ".join(f"{theme} {'bad' if poor else 'good'}" for theme in themes), 5 - 4 * poor

    groups = f"{LONG}North Wing", f"{LONG}South Wing", "Wolverhampton"
    page = opened(render(analysis_of(a_year(wordy, groups, monthly=10)), "hotels"))
    north, south, _ = page.locator("#groups tbody th").all_inner_texts()
    assert ["North Wing" in north, "South Wing" in south, len(north) < 80] == [True] * 3
    page.evaluate("document.querySelectorAll('details').forEach((part) => (part.open = true))")
    assert page.evaluate(BROKEN_WORDS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.locator("#changes .score").first.click()
    assert page.locator("dialog li").first.bounding_box()["y"] < 300


def test_names_that_differ_only_in_the_middle_or_twice_stay_apart():
    names = [f"{LONG}{a}{LONG}{b}" for a in ("East", "West") for b in ("1", "2")]
    assert len({*short_names([*names, "Ayr"])}) == 5
    assert ["East" in name for name in short_names(names[1:3])] == [True, False]


def test_a_right_to_left_name_leaves_the_headline_in_order(opened):
    def failing(group, month, source):
        return "مصعد bad" if group == ARABIC and month > 6 else "مصعد good"

    page = opened(render(analysis_of(a_year(failing, (ARABIC, "York"), monthly=10)), "hotels"))
    places = page.locator("#changes h3").first.evaluate(
        """(heading) => ["2", "ف", ":", "more"].map((part) => {
          const range = new Range(), start = heading.textContent.indexOf(part);
          range.setStart(heading.firstChild, start);
          range.setEnd(heading.firstChild, start + 1);
          return range.getBoundingClientRect().x;
        })"""
    )
    assert places == sorted(places)


def test_a_page_without_any_opinion_claims_nothing(opened):
    page = opened(render(analysis_of(a_year(lambda *_: "we went home", monthly=2)), "hotels"))
    assert "found no opinion" in page.inner_text("body")
    assert page.locator("h2:visible").all_inner_texts() == [
        "Top complaints",
        "How to read this page",
    ]


def test_a_review_stays_text_and_is_marked_after_an_emoji(
    opened, lexicon_run, shop_flags, tmp_path
):
    command("insights", lexicon_run, *shop_flags, "--out", tmp_path / "i.html")
    page = opened((tmp_path / "i.html").read_text())
    assert page.inner_text("#news").count(BRANCH) == 1
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.click(".complaint h3 a")
    page.locator("li:has-text('waiter: rude') button").click()
    assert page.inner_text("#heading") == "<b>Visit, waiter: rude"
    page.fill("#words", "<script>")
    assert page.inner_text("dialog li p") == HOSTILE
    assert page.locator("dialog mark").first.inner_text() == "waiter"


def test_candidates_follow_the_list_and_an_unnamed_aspect_is_underlined(
    opened, opinion_run, tmp_path
):
    (file := tmp_path / "r.txt").write_text(REVIEW)
    command("insights", opinion_run, file, "--categories", "Weather", "--out", tmp_path / "i.html")
    page, underlined = opened((tmp_path / "i.html").read_text()), {}
    assert page.locator("#candidates a").all_inner_texts() == ["Home", "Soup"]
    for row in page.locator("#themes tbody tr:has(button)").all():
        row.locator("button").first.click()
        underlined[page.inner_text("#heading")] = page.locator("dialog u").all_inner_texts()
        page.go_back()
    assert underlined == {"Weather": ["rained"], "Soup": ["lovely"], "Home": ["we went home ."]}


def test_a_page_that_is_full_says_so_and_keeps_some_reviews_of_each_number(opened, analysis):
    most = len(render(analysis, "hotels").encode()) - 100_000
    html = render(analysis, "hotels", most)
    assert most - 2000 < len(html.encode()) <= most
    page = opened(html)
    assert "The figures count all reviews" in page.inner_text("#sample")
    numbers = page.evaluate(EVERY_NUMBER)
    assert "of these 1,440 reviews" in numbers[0][1]
    assert not any("holds 0 " in held for _, held in numbers)


def test_the_keyboard_reaches_a_chart_and_print_unfolds_the_themes(opened, analysis):
    page = opened(render(analysis, "hotels"))
    page.locator("#changes .own [data-reviews]").last.press("Enter")
    assert page.inner_text("#heading").endswith("Dec 2026")
    page.keyboard.press("Escape")
    is_open = "document.querySelector('#theme-0').open"
    page.evaluate(f"addEventListener('beforeprint', () => window.printed = {is_open})")
    assert page.pdf().startswith(b"%PDF")
    assert page.evaluate(f"[printed, {is_open}]") == [True, False]
