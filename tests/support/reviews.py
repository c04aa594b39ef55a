"""A tiny model for tests/cases, which gives an aspect the polarity of its sentence's adjective.

An aspect without one is positive, as real models tend to have it. So the model is right only if it
is given each line by itself, without markup, and from the right column.
"""

import csv
import random

from tests.support.spans import save_lexicon_encoder
from tests.support.tiny import sample_examples

ASPECTS = (
    "screen,battery,battery life,keyboard,speakers,pizza,service,wine,soup,staff,bathroom,bed,"
    "breakfast,sauce,app,food,atmosphere,parking,coffee,shower,carpet,salary,canteen,microphone,"
    "waiter,remote,motor,bread,queue,pool,size"
).split(",")
OPINIONS = {
    "positive": "excellent,good,great,nice,friendly,comfortable,lovely,bright,fresh,quiet".split(
        ","
    ),
    "negative": (
        "awful,poor,slow,cold,dirty,terrible,bad,noisy,rude,flimsy,long,lumpy,isn't good"
    ).split(","),
}
FILLERS = (
    "the was is were and a . , ! at far too we for on to of it had back after week would buy again "
    "😡 unknown"
).split()


def save_encoder(folder):
    """Its vocabulary has the sample's words too, by which it counts as English."""
    known = " ".join([*ASPECTS, *OPINIONS["positive"], *OPINIONS["negative"]]).replace("'", " ' ")
    english = {word for one in sample_examples() for word in one.text.lower().split()}
    return save_lexicon_encoder(
        folder, [*known.split(), *FILLERS[:-2], *filter(str.isalpha, english)]
    )


def write_training_file(file, texts=2500):
    source = random.Random(0)
    other_words = sorted({w for one in sample_examples() for w in one.text.lower().split()})
    taken = " ".join([*ASPECTS, *OPINIONS["positive"], *OPINIONS["negative"]])
    other_words = [word for word in other_words if word.isalpha() and word not in taken]
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "aspect", "polarity", "opinion"])
        for _ in range(texts):
            polarity = source.choice([*OPINIONS, *OPINIONS, "bare"])
            opinion = source.choice(OPINIONS.get(polarity, [""]))
            aspect = source.choice(ASPECTS)
            parts = [
                aspect,
                opinion,
                *source.choices(FILLERS[9:] + FILLERS[:6], k=source.randint(0, 5)),
            ]
            parts += source.choices(other_words, k=source.randint(0, 2))
            source.shuffle(parts)
            text = " ".join(filter(None, parts)) + source.choice(["", ".", "!"])
            writer.writerow([text, aspect, polarity.replace("bare", "positive"), opinion])
    return file
