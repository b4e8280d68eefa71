"""One submission's page, for each of its three readers.

A body is a fragment for another page's frame, to be shown with `stylesheet()`. It has no
style attribute and no script. A page is a whole file.
"""

from dataclasses import replace
from typing import Literal
from zoneinfo import ZoneInfo

from markupsafe import Markup

from grader.assignment import Spec
from grader.messages import pick
from grader.reports.exercises import public_entries, scored_entries
from grader.reports.focus import first_thing_to_fix
from grader.reports.listing import listing
from grader.reports.rendering import document, render, stylesheet
from grader.reports.rows import attention_of
from grader.reports.text import size
from grader.standing import Standing

Reader = Literal["student", "staff", "public"]
"""Staff also see why hidden tests failed. "public" is a student before the grades are released."""

PAGE_BYTES = 195_000
"""Not counting the student's images, and leaving some for a frame."""
ASSESSMENT_BYTES = 120_000
DETAILS = (64, 16, 4, 1, 0)
"""How many checks of an exercise, or rows of a grid, to show. Texts shrink in step."""


def feedback_page(spec: Spec, standing: Standing, language: str) -> str:
    """Final feedback, safe to hand to that student."""
    return Pages(spec, standing, language).page("student")


class Pages:
    """Draws what the readers' pages have in common only once."""

    def __init__(self, spec: Spec, standing: Standing, language: str) -> None:
        self._spec, self._standing, self._language = spec, standing, language
        self._listings: dict[int, Markup] = {}

    def page(self, reader: Reader, *, seal: str = "", class_link: str = "") -> str:
        title = f"{self._standing.result.id} · {pick(self._spec.title, self._language)}"
        return document(self.body(reader, class_link), title, self._language, seal=seal)

    def body(self, reader: Reader, class_link: str = "") -> Markup:
        standing = self._seen_by(reader)
        assessment = self._assessment(standing, reader, class_link)
        # In coarse steps, so that the readers' rooms are usually the same.
        room = (PAGE_BYTES - size(stylesheet() + str(assessment))) // 60_000 * 60_000
        if standing.result.cells and room not in self._listings:
            self._listings[room] = listing(standing.result, self._language, room)
        return assessment + self._listings.get(room, "")

    def _seen_by(self, reader: Reader) -> Standing:
        """The templates get nothing that their reader may not see."""
        standing = self._standing
        if reader == "staff":
            return replace(standing, attention=attention_of(standing))
        if reader == "student":
            return replace(standing, result=standing.result.for_student(), attention=[])
        return Standing(standing.result.public_only())

    def _assessment(self, standing: Standing, reader: Reader, class_link: str) -> Markup:
        entries = (public_entries if reader == "public" else scored_entries)(self._spec, standing)
        focus = first_thing_to_fix(entries, standing.result.cells)
        for detail in DETAILS:
            html = render(
                "assessment.html",
                self._language,
                spec=self._spec,
                standing=standing,
                result=standing.result,
                reader=reader,
                entries=entries,
                focus=focus,
                handed_in=self._handed_in(standing),
                class_link=class_link,
                detail=detail,
            )
            if size(html) <= ASSESSMENT_BYTES:
                break
        return html

    def _handed_in(self, standing: Standing) -> str:
        time, deadline = standing.submitted_at, self._spec.deadline
        if time and time.tzinfo and deadline:
            time = time.astimezone(ZoneInfo(deadline.timezone))
        return f"{time:%Y-%m-%d %H:%M %Z}".strip() if time else ""
