"""Put results into words, and show them as HTML in a notebook or as text anywhere."""

import html
import re
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias
from unicodedata import east_asian_width

from grader.messages import Text, pick, say
from grader.results import Failure, Place

Report: TypeAlias = dict[str, Any]
"""`notes` and `exercises`, in one language and in the shape in which the service sends them."""

# Each is readable on a light theme and on a dark one.
_GREEN, _RED, _GREY = "#1a7f37", "#cf222e", "#6e7781"


class CheckerError(Exception):
    """The checker cannot do what it was asked. The student is told `why`, with no traceback."""

    def __init__(self, why: Text) -> None:
        super().__init__(why["en"])
        self.why = why


def failure_in_words(failure: Failure, is_script: bool, language: str) -> dict[str, Any]:
    reason = at_place(failure.reason, failure.place, is_script, language)
    words: dict[str, Any] = {"reason": reason, "printed": failure.printed}
    if failure.transcript:
        words["transcript"] = [[pick(e.label, language), e.text] for e in failure.transcript]
    if grid := failure.grid:
        rows: list[Any] = [grid.header, *grid.rows]
        words["grid"] = [
            [cell if isinstance(cell, str) else pick(cell, language) for cell in row]
            for row in rows
        ]
        words["wrong"] = grid.wrong or []
    return words


def at_place(text: Text, place: Place | None, is_script: bool, language: str) -> str:
    where = f" ({pick(place.in_words(is_script), language)})" if place else ""
    return pick(text, language) + where


def show(report: Report, language: str, *, inline: bool) -> None:
    if not inline:
        write(as_text(report, language))
        return
    forms = {"text/plain": as_text(report, language), "text/html": as_html(report, language)}
    sys.modules["IPython.display"].display(forms, raw=True)


def write(text: str) -> None:
    """A Windows console may not take every character."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def as_text(report: Report, language: str) -> str:
    lines = list(report.get("notes", []))
    for name, exercise in report.get("exercises", {}).items():
        lines += ["", name if exercise["title"] == name else f"{exercise['title']} ({name})"]
        for check in exercise["checks"]:
            lines.append(f"  [{_verdict(check, language)[0]}] {check['title']}")
            lines += (f"      {line}" for line in _details(check, language))
        lines += (f"  * {hint}" for hint in exercise["hints"])
    return "\n".join([*lines, "", _summary(report, language)]).strip()


def as_html(report: Report, language: str) -> str:
    parts = [f"<p>{_marked_up(note)}</p>" for note in report.get("notes", [])]
    for exercise in report.get("exercises", {}).values():
        parts.append(f'<p style="margin:.6em 0 .2em"><b>{_marked_up(exercise["title"])}</b></p>')
        parts += (_check_html(check, language) for check in exercise["checks"])
        parts += (f"<div>{_marked_up(hint)}</div>" for hint in exercise["hints"])
    parts.append(f'<p style="margin:.4em 0;opacity:.75">{_summary(report, language)}</p>')
    # The classes keep Jupyter from reading a student's dollar signs as mathematics.
    return f'<div lang="{language}" class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _check_html(check: dict[str, Any], language: str) -> str:
    word, colour = _verdict(check, language)
    badge = f"background:{colour};color:#fff;border-radius:.3em;padding:.1em .5em;font-size:90%"
    details = [_marked_up(check.get("reason") or "")]
    if grid := check.get("grid"):
        rows = (
            f'<tr style="{f"color:{_RED};font-weight:bold" if row - 1 in check["wrong"] else ""}">'
            + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            + "</tr>"
            for row, cells in enumerate(grid)
            for tag in ["td" if row else "th"]
        )
        details.append(f'<table style="margin:.3em 0">{"".join(rows)}</table>')
    for label, text in check.get("transcript", []):
        details.append(f"<div>{_marked_up(label)}</div><pre>{html.escape(text)}</pre>")
    if printed := check.get("printed"):
        label = pick(say("checker.printed"), language)
        details.append(f"<div>{label}</div><pre>{html.escape(printed)}</pre>")
    return (
        f'<div style="margin:.3em 0"><span style="{badge}">{word}</span> '
        f'{_marked_up(check["title"])}<div style="margin-left:1.5em">{"".join(details)}</div></div>'
    )


def _details(check: dict[str, Any], language: str) -> Iterator[str]:
    yield from (check.get("reason") or "").splitlines()
    for row, line in enumerate(aligned(check.get("grid", []))):
        yield f"{line}  <-" if row - 1 in check["wrong"] else line
    for label, text in check.get("transcript", []):
        yield f"{label}:"
        yield from (f"  {line}" for line in text.splitlines())
    if printed := check.get("printed"):
        yield pick(say("checker.printed"), language)
        yield from printed.splitlines()[:10]


def aligned(rows: list[list[str]]) -> list[str]:
    def width(cell: str) -> int:
        return sum(2 if east_asian_width(each) in "WF" else 1 for each in cell)

    widths = [max(map(width, column)) for column in zip(*rows, strict=False)]
    return [
        "  ".join(
            " " * (full - width(cell)) + cell for cell, full in zip(row, widths, strict=False)
        )
        for row in rows
    ]


def _verdict(check: dict[str, Any], language: str) -> tuple[str, str]:
    word, colour = {
        "passed": (say("checker.passed"), _GREEN),
        "missing": (say("checker.missing"), _GREY),
        "timeout": (say("checker.timeout"), _RED),
    }.get(check["outcome"], (say("checker.failed"), _RED))
    return pick(word, language), colour


def _summary(report: Report, language: str) -> str:
    exercises = report.get("exercises", {}).values()
    outcomes = [check["outcome"] for exercise in exercises for check in exercise["checks"]]
    summary = say("checker.summary", passed=outcomes.count("passed"), total=len(outcomes))
    return pick(summary, language) if outcomes else ""


def _marked_up(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
