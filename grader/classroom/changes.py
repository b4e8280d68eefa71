"""Whose score differs from what the last finished run gave, and why."""

from dataclasses import dataclass

from msgspec import Struct

from grader.gradebook import Entry, Gradebook

REPORTED = "reported"


class Reported(Struct):
    score: float
    causes: dict[str, object]
    """What the score came from, under the words for a change in each."""


@dataclass
class Change:
    student: str
    before: float
    after: float
    why: str


class Changes:
    def __init__(self, book: Gradebook) -> None:
        self._book = book
        self._reported: dict[str, Reported] = {}
        self.found: list[Change] = []

    def note(self, student: str, entry: Entry, score: float | None) -> None:
        if score is None:
            return
        now = Reported(
            score,
            {
                "a new submission": entry.attempt and entry.attempt.checksum,
                "the assignment was edited": entry.stored and entry.stored.tests,
                "a mark by hand": {name: mark.score for name, mark in entry.marks.items()},
                "the late penalty": entry.penalty_percent,
                "the grader or a package was updated": entry.stored and entry.stored.software,
            },
        )
        before = self._book.memos.get(REPORTED, student, Reported)
        if now != before:
            self._reported[student] = now
        if before and before.score != score:
            # Where there was no work, there was no result whose tests could have changed.
            causes = [why for why, value in now.causes.items() if before.causes.get(why) != value]
            if None in before.causes.values() or entry.attempt is None:
                causes = causes[:1]
            why = " and ".join(causes) or "graded again"
            self.found.append(Change(entry.student, before.score, score, why))

    def remember(self) -> None:
        self._book.memos.put(REPORTED, self._reported)
