"""Findings with one cause are told once, and the page's order."""

from tests.absa_fl.insights.conftest import a_year, analysis_of

THEMES = "bed", "food", "pool", "wifi"


def changes(chance_of_complaint):
    """Each review judges each theme, and complains with the chance that the function gives."""

    def says(group, month, source):
        chances = {theme: chance_of_complaint(theme, group, month) or 0.1 for theme in THEMES}
        return ", ".join(
            f"{t} {'bad' if source.random() < c else 'good'}" for t, c in chances.items()
        )

    return analysis_of(a_year(says)).result.changes


def test_a_hotel_that_is_worse_in_everything_is_one_finding():
    (change,) = changes(lambda theme, group, month: 0.4 * (group == "Hull"))
    assert (change.kind, change.group) == ("below", "Hull")
    assert sorted([change.theme, *change.also]) == [*THEMES]
    assert change.text.endswith("is rated worse than the rest, and the same for 3 other themes")


def test_a_general_decline_is_one_finding():
    (change,) = changes(lambda theme, group, month: 0.4 * (group == "Hull" and month > 6))
    assert (change.kind, change.group, len(change.also)) == ("more", "Hull", 3)


def test_a_rise_is_not_lost_among_a_poor_hotels_other_findings():
    def chance(theme, group, month):
        return (group == "Hull") * (0.5 * (month > 8) if theme == "wifi" else 0.4)

    rise, poor = changes(chance)
    assert (rise.text, rise.also) == ("Hull: more complaints about “wifi” since Sep 2026", [])
    assert (poor.kind, sorted([poor.theme, *poor.also])) == ("below", ["bed", "food", "pool"])


def test_two_rises_are_two_unless_the_same_reviews_make_them():
    apart = changes(lambda theme, group, month: 0.3 * (theme in ("bed", "pool") and month > 6))
    assert sorted((c.theme, c.group, c.also) for c in apart) == [
        ("bed", None, []),
        ("pool", None, []),
    ]

    def together(group, month, source):
        return "lift bad, stairs bad" if source.random() < 0.05 + 0.3 * (month > 6) else "bed good"

    (change,) = analysis_of(a_year(together)).result.changes
    assert {change.theme, *change.also} == {"lift", "stairs"}


def test_bad_news_comes_first_and_changes_before_differences():
    planted = {
        ("bed", "Bath"): range(1, 13),
        ("food", "Hull"): range(7),
        ("pool", "York"): range(7, 13),
    }
    found = changes(lambda theme, group, month: 0.5 * (month in planted.get((theme, group), ())))
    assert [(c.kind, c.group) for c in found] == [
        ("more", "York"),
        ("fewer", "Hull"),
        ("below", "Bath"),
    ]


def test_a_verdict_without_a_reason_is_no_complaint_and_follows_the_one_with_a_reason():
    def says(group, month, source):
        late = month > 6
        return ", ".join(
            theme + (" bad" if source.random() < 0.05 + rise * late else " good")
            for theme, rise in {"Overall": 0.6, "lift": 0.2}.items()
        )

    result = analysis_of(a_year(says)).result
    assert [complaint.theme for complaint in result.complaints] == ["lift"]
    assert [(change.theme, change.also) for change in result.changes] == [("lift", ["Overall"])]
