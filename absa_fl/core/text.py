"""Decodes text files, and makes their text safe to show in a terminal or through a template."""

import re
from typing import TYPE_CHECKING

from charset_normalizer import from_bytes

from absa_fl.core.errors import AbsaError

if TYPE_CHECKING:
    from jinja2 import Environment

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def encoding_of(raw: bytes, name: str) -> str:
    """Return the codec that reads the file `name`, and drops its byte-order mark."""
    # With more candidates, Windows-1252 is mistaken for others. Tweets need the lax threshold.
    matches = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    # Not `best()`: it scores valid UTF-8 in mixed scripts below its Windows-1252 misreading.
    match = max(matches, key=lambda match: "utf_8" in match.could_be_from_charset, default=None)
    if match is None or "\0" in str(match):
        raise AbsaError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252, or has a NUL character. Save it "
            "in UTF-8, or for a data file name its encoding, as in --encoding gbk or shift_jis."
        )
    return "utf_8_sig" if "utf_8" in match.could_be_from_charset else match.encoding


def decode_lines(raw: bytes, name: str) -> list[str]:
    """Decode a file and split it at CR and LF only, since reviews contain the other breaks."""
    return re.split(r"\r\n?|\n", raw.decode(encoding_of(raw, name)))


def printable(text: str) -> str:
    """Replace escape codes, which would drive the terminal, and a path's undecodable bytes."""
    return _CONTROL.sub("\ufffd", text)


def templates_of(package: str, escape: bool = True) -> "Environment":
    """Return the Jinja templates in a package. With `escape`, values stay text in HTML and SVG."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(package, ""),
        autoescape=escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
