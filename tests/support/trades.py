"""Sites whose data has categories and opinions without an aspect: trades of the bundled corpus."""

import csv

from absa_fl.data.base_data import CORPUS
from tests.support.files import as_csv

TRADES = ["airline", "broadband", "gym"]
COLUMNS = ["text", "aspect", "ordinal", "opinion", "polarity", "category"]


def trade_rows(trade, count=60):
    with (CORPUS / "train.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["trade"] == trade]
    texts = [*dict.fromkeys(row["text"] for row in rows)][:count]
    return [[row[column] for column in COLUMNS] for row in rows if row["text"] in texts]


def write_trade(folder, trade, rows=None, rename=lambda text: text):
    """Write a site's folder, with its list of categories. `rename` changes both files."""
    (site := folder / trade).mkdir(parents=True)
    described = (CORPUS / f"trades/{trade}.toml").read_text(encoding="utf-8")
    (site / "categories.toml").write_text(rename(described), encoding="utf-8")
    table = as_csv([COLUMNS, *(trade_rows(trade) if rows is None else rows)])
    (site / "train.csv").write_text(rename(table), encoding="utf-8")
    return site
