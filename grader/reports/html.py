"""The templates, text made fit for them, and the frame of a page that stands alone."""

import base64
import hashlib
import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from grader.exhibits import Plane
from grader.messages import Text, pick, say
from grader.reports.tables import plane_svg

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


_UNSAFE = re.compile(r"[/\\\0-\x1f]")
_LONGEST = 200


def page_name(student: str) -> str:
    """`<id>.html`, unless the id cannot be a file's name."""
    if _UNSAFE.search(student) or len(student.encode()) > _LONGEST:
        return f"{_UNSAFE.sub('_', student)[:40]}-{short_hash(student)}.html"
    return f"{student}.html"


def short_hash(words: str) -> str:
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, language: str, /, **values: object) -> Markup:
    return Markup(environment(language).get_template(template).render(values))


def document(body: Markup, title: str, language: str, *, script: str = "", seal: str = "") -> str:
    """One file that needs nothing else. Its policy lets only our own style and script work."""
    return str(
        render(
            "document.html",
            language,
            body=body,
            title=title,
            style=Markup(stylesheet()),
            script=Markup(script),
            digest=_digest,
            seal=seal,
        )
    )


@cache
def stylesheet() -> str:
    """The style of every page here."""
    return re.sub(r"(?s)/\*.*?\*/|\n *", "", (TEMPLATES / "report.css").read_text("utf-8"))


@cache
def _digest(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


# Each picture is on two pages.
@lru_cache(maxsize=64)
def _picture(plane: bytes, language: str) -> Markup:
    return plane_svg(msgspec.msgpack.decode(plane, type=Plane), language)


@cache
def environment(language: str) -> Environment:
    """In templates, `say(key)` and `message|text` give HTML in this language."""

    def text(message: Text | str, limit: int = 1000) -> Markup:
        return rich(message if isinstance(message, str) else pick(message, language), limit)

    @cache
    def phrase(key: str) -> Markup:
        return text(say(key))

    def message(key: str, **values: object) -> Markup:
        return text(say(key, **values)) if values else phrase(key)

    def picture(plane: Plane) -> Markup:
        return _picture(msgspec.msgpack.encode(plane), language)

    made = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    made.filters.update(text=text, clip=clip, number=number, picture=picture)
    made.globals.update(say=message, language=language)
    return made
