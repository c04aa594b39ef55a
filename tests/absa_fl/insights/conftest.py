import csv
import random
import re
from dataclasses import replace
from itertools import product

import pytest

from absa_fl.data.document import NEGATIVE, POSITIVE
from absa_fl.data.rows import Row
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.collection import ColumnChoices, collect_reviews
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.theme_file import ThemeRules
from absa_fl.insights.themes import themes_of_aspects

BRANCH = '=</script><img src=x onerror="alert(1)">'
HOSTILE = "😀 waiter rude </script><script>alert(1)</script> <!-- & ' \""
POLARITY_OF = {"bad": NEGATIVE, "dire": NEGATIVE, "good": POSITIVE}


def analysis_of(reviews):
    """Take reviews such as ("lift bad, bed good", {"by": "York"}), and need no model."""
    rows = [Row(n, text, id=str(n), columns=cells) for n, (text, cells) in enumerate(reviews, 1)]
    columns = {name: name for name in ("by", "date", "stars") if name in rows[0].columns}
    # Every review is another's, however many have the same words.
    rows = [replace(row, text=f"{row.text}, #{row.line}") for row in rows]
    collection, mentions = collect_reviews(rows, ColumnChoices("r.csv", **columns)), []
    for review, row in enumerate(collection.rows):
        for said in re.finditer(r"(\w+) (bad|dire|good)", row.text):
            whole, polarity = (0, len(row.text)), POLARITY_OF[said[2]]
            judged = said[1], said.span(1), whole, polarity, 1.0, [said.span(2)]
            mentions.append(JudgedMention(review, *judged))
    aspects = {mention.term: [mention.term] for mention in mentions}
    return Analysis(collection, themes_of_aspects(mentions, aspects, ThemeRules()))


def a_year(says, groups=("Bath", "Hull", "York"), monthly=60):
    """Return the reviews of a year. `says(group, month, source)` gives a text, or with stars."""
    source, reviews = random.Random(0), []
    for group, month, _ in product(groups, range(1, 13), range(monthly)):
        said = says(group, month, source)
        text, stars = (said, {}) if isinstance(said, str) else (said[0], {"stars": said[1]})
        reviews.append((text, {"by": group, "date": f"2026-{month:02}", **stars}))
    return reviews


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    """Reviews in the words of `LEXICON`, where a waiter is always bad and a café always good.

    At one branch, most reviews of the visit turn from the café to the waiter in July.
    """
    file, source = tmp_path_factory.mktemp("shops") / "shops.csv", random.Random(0)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["Review", "Branch", "Date", "Rating"])
        for number in range(720):
            branch, month = [BRANCH, "York", "Hull"][number % 3], number // 60 + 1
            is_bad = source.random() < (0.8 if branch == BRANCH and month > 6 else 0.2)
            text = "the waiter was rude" if is_bad else "the café was cosy"
            text += " and the soup was lovely" * (number % 2)
            writer.writerow([text, branch, f"13/{month}/2026", 5 - 3 * is_bad - number % 2])
        writer.writerow([HOSTILE, "york", "unknown"])
        writer.writerows([["we went home", "York", "1/1/2026"], ["", "York", "1/1/2026"]])
    return file


@pytest.fixture(scope="session")
def shop_flags(shop_file):
    themes = shop_file.with_name("themes.toml")
    themes.write_text('[themes]\n"<b>Visit" = ["waiter", "cafe", "café"]\nSoup = ["soup"]')
    return [shop_file, "--by", "branch", "--date", "date", "--stars", "rating", "--themes", themes]
