"""The task as a page. It is made from the release alone, so it shows nothing that is not in it."""

import base64
import json
import mimetypes
import re
from collections.abc import Mapping
from html import unescape
from posixpath import basename, normpath, relpath
from typing import Any
from urllib.parse import unquote

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

from grader.assignment import Assignment
from grader.messages import LANGUAGES, say
from grader.notebooks import source_text
from grader.reports.listing import highlight
from grader.reports.markdown import formula

LARGEST_PICTURE = 3_000_000
LONGEST_FORMULA = 5000


def _formula(latex: str, options: dict[str, Any]) -> str:
    """Jupyter knows commands for the size of type, and the converter does not."""
    plain = re.sub(r"\\(tiny|small|normalsize|[lL]arge|LARGE|[hH]uge)(?![a-zA-Z])", "", latex)
    return formula(plain, options, LONGEST_FORMULA)


_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, allow_labels=False, double_inline=True)
_MARKDOWN.use(amsmath_plugin, renderer=lambda latex: _formula(latex, {"display_mode": True}))

_MATH_TAGS = """
    math mi mn mo ms mtext mspace mrow mfrac msqrt mroot mstyle mpadded mphantom menclose msub msup
    msubsup munder mover munderover mmultiscripts mprescripts mtable mtr mtd
"""
_MATH_ATTRIBUTES = """
    display displaystyle scriptlevel mathvariant stretchy symmetric largeop movablelimits form
    lspace rspace minsize maxsize accent accentunder linethickness width height depth columnspan
"""
_ATTRIBUTES = {
    **{tag: set(names) for tag, names in nh3.ALLOWED_ATTRIBUTES.items()},
    **{tag: set(_MATH_ATTRIBUTES.split()) for tag in _MATH_TAGS.split()},
    "*": {"data-align", "data-line"},
}
# The pages' policy forbids style attributes, and tables and equations need only this of them.
_ALIGNED = re.compile(r'(<(?:mtd|td|th)) style="text-align: ?(left|right|center)[^"]*"')
_LINE = '<mo stretchy="true">\u0332</mo>'
"""Over or under a formula. Few fonts can stretch it, so service.css draws it instead."""
_IMAGE = re.compile(r'<img(?: [\w-]+="[^"]*")*>')
# The cells that set up and call the checker, and empty ones.
_FOR_THE_CHECKER = r"(?s:.* import set_up\n.*)|(#.*\n)*(# )?(grader\.)?(check|submit)\(.*\)\s*|\s*"
_STUB = r"##.*(\n(#.*)?)*"


def task_pages(assignment: Assignment, release: Mapping[str, bytes]) -> dict[str, Markup]:
    """By language, or under "" where there is one text for all. Empty if there is no text."""
    if notebook := assignment.spec.notebook:
        beside = {relpath(name, assignment.subfolder or "."): release[name] for name in release}
        return {"": _notebook(release[notebook.master], beside, _FOR_THE_CHECKER)}
    pages = {}
    for language in (*LANGUAGES, ""):
        if starter := release.get(f"{assignment.name}_{language}.ipynb"):
            pages[language] = _notebook(starter, release, f"{_FOR_THE_CHECKER}|{_STUB}")
        elif readme := release.get(f"README.{language}.md" if language else "README.md"):
            pages[language] = _prose(source_text(readme), release)
    return pages


def _notebook(starter: bytes, release: Mapping[str, bytes], left_out: str) -> Markup:
    """`left_out` matches the code that is no part of the task."""
    parts = []
    for cell in json.loads(starter)["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown" and source not in say("release.closing").values():
            parts.append(_prose(source, release, cell.get("attachments", {})))
        elif cell["cell_type"] == "code" and not re.fullmatch(left_out, source):
            code = Markup("\n".join(highlight(source)))
            parts.append(Markup("<pre><code>{}</code></pre>").format(code))
    return Markup("\n").join(parts)


def _prose(
    markdown: str, release: Mapping[str, bytes], attachments: Mapping[str, Any] = {}
) -> Markup:
    def kept(tag: str, attribute: str, value: str) -> str | None:
        if (tag, attribute) == ("img", "src"):
            return _picture(unquote(value), release, attachments) or value
        # A relative link would lead to a file of the release, which has no address here.
        return None if attribute == "href" and not re.match("(?i)https?:|mailto:", value) else value

    html = _ALIGNED.sub(r'\1 data-align="\2"', _MARKDOWN.render(markdown))
    html = nh3.clean(
        html.replace(_LINE, "<mo data-line></mo>"),
        tags=nh3.ALLOWED_TAGS | set(_MATH_TAGS.split()),
        attributes=_ATTRIBUTES,
        attribute_filter=kept,
        url_schemes={"http", "https", "mailto", "data", "attachment"},
    )
    return Markup(_IMAGE.sub(_shown_or_named, html))


def _shown_or_named(image: re.Match[str]) -> str:
    """The pages load nothing from other sites, and a missing picture must not go unnoticed."""
    given = {name: unescape(value) for name, value in re.findall(r' (\w+)="([^"]*)"', image[0])}
    if (source := given.get("src", "")).startswith("data:"):
        return image[0]
    words = Markup("[▨ {}]").format(given.get("alt") or basename(source))
    if re.match("(?i)https?:", source):
        return Markup('<a href="{}" rel="noreferrer">{}</a>').format(source, words)
    return words


def _picture(name: str, release: Mapping[str, bytes], attachments: Mapping[str, Any]) -> str | None:
    """As a data address, if it is in the release."""
    if name.startswith("data:image/"):
        return name
    for kind, data in attachments.get(name.removeprefix("attachment:"), {}).items():
        if kind.startswith("image/"):
            return f"data:{kind};base64,{''.join(data)}"
    kind, data = mimetypes.guess_type(name)[0] or "", release.get(normpath(name), b"")
    if kind.startswith("image/") and 0 < len(data) <= LARGEST_PICTURE:
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"
    return None
