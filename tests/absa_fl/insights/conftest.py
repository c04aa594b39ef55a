import csv
import random

import pytest

BRANCH = '=</script><img src=x onerror="alert(1)">'
HOSTILE = "😀 waiter rude </script><script>alert(1)</script> <!-- & ' \""


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    """Reviews in the words of `LEXICON`, where a waiter is always bad and a café always good.

    At one branch, most reviews of the visit turn from the café to the waiter in July.
    """
    file, source = tmp_path_factory.mktemp("shops") / "shops.csv", random.Random(0)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["Review", "Branch", "Date"])
        for number in range(720):
            branch, month = [BRANCH, "York", "Hull"][number % 3], number // 60 + 1
            is_bad = source.random() < (0.8 if branch == BRANCH and month > 6 else 0.2)
            text = "the waiter was rude" if is_bad else "the café was cosy"
            writer.writerow(
                [text + " and the soup was lovely" * (number % 2), branch, f"13/{month}/2026"]
            )
        writer.writerow([HOSTILE, "york", "unknown"])
        writer.writerows([["we went home", "York", "1/1/2026"], ["", "York", "1/1/2026"]])
    return file


@pytest.fixture(scope="session")
def shop_flags(shop_file):
    themes = shop_file.with_name("themes.toml")
    themes.write_text('[themes]\n"<b>Visit" = ["waiter", "cafe", "café"]\nSoup = ["soup"]')
    return [shop_file, "--by", "branch", "--date", "date", "--themes", themes]
