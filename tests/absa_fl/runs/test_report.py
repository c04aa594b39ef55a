"""report.html, in a real browser."""

import shutil

import pytest

from absa_fl.data.pinned import SAMPLE
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.report import BOTTOM, LEFT, RIGHT, TOP, line_chart, render
from tests.support.runs import ROOT, metrics, simulate

NAME = '<script>alert(1)<b> & "=SUM(A1)'
WIDTHS = 390, 1280
EARLIER_RUNS = sorted((ROOT / "tests/release").glob("v*/*/metrics.json"))


def opened(browser, run, width=1280):
    page, requests, faults = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.goto((run / "report.html").as_uri())
    assert (len(requests), faults) == (1, [])
    for tried in (*WIDTHS, width):
        page.set_viewport_size({"width": tried, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= tried
    return page


def column(page, section, title):
    return page.locator(f'#{section} td[data-title="{title}"]').all_inner_texts()


def hidden_scores(page):
    """Return the text of each score that is not shown, or only after scrolling sideways."""
    return page.locator("dd, .stacked td:not(:empty)").evaluate_all(
        """(cells) => cells.filter((cell) => {
            const {width, right} = cell.getBoundingClientRect();
            return !width || right > innerWidth || cell.scrollWidth > Math.ceil(width);
        }).map((cell) => cell.textContent)"""
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS)
def test_the_first_screen_has_the_verdict_and_the_main_score(browser, opinion_run, width):
    page = opened(browser, opinion_run, width)
    test = metrics(opinion_run)["datasets"]["site"]["test"]
    pair_f1 = f"{100 * test['pairs']['f1']:.2f}"
    assert page.inner_text("#verdict b") == "Training went well."
    assert f"category F1 of {100 * test['categories']['f1']:.2f}" in page.inner_text("#verdict")
    assert page.inner_text("#scores").split() == (
        f"Test pair F1, out of 100 site {pair_f1} {test['pairs']['gold']} aspects".split()
    )
    box = page.locator("#scores").bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]
    assert hidden_scores(page) == []
    title = page.locator("#judging td").first.evaluate(
        "(cell) => getComputedStyle(cell, '::before').content"
    )
    assert (title, page.is_visible("#judging thead")) == (
        ('"test macro-F1"', False) if width == 390 else ("none", True)
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS)
def test_unlike_scores_stand_apart_and_each_count_has_its_unit(browser, opinion_run, width):
    page, site = opened(browser, opinion_run, width), metrics(opinion_run)["datasets"]["site"]
    test = site["test"]
    tables = [table.lower() for table in page.locator("table, dl").all_text_contents()]
    assert [("pair" in table, "macro-f1" in table) for table in tables].count((True, True)) == 0
    assert column(page, "finding", "F1")[1] == f"{100 * test['pairs']['f1']:.2f}"
    assert column(page, "judging", "test macro-F1") == [f"{100 * test['macro_f1']:.2f}"]
    assert "do not compare" in page.inner_text("#judging")

    assert column(page, "judging", "scored on") == [f"{sum(map(sum, test['confusion']))} aspects"]
    assert column(page, "finding", "to find")[1] == f"{test['pairs']['gold']} aspects"
    assert column(page, "opinions", "to find") == [
        f"{test['complaints']['gold']} sentences",
        f"{test['categories']['gold']} category labels",
        f"{test['quads']['gold']} opinions",
    ]
    assert column(page, "traffic", "test") == [f"{site['examples']['test']} sentences"]


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS)
def test_a_barely_trained_run_says_so(browser, reference, width):
    page = opened(browser, reference, width)
    assert page.inner_text("#verdict b") == "Training did not go well."
    assert "barely trained" in page.inner_text("#verdict")
    assert [cell.split()[1] for cell in column(page, "traffic", "train")] == ["aspects"] * 3
    assert (page.locator("#scores dd").count(), hidden_scores(page)) == (3, [])


@pytest.mark.slow
@pytest.mark.parametrize("file", EARLIER_RUNS, ids=lambda file: file.parent.name)
def test_a_run_of_an_earlier_release_has_its_report(browser, file, tmp_path):
    (tmp_path / "report.html").write_text(render(Metrics.read(file), "run"))
    for width in WIDTHS:
        page = opened(browser, tmp_path, width)
        assert "Its test data is too small" in page.inner_text("#verdict")
        assert (page.locator("#scores dt").first.inner_text(), hidden_scores(page)) == ("north", [])
        page.close()


@pytest.mark.slow
def test_the_page_shows_the_runs_figures_and_keeps_names_as_text(browser, exact, tmp_path):
    data = [shutil.copytree(SAMPLE / "films", tmp_path / NAME), SAMPLE / "laptops"]
    run = simulate(exact, data=data, compare_alone=True, max_steps=8, out=tmp_path / "<img src=x>")
    page, result = opened(browser, run), metrics(run)
    assert page.locator("script, img").count() == 0
    assert page.locator("h1").inner_text() == "<img src=x>"

    dataset = result["datasets"][NAME]
    assert page.locator("#comparison tbody tr").first.inner_text().split("\t")[:4] == [
        NAME,
        f"{dataset['examples']['test']} aspects",
        f"{100 * dataset['alone']['test']['macro_f1']:.2f}",
        f"{100 * dataset['test']['macro_f1']:.2f}",
    ]
    for card, node in zip(page.locator("article").all(), result["nodes"].values(), strict=True):
        counts = [str(count) for row in node["test"]["confusion"] for count in row]
        assert card.locator("td").all_inner_texts() == counts
        named = [int(number) - 1 for number in card.locator("li a").all_inner_texts()]
        assert named
        assert all(node["topic_attention"][k] > 1 / 6 for k in named)
    assert page.locator("#curves polyline").count() == 3
    assert page.locator("#curves polyline").first.bounding_box()["width"] > 300
    assert page.locator("#topic-2 td").all_inner_texts() == [
        " ".join(result["topics"]["top_words"][1]),
        f"{result['topics']['topic_npmi'][1]:.2f}",
        *(f"{node['topic_attention'][1]:.1%}" for node in result["nodes"].values()),
    ]
    speed = f"{result['training']['examples_per_second']:.1f} aspects a second"
    sent = f"{result['nodes']['node-1']['bytes_sent'] / 1000:.1f} kB"
    for words in (result["server_sees"], speed, sent):
        assert words in page.inner_text("body")


def test_even_attention_is_credited_with_no_topic(reference):
    result = Metrics.read(reference / "metrics.json")
    result.nodes["node-1"].topic_attention = [1 / 6] * 6
    assert "#topic-" not in render(result, "run").split("<article>")[1]


def test_many_nodes_without_a_memory(browser, reference, tmp_path):
    result = Metrics.read(reference / "metrics.json")
    node = result.nodes["node-1"].model_copy(update={"topic_attention": None})
    untested = node.model_copy(
        update={"test": None, "examples": {"films": {"train": 1, "dev": 0, "test": 0}}}
    )
    result.nodes = {f"node-{number}": node if number % 2 else untested for number in range(90)}
    result.topics, result.losses, result.history = None, result.losses[:1], result.history[:1]
    (tmp_path / "report.html").write_text(render(result, "run"))
    page = opened(browser, tmp_path)
    assert page.locator("article:visible").count() == 12
    page.click("text=78 more nodes")
    assert page.locator("article:visible").count() == 90
    for words in ("holds no test example", "no topic memory", "model-labelled"):
        assert words in page.inner_text("body")


@pytest.mark.parametrize("values", [[0], [100, 100], [1.0986, 0.0001], [70.01, 70.02], [3e8, 1]])
def test_a_chart_keeps_its_points_inside_the_frame(values):
    chart = line_chart({"a": list(enumerate(values, start=1))})
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y, _ in chart.lines["a"])
    assert 2 <= len(chart.y_ticks) <= 9
