"""Undoes Treebank tokenisation, so that the model trains on text as people write it."""

import re

BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_RULES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        # Tweets open a quotation with '' as well as closing it so.
        (r"(?:``|'') ?(.*?) ?''", r'"\1"'),
        (r"`` ?| ?''", '"'),
        (r" [`'] ?(s|m|d|re|ve|ll)\b(?!')", r"'\1"),
        (r" (n't)\b", r"\1"),
        (r"` ([^`']+) '", r"'\1'"),
        (r"\b(gon|wan) (na)\b", r"\1\2"),
        (r"\b(got) (ta)\b", r"\1\2"),
        (r" ([.,!?]+|[;:%)\]}])(?=[\s\"']|$)", r"\1"),
        (r"([(\[{]) ", r"\1"),
        (r"([$#]) (?=\d)", r"\1"),
    ]
]


def detokenize(text: str) -> str:
    text = " ".join(text.split())
    for name, bracket in BRACKETS.items():
        text = text.replace(name, bracket)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text
