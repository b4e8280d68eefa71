"""The comments in an exercise's marks, which markers use again. Each line is one comment."""

from collections import Counter
from datetime import datetime

from grader.gradebook.grades import Gradebook, Marking
from grader.gradebook.history import acting
from grader.messages import say


class Comments:
    """Only the marks that stand are read, so a comment that was taken back is gone."""

    def __init__(self, book: Gradebook, exercise: str) -> None:
        self._book, self._database, self._exercise = book, book.database, exercise
        self._assignment = book.assignment.name

    def offered(self) -> dict[str, int]:
        """With how many students have each, the most used first."""
        retired, markings = self._retired(), self._markings()
        uses = Counter(line for each in markings for line in dict.fromkeys(_lines(each.reason)))
        last_use = {line: each.set_at for each in markings for line in _lines(each.reason)}
        return {
            line: count
            for line, count in uses.most_common()
            if line not in retired or last_use[line] > retired[line]
        }

    def reword(self, old: str, new: str, author: str) -> None:
        """In every mark that has it. All else about those marks stays as it is."""
        summary = say("acts.reworded", exercise=self._exercise, old=old, new=new)
        with acting(self._database, author, "comment", self._assignment, summary) as act:
            for marking in self._markings():
                if old in (lines := _lines(marking.reason)):
                    reason = "\n".join(new if line == old else line for line in lines)
                    self._database.run(
                        "INSERT INTO marks SELECT NULL, ?, identity, assignment, exercise, score, "
                        "?, checksum, criteria FROM marks WHERE number = ?",
                        *(act, reason, marking.number),
                    )

    def retire(self, comment: str, author: str) -> None:
        """Stop offering it, until someone writes it again. The marks that have it keep it."""
        summary = say("acts.retired", exercise=self._exercise, comment=comment)
        with acting(self._database, author, "comment", self._assignment, summary) as act:
            self._database.insert("retired_comments", (act, self._exercise, comment))

    def _markings(self) -> list[Marking]:
        """Oldest first."""
        book = self._book
        latest = (book.latest_markings(each).get(self._exercise) for each in book.students())
        return sorted(filter(None, latest), key=lambda each: each.number)

    def _retired(self) -> dict[str, datetime]:
        query = (
            "SELECT comment, time FROM retired_comments JOIN acts ON act = number "
            "WHERE assignment = ? AND exercise = ? AND NOT is_undone ORDER BY act"
        )
        rows = self._database.run(query, self._assignment, self._exercise)
        return {comment: datetime.fromisoformat(time) for comment, time in rows}


def _lines(reason: str) -> list[str]:
    return [line.strip() for line in reason.splitlines() if line.strip()]
