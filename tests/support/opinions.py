"""Texts with whole opinions and categories, by a rule so simple that a tiny encoder learns it."""

import csv
import random

# Each phrase always is this opinion: its aspect, its words, its polarity and its category.
OPINIONS = {
    "the soup was lovely": ("soup", "lovely", "positive", "Food"),
    "the waiter was rude": ("waiter", "rude", "negative", "Staff"),
    "it rained": ("", "rained", "negative", "Weather"),
    "we went home": ("", "", "negative", "Leaving"),
}
CATEGORIES = sorted(category for *_, category in OPINIONS.values())
REVIEW = "the soup was lovely but it rained . we went home ."


def write_opinion_file(file, texts, seed):
    source = random.Random(seed)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "aspect", "opinion", "polarity", "category"])
        for _ in range(texts):
            phrases = source.sample(list(OPINIONS), source.choice([0, 1, 1, 2]))
            if "we went home" in phrases:  # Without a span, it is its sentence's only complaint.
                phrases = ["we went home"]
            parts = [*phrases, *source.choices("but and then , 😀".split(), k=source.randint(0, 4))]
            source.shuffle(parts)
            text = " ".join([*parts, "."] if source.random() < 0.5 else parts) or "then"
            writer.writerows(
                [[text, *OPINIONS[phrase]] for phrase in phrases] or [[text, *[""] * 4]]
            )
    return file


def some_reviews(count, seed=0):
    """Return reviews of one to three sentences, of which hardly two are the same."""
    source, fillers = random.Random(seed), "but and then , it was".split()

    def sentence():
        return " ".join(
            [*source.choices(fillers, k=source.randint(0, 6)), source.choice([*OPINIONS]), "."]
        )

    return [" ".join(sentence() for _ in range(source.randint(1, 3))) for _ in range(count)]


def write_reviews(file, reviews):
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(
            [["text", "stars"], *([text, len(text) % 5] for text in reviews)]
        )
    return file
