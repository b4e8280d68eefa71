"""An answer that a person marks, as the marking page and the feedback both show it."""

import re

from markupsafe import Markup

from grader.master.model import Master
from grader.reports.html import ByteBudget, clip, render
from grader.reports.listing import ListedCell, list_code, prose_html
from grader.results import Cell, Output, Result

LONGEST_ANSWER = 20_000
_BYTES_FOR_MARKING = 1_000_000
_LINE_BREAK = re.compile(r"<br ?/?>\n?(?![^\n|]{0,200}\|)")  # Outside a table, which it would end.
_PICTURE = re.compile(r"!\[([^\]\n]{0,300})\]\((?:attachment:(\d{1,2})|unread)\)")


def written_answer(
    result: Result, exercise: str, language: str, budget: ByteBudget | None = None
) -> Markup:
    """It needs the whole result, since an outline has no cells."""
    budget, tested = budget or ByteBudget(_BYTES_FOR_MARKING), result.exercises[exercise]
    parts: list[ListedCell | Markup | Output | None] = []
    for cell in (each for each in result.cells if each.number in tested.answer_cells):
        parts += (
            _prose(cell, budget) if cell.kind == "markdown" else [list_code(cell, language, budget)]
        )
    # Escaped, a letter takes up to 5 bytes.
    text = (
        "" if parts else clip((tested.written or "").strip(), min(LONGEST_ANSWER, budget.free // 6))
    )
    budget.take(Markup.escape(text))
    return render("written.html", language, parts=parts, text=text, is_anywhere=tested.is_anywhere)


def guidance(master: Master | None, exercise: str) -> Markup:
    """For the marker: the master's mark scheme, and its own answer."""
    question = next((it for it in (master.questions if master else ()) if it.id == exercise), None)
    if not (master and question and question.manual):
        return Markup()
    texts = [] if question.rubric else [question.mark_scheme]
    for cell in (
        it for it in master.cells if it.id in question.answers and it.solution != it.starter
    ):
        texts.append(f"````\n{cell.solution}\n````" if cell.kind == "code" else cell.solution)
    return prose_html(clip("\n\n".join(texts), LONGEST_ANSWER))


def _prose(cell: Cell, budget: ByteBudget) -> list[Markup | Output | None]:
    """Its text, with each picture in its place. None stands for one that could not be read."""
    pieces, parts = _PICTURE.split(cell.source), list[Markup | Output | None]()
    for at in range(0, len(pieces), 3):
        html = prose_html(_LINE_BREAK.sub("  \n", clip(pieces[at], LONGEST_ANSWER)))
        if not budget.take(html):
            return [*parts, Markup("<pre>{}</pre>").format(clip(pieces[at], 1000))]
        parts.append(html)
        for number in pieces[at + 2 : at + 3]:
            is_read = number and int(number) < len(cell.outputs)
            parts.append(cell.outputs[int(number)] if is_read else None)
    return parts
