"""Plain text, made fit for a page."""

import re
from functools import lru_cache

from markupsafe import Markup, escape

# What XML forbids or UTF-8 cannot hold, and the overrides that would turn a page's text around.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f\u202d\u202e\ud800-\udfff\ufffe\uffff]")
_CODE = re.compile(r"`([^`\n]+)`")


def printable(words: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", words.replace("\r", ""))


def clip(words: str, limit: int) -> str:
    return printable(words if len(words) <= limit else words[:limit] + "…")


def rich(words: str, limit: int = 1000) -> Markup:
    """A message as HTML, with its `backticks` as code."""
    return _rich(words[: limit + 1], limit)


@lru_cache(maxsize=2048)
def _rich(words: str, limit: int) -> Markup:
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(clip(words, limit)))))


def number(value: float) -> float:
    """To two decimals, and a whole number without its ".0"."""
    rounded = round(value, 2)
    return rounded if rounded % 1 else int(rounded)


def size(html: str) -> int:
    return len(html.encode())
