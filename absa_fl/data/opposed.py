"""Examples that differ only in the place of their aspect, which not every model can see."""

from collections.abc import Iterable

from absa_fl.data.document import Example


def opposed(examples: Iterable[Example]) -> int:
    """Count the examples whose aspect stands again in their sentence, with another polarity."""
    groups: dict[tuple[str, str], list[Example]] = {}
    for example in examples:
        groups.setdefault((example.text, example.aspect.casefold()), []).append(example)
    return sum(
        len(group)
        for group in groups.values()
        if len({e.start for e in group}) > 1 and len({e.label for e in group}) > 1
    )


def pooling_warnings(count: int, pooling: str) -> list[str]:
    if pooling != "sentence" or not count:
        return []
    return [
        f"In {count:,} examples the aspect occurs twice with different polarities. Sentence "
        "pooling, as in the paper preset, cannot tell the two apart; --pooling aspect can."
    ]
