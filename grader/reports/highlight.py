"""Colour Python source in one pass.

A full lexer costs more than the rest of a page together. Here every pattern that can start
also matches, closed or not, so no text is read twice however broken the code is.
"""

import html
import keyword
import re

_TOKEN = re.compile(
    r"""
      (?P<comment> \#.* )
    | (?P<string>  (?P<fence>\"\"\"|''') (?s: \\. | (?!(?P=fence)). )*+ (?P=fence)?
                 | (?P<quote>["'])       (?: \\(?s:.) | (?!(?P=quote)). )*+ (?P=quote)? )
    | (?P<number>  \d [\w.]* )
    | (?P<definer> def | class ) (?P<gap> [ ]{1,8} ) (?P<defined> \w+ )
    | \w+
    """,
    re.VERBOSE,
)
_KEYWORDS = {word: f'<span class="k">{word}</span>' for word in keyword.kwlist}


def highlight(source: str) -> list[str]:
    """The HTML of each line."""
    return _TOKEN.sub(_colour, html.escape(source, quote=False)).split("\n")


def _colour(token: re.Match[str]) -> str:
    kind, words = token.lastgroup, token[0]
    if kind is None:
        return _KEYWORDS.get(words, words)
    if kind == "defined":
        return f'{_KEYWORDS[token["definer"]]}{token["gap"]}<span class="d">{token[kind]}</span>'
    opening = f'<span class="{kind[0]}">'
    return opening + words.replace("\n", f"</span>\n{opening}") + "</span>"
