"""The comments in an exercise's marks, which markers use again. Each line is one comment."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from grader.gradebook.grades import Gradebook, Marking
from grader.messages import say


@dataclass
class Comments:
    """Only the marks that stand are read, so a comment that was taken back is gone."""

    book: Gradebook
    exercise: str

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
        summary = say("acts.reworded", exercise=self.exercise, old=old, new=new)
        with self.book.acting(author, "comment", summary) as act:
            for marking in self._markings():
                if old in (lines := _lines(marking.reason)):
                    reason = "\n".join(new if line == old else line for line in lines)
                    self.book.database.run(
                        "INSERT INTO marks SELECT NULL, ?, identity, assignment, exercise, score, "
                        "?, checksum, criteria FROM marks WHERE number = ?",
                        *(act, reason, marking.number),
                    )

    def retire(self, comment: str, author: str) -> None:
        """Stop offering it, until someone writes it again. The marks that have it keep it."""
        summary = say("acts.retired", exercise=self.exercise, comment=comment)
        with self.book.acting(author, "comment", summary) as act:
            self.book.database.insert("retired_comments", (act, self.exercise, comment))

    def _markings(self) -> list[Marking]:
        """Oldest first."""
        book = self.book
        latest = (book.latest_markings(each).get(self.exercise) for each in book.students())
        return sorted(filter(None, latest), key=lambda each: each.number)

    def _retired(self) -> dict[str, datetime]:
        query = (
            "SELECT comment, time FROM retired_comments JOIN acts ON act = number "
            "WHERE assignment = ? AND exercise = ? AND NOT is_undone ORDER BY act"
        )
        rows = self.book.database.run(query, self.book.assignment.name, self.exercise)
        return {comment: datetime.fromisoformat(time) for comment, time in rows}


def _lines(reason: str) -> list[str]:
    return [line.strip() for line in reason.splitlines() if line.strip()]
