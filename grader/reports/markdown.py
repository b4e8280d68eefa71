"""The reader of markdown cells: formulas become MathML, and links and images their words."""

from collections.abc import Sequence
from html import escape as escape_html
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

LONGEST_FORMULA = 2000
_LATEX = LatexToMathML(max_expansions=16)


def formula(latex: str, options: dict[str, Any], longest: int = LONGEST_FORMULA) -> str:
    # A macro with a parameter (#1) can double its text at each step, until memory runs out.
    if len(latex) <= longest and "#" not in latex:
        try:
            return _LATEX.convert_with_local_state(latex, displaystyle=options["display_mode"])
        except LatexError:
            pass
    return f"<code>{escape_html(latex)}</code>"


def _words_only(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return escape_html(tokens[index].content)


def _minor_heading(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return "<h4>" if tokens[index].nesting > 0 else "</h4>"


MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
MARKDOWN.use(dollarmath_plugin, renderer=formula, allow_labels=False, double_inline=True)
MARKDOWN.use(amsmath_plugin, renderer=lambda latex: formula(latex, {"display_mode": True}))
for _rule in ("link_open", "link_close", "image"):
    MARKDOWN.add_render_rule(_rule, _words_only)
for _rule in ("heading_open", "heading_close"):
    MARKDOWN.add_render_rule(_rule, _minor_heading)
