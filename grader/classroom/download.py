"""What to grade: a download, less the grader's own output."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from grader.assignment import Assignment
from grader.classroom.output import PAGE_FOLDERS
from grader.errors import InputError
from grader.intake.finding import find_submissions
from grader.intake.names import litter_in, printable
from grader.intake.roster import read_roster
from grader.intake.students import Found


@dataclass(frozen=True)
class Download:
    path: Path
    roster: Path | None = None
    pattern: str | None = None

    def is_sample(self, assignment: Assignment) -> bool:
        """The sample class and the solutions are nobody's work."""
        staff_folders = (assignment.course / "solutions", assignment.solution_folder)
        path = self.path.resolve()
        return any(path.is_relative_to(folder.resolve()) for folder in staff_folders)

    @contextmanager
    def open(self, assignment: Assignment, out: Path) -> Iterator[Found]:
        if self.path.is_dir() and assignment.course.is_relative_to(self.path.resolve()):
            raise InputError(f"{self.path} holds the course itself. Name a folder of submissions.")
        roster = read_roster(self.roster) if self.roster else None
        with find_submissions(self.path, roster, self.pattern) as found:
            if own := self._item_that_is(out):
                found.students = [each for each in found.students if each.sources != [own]]
                found.unmatched = [each for each in found.unmatched if each.path != own]
            yield found

    def _item_that_is(self, out: Path) -> str | None:
        """The name that `out` goes by among the submissions, if it lies there."""
        folder = self.path.resolve()
        if not out.is_relative_to(folder):
            return None
        steps = out.relative_to(folder).parts
        on_the_way = [folder.joinpath(*steps[:depth]) for depth in range(1, len(steps))]
        others = _names(folder) - set(steps[:1])
        if (
            not steps
            or any(_names(each) - set(steps) for each in on_the_way)
            or (_names(out) and not _names(out) >= set(PAGE_FOLDERS))
            # Alone it may be a whole download, which beside a folder would look like one student.
            or (len(others) == 1 and not min(others).endswith((".py", ".ipynb")))
            or not others
        ):
            raise InputError(
                f"--out would be mixed up with the work in {self.path}. Put it outside."
            )
        return printable(steps[0])


def _names(folder: Path) -> set[str]:
    names = (each.name for each in folder.iterdir()) if folder.is_dir() else ()
    return {name for name in names if not litter_in([name])}
