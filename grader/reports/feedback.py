"""One submission's feedback: its score, the thing to fix first, each exercise, and the code."""

from dataclasses import replace
from functools import cached_property
from typing import Literal
from zoneinfo import ZoneInfo

from markupsafe import Markup

from grader.assignment import Spec
from grader.messages import pick
from grader.reports.definitions import StudentCode
from grader.reports.findings import exercise_views, first_thing_to_fix, other_accidents
from grader.reports.html import ByteBudget, document, render
from grader.reports.listing import excerpt, listing
from grader.reports.written import written_answer
from grader.results import Grade

Reader = Literal["student", "staff", "public"]
"""Staff also see why hidden tests failed. "public" is a student before the grades are released."""

CONTENT_BYTES = 172_000
"""What a page of 200 KB leaves after its style and headings. Plots are not counted."""
HEADING_BYTES = 900
"""For each exercise."""


def feedback_page(spec: Spec, grade: Grade, language: str) -> str:
    """Final feedback, safe to hand to that student."""
    return Pages(spec, grade, language).page("student")


class Pages:
    """The pages of one grade. Every reader sees the same listing, so it is rendered once."""

    def __init__(self, spec: Spec, grade: Grade, language: str) -> None:
        self._spec, self._grade, self._language = spec, grade, language
        self._code = StudentCode(grade.result.cells)
        self._bytes = max(CONTENT_BYTES - HEADING_BYTES * len(spec.exercises), 40_000)

    def page(self, reader: Reader, **links: str) -> str:
        """A whole file."""
        title = f"{self._grade.id} · {pick(self._spec.title, self._language)}"
        return document(self.body(reader, **links), title, self._language)

    def body(
        self, reader: Reader, class_link: str = "", notebook_link: str = "", edited_file: str = ""
    ) -> Markup:
        """A fragment with no script or inline style, to be shown with `stylesheet()`.

        The links are for staff. `edited_file` is in the place of the executed notebook.
        """
        grade = self._seen_by(reader)
        entries = exercise_views(self._spec, grade, self._code, is_scored=reader != "public")
        time, deadline = grade.submitted_at, self._spec.deadline
        if time and time.tzinfo and deadline:
            time = time.astimezone(ZoneInfo(deadline.timezone))
        assessment = render(
            "assessment.html",
            self._language,
            spec=self._spec,
            grade=grade,
            reader=reader,
            entries=entries,
            written_answer=written_answer,
            focus=first_thing_to_fix(entries),
            accidents=other_accidents(grade.result, entries),
            excerpt=excerpt,
            handed_in=time and f"{time:%Y-%m-%d %H:%M %Z}".strip(),
            class_link=class_link,
            notebook_link=notebook_link,
            edited_file=edited_file,
            budget=ByteBudget(0.4 * self._bytes),
        )
        return assessment + self._listing

    @cached_property
    def _listing(self) -> Markup:
        return listing(self._grade.result, self._language, ByteBudget(0.6 * self._bytes))

    def _seen_by(self, reader: Reader) -> Grade:
        """The templates get nothing that their reader may not see."""
        if reader == "staff":
            return replace(self._grade, attention=self._grade.reasons_to_look)
        return self._grade.for_student() if reader == "student" else self._grade.public_only()
