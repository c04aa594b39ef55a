"""Whether a tokenizer can read a text.

An English tokenizer meets another script in one of three ways, and none carries a meaning:

    Thai with BERT          the unknown token
    Russian with BERT       a token for each letter
    Chinese with RoBERTa    a token for each byte of a character
"""

from collections import Counter

import regex
from tokenizers import Tokenizer

# Letters, digits and emoji. Kana tell nothing, as good tokenizers too have a token for each.
_MEANINGFUL = regex.compile(r"(?V1)[[\p{L}\p{N}\p{So}]--[\p{scx=Hiragana}\p{scx=Katakana}]]")
_WORD_BY_ITSELF = regex.compile(r"[\p{Han}\p{Hangul}]")

OTHER_ENCODER = "an encoder for its language, such as --encoder FacebookAI/xlm-roberta-base"


def can_read(text: str, tokenizer: Tokenizer, unknown_token: int | None) -> bool:
    """Return whether at least half of the text's letters lie in tokens that carry a meaning."""
    if text.isascii():
        return True
    encoded = tokenizer.encode(text, add_special_tokens=False)
    offsets = encoded.offsets
    tokens_at, read = Counter(offsets), set[int]()
    for token, (start, end) in zip(encoded.ids, offsets, strict=True):
        piece = text[start:end].strip()
        whole_word = tokens_at[start, end] == 1 and _WORD_BY_ITSELF.match(piece)
        if token != unknown_token and (len(piece) > 1 or piece.isascii() or whole_word):
            read.update(range(start, end))
    letters = [match.start() for match in _MEANINGFUL.finditer(text)]
    return 2 * len(read.intersection(letters)) >= len(letters)


def unreadable(unknown_share: float, name: str) -> list[str]:
    """Return a warning if the tokenizer cannot read much of a data set."""
    warning = f"The encoder cannot read {unknown_share:.0%} of the text in {name}."
    return [f"{warning} Choose {OTHER_ENCODER}."] if unknown_share > 0.1 else []
