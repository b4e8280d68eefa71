"""What all pages share: the Jinja environment, safe text, a size budget and the outer document."""

import base64
import hashlib
import os
import re
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from grader.messages import Text, pick, say

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATES = Path(__file__).with_name("templates")
LONGEST_ID_BYTES = 200

# What XML forbids or UTF-8 cannot hold, and the overrides that would turn a page's text around.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f\u202d\u202e\ud800-\udfff\ufffe\uffff]")
_CODE = re.compile(r"`([^`\n]+)`")
_NOT_IN_FILE_NAMES = re.compile(r"[/\\\0-\x1f]")

# The folder of a library or of the grader. A warning from there loses its place and quoted line.
_OURS = r"/\S{0,300}?/(?:site-packages|dist-packages|lib/python3[\d.]*|grader(?=/guest))/"
_OUR_WARNING = re.compile(rf"(?m)^{_OURS}\S{{1,300}}:\d+: (\w*Warning: .*)(?:\n  \S.*)?")
_OUR_PATH = re.compile(rf"(?<![\w./]){_OURS}(?:site-packages/)?")


def without_our_paths(words: str) -> str:
    """Where Python is installed on the grader's machine means nothing to a student."""
    return _OUR_PATH.sub("", _OUR_WARNING.sub(r"\1", words)) if "/" in words else words


def printable(words: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", words.replace("\r", ""))


def clip(words: str, limit: int) -> str:
    return printable(words if len(words) <= limit else words[:limit] + "…")


@lru_cache(maxsize=2048)  # A class shares most titles, so this saves 0.5 ms for each student.
def _with_code(words: str) -> Markup:
    """A message as HTML, with its `backticks` as code."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(printable(without_our_paths(words))))))


def number(value: float) -> float:
    """To two decimals, and a whole number without its ".0"."""
    rounded = round(value, 2)
    return rounded if rounded % 1 else int(rounded)


def page_name(student: str) -> str:
    """`<id>.html`, unless the id cannot be a file's name."""
    if _NOT_IN_FILE_NAMES.search(student) or len(student.encode()) > LONGEST_ID_BYTES:
        return f"{_NOT_IN_FILE_NAMES.sub('_', student)[:40]}-{short_hash(student)}.html"
    return f"{student}.html"


def short_hash(words: str) -> str:
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


class ByteBudget:
    """The bytes left for one part of a page, which is filled section by section."""

    def __init__(self, size: float) -> None:
        self._left = self.free = int(size)
        self.taken = 0
        """How many pieces of this section have fitted."""
        self.is_exceeded = False

    def start_section(self, share: float) -> None:
        """It may use this share of what is left. What it does not use goes to later sections."""
        self.free, self.taken = int(self._left * share), 0

    def take(self, html: str, extra: int = 0) -> bool:
        """Whether a piece fits, with `extra` bytes round it. If not, the section is full."""
        size = len(html.encode()) + extra
        if size > self.free:
            self.free, self.is_exceeded = 0, True
            return False
        self._left, self.free, self.taken = self._left - size, self.free - size, self.taken + 1
        return True


def render(template: str, language: str, /, **values: object) -> Markup:
    return Markup(environment(language).get_template(template).render(values))


def macro(template: str, name: str, language: str) -> Any:
    return getattr(environment(language).get_template(template).module, name)


@lru_cache(maxsize=4096, typed=True)
def _part(language: str, name: str, *arguments: object) -> Markup:
    """A macro of parts.html. These are most of a page, and a class shares them."""
    return Markup(macro("parts.html", name, language)(*arguments))


def document(body: Markup, title: str, language: str, script: str = "") -> str:
    """One file that needs nothing else. Its policy lets only our own style and script work."""
    parts = {"body": body, "title": title, "style": stylesheet(), "script": script}
    return str(render("document.html", language, **parts))


@cache
def stylesheet() -> str:
    """The style of every page here."""
    return re.sub(r"(?s)/\*.*?\*/|\n *", "", (TEMPLATES / "report.css").read_text("utf-8"))


@cache  # The stylesheet is the same on every page.
def _digest(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


@cache
def environment(language: str) -> "Environment":
    """In templates, `say(key)` and `message|text` give HTML in this language."""
    import jinja2  # A rerun that changes no page needs none.

    def text(message: Text | str, limit: int = 1000) -> Markup:
        words = message if isinstance(message, str) else pick(message, language)
        return _with_code(words if len(words) <= limit else words[:limit] + "…")

    @cache  # Most messages have no values, and a page says over a hundred.
    def fixed_message(key: str) -> Markup:
        return text(say(key))

    def message(key: str, **values: object) -> Markup:
        return text(say(key, **values)) if values else fixed_message(key)

    # Compiling takes as long as thirty students' pages, so the result is kept, as a module's is.
    compiled = TEMPLATES / "__pycache__"
    with suppress(OSError):
        compiled.mkdir(exist_ok=True)
    kept = jinja2.FileSystemBytecodeCache(str(compiled), f"%s.jinja-{jinja2.__version__}")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        bytecode_cache=kept if os.access(compiled, os.W_OK) else None,
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(
        text=text, clip=clip, number=number, printable=printable, digest=_digest
    )
    templates.filters["without_our_paths"] = without_our_paths
    templates.filters["pick"] = partial(pick, language=language)
    templates.filters["within"] = lambda html, budget: html if budget.take(html) else ""
    templates.globals.update(say=message, language=language, part=partial(_part, language))
    return templates
