"""Decides whether a node may run a tokenizer that a server has sent.

A tokenizer that failed or hung on a chosen word would show the server who holds that word. So only
the pipelines of published encoders pass, and only with a vocabulary under which they encode any
text. The server chooses no pattern, and no text of the node has a part in this check.
"""

import hashlib
import json
from typing import Any

from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

from absa_fl.tasks.encoding import Featurizer

_MOST_SPECIAL_TOKENS = 4  # Around a pair of texts.
_LONGEST_PIECE = 256
_LOWEST_SCORE = -1e6  # Far below any piece's, and far above a sum that would overflow.
_NEVER_IN_UTF8 = {*map(chr, [0xC0, 0xC1, *range(0xF5, 0x100)])}

# SentencePiece's usual table of characters, `nmt_nfkc`. One of the server's could hold anything.
_CHARACTER_TABLE = "ce10d747170c5e102c99b841d1cdea976d54405ebc44791f9c3636741a894d8f"
_DEBERTA_SPACES = r"\s{2,}|[\n\r\t]"

# By the kind of model: the normalizers and the pre-tokenizers that it may have.
_PIPELINES = {
    "WordPiece": ([["BertNormalizer"]], [["BertPreTokenizer"]]),
    "BPE": ([[], ["NFC"]], [["ByteLevel"]]),
    "Unigram": (
        [[], ["Precompiled"], ["Replace", "NFC", "Strip"]],
        [["Metaspace"], ["WhitespaceSplit", "Metaspace"]],
    ),
}
_POST_PROCESSORS = "TemplateProcessing", "BertProcessing", "RobertaProcessing"


def encodes_any_text(featurizer: Featurizer, tokens: int, segments: int) -> bool:
    """Return whether every text becomes inputs for an encoder with so many `tokens` and `segments`.

    `segments` is 0 for an encoder that reads none.
    """
    try:
        tokenizer = featurizer.tokenizer
        parts = json.loads(tokenizer.to_str())  # As the library has understood them.
    except Exception:  # tokenizers raises a bare `Exception`.
        return False
    return (
        _has_known_pipeline(parts)
        and _covers_every_word(parts["model"])
        and all(_is_plain(token, parts["model"]["type"]) for token in parts["added_tokens"])
        and _highest_id(parts) < tokens
        and _adds_usual_tokens(tokenizer, tokens, segments or 2)
    )


def _has_known_pipeline(parts: dict[str, Any]) -> bool:
    def steps(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
        return part.get(key, [part]) if part else []

    normalizers = steps(parts["normalizer"], "normalizers")
    pre_tokenizers = steps(parts["pre_tokenizer"], "pretokenizers")
    known_normalizers, known_pre_tokenizers = _PIPELINES.get(parts["model"]["type"], ([], []))
    return (
        [step["type"] for step in normalizers] in known_normalizers
        and [step["type"] for step in pre_tokenizers] in known_pre_tokenizers
        and all(map(_is_as_published, normalizers + pre_tokenizers))
        and (parts["post_processor"] or {}).get("type") in _POST_PROCESSORS
    )


def _is_as_published(step: dict[str, Any]) -> bool:
    match step["type"]:
        case "Precompiled":
            table = step["precompiled_charsmap"].encode()
            return hashlib.sha256(table).hexdigest() == _CHARACTER_TABLE
        case "Replace":
            return (step["pattern"], step["content"]) == ({"Regex": _DEBERTA_SPACES}, " ")
        case "Metaspace":
            return bool(step["replacement"] == "\u2581" and step["split"])
        case "ByteLevel":
            return bool(step["use_regex"])
    return True  # The others have only switches.


def _covers_every_word(model: dict[str, Any]) -> bool:
    """Return whether any word gets tokens, in a time that its length bounds."""
    vocabulary = model["vocab"]
    if model["type"] == "Unigram":
        return (
            model["unk_id"] is not None
            and not model["byte_fallback"]
            and all(0 < len(piece) <= _LONGEST_PIECE for piece, _ in vocabulary)
            and all(_LOWEST_SCORE <= score <= 0 for _, score in vocabulary)
        )
    if model["type"] == "WordPiece":
        return bool(
            model["unk_token"] in vocabulary
            and model["continuing_subword_prefix"] == "##"
            and model["max_input_chars_per_word"] <= _LONGEST_PIECE
        )
    extras = "dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"
    has_every_byte = {*ByteLevel.alphabet()} - _NEVER_IN_UTF8 <= vocabulary.keys()
    return has_every_byte and not any(model[key] for key in extras)


def _is_plain(added: dict[str, Any], model: str) -> bool:
    """Special tokens are never sought in a text. Others are, so they may only be plain strings."""
    if not (added["content"] and added["content"].isascii() and added["content"].isprintable()):
        return False
    strips = added["lstrip"] or added["rstrip"] or added["single_word"]
    return bool(added["special"] or (model == "BPE" and not strips))


def _highest_id(parts: dict[str, Any]) -> int:
    vocabulary = parts["model"]["vocab"]
    ids = vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary))
    return int(max([*ids, *(token["id"] for token in parts["added_tokens"])]))


def _adds_usual_tokens(tokenizer: Tokenizer, tokens: int, segments: int) -> bool:
    """Try the special tokens, which are the same around any text. Each text must stand once."""
    for texts in (["a"], ["a", "b"]):
        encoded = tokenizer.encode(texts[0], texts[1] if texts[1:] else None)
        owners = [owner for owner in encoded.sequence_ids if owner is not None]
        alone = [len(tokenizer.encode(text, add_special_tokens=False)) for text in texts]
        if not (
            owners == [owner for owner, count in enumerate(alone) for _ in range(count)]
            and encoded.special_tokens_mask.count(0) == len(owners)
            and 0 < len(encoded) - len(owners) <= _MOST_SPECIAL_TOKENS
            and max(encoded.ids) < tokens
            and max(encoded.type_ids) < min(segments, 2)
        ):
            return False
    return True
