"""A handout's formulas as plain text, for the comments of a .py starter."""

import re
from html import escape, unescape
from unicodedata import normalize
from xml.etree.ElementTree import Element, ParseError, fromstring

from math_core import LatexError, LatexToMathML

_CODE_OR_FORMULA = re.compile(
    r"(```.*?```|`[^`\n]*`)|\$\$(.+?)\$\$|(?<!\\)\$(?!\s)([^$`]+?)(?<!\s)\$(?!\d)", re.DOTALL
)
_SPACED = set("=<>≤≥≠≈+−×⋅←→∈")
_OPENERS = set("([{,=<>≤≥≠≈←→")


def without_latex(markdown: str) -> str:
    return _CODE_OR_FORMULA.sub(lambda found: found[1] or _plain(found[2] or found[3]), markdown)


def _plain(latex: str) -> str:
    try:
        markup = LatexToMathML().convert_with_local_state(latex, displaystyle=False)
        tree = fromstring(re.sub(r"&\w+;", lambda entity: escape(unescape(entity[0])), markup))
    except (LatexError, ParseError):
        return latex
    # Bold and italic letters become ordinary ones, which every editor's font has.
    text = re.sub("[\u2061-\u2064\ufe00]", "", normalize("NFKC", _text(tree))).replace("−", "-")
    return re.sub(r"(?<=\S) +", " ", text).strip(" ").rstrip()


def _text(node: Element) -> str:
    parts = [_text(child) for child in node]
    match node.tag, parts:
        case "msub" | "munder", [base, below]:
            return base + (below if below.isdigit() else f"_{_grouped(below)}")
        case "msup", [base, "∗" | "′" as mark]:
            return base + mark.replace("∗", "*")
        case "msup", [base, above]:
            return f"{base}^{_grouped(above)}"
        case "msubsup" | "munderover", [base, below, above]:
            return f"{base}_{_grouped(below)}^{_grouped(above)} "
        case "mfrac", [top, bottom]:
            return f"{_grouped(top)}/{_grouped(bottom)}"
        case "msqrt", _:
            return f"sqrt({''.join(parts)})"
        case "mtable", _:
            return "".join(f"\n    {row.strip()}" for row in parts) + "\n"
        case "mtr", _:
            return " ".join(parts)
        case "mspace", _:
            return " "
    text = node.text or ""
    for before, part in zip(["(", *parts], parts, strict=False):
        is_between = part in _SPACED and before not in _OPENERS
        is_new_factor = before[-1:].isalnum() and part[:1].isalpha() and len(before + part) > 2
        text += f" {part} " if is_between else f" {part}" if is_new_factor else part
        text += " " * (part == ",")
    return text


def _grouped(text: str) -> str:
    text = text.strip()
    return text if len(text) == 1 or text.isalnum() or text.startswith("(") else f"({text})"
