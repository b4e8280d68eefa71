"""What to grade: a download, less the grader's own output."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from grader.assignment import Assignment
from grader.classroom.output import PAGE_FOLDERS
from grader.errors import InputError
from grader.intake.finding import find_submissions
from grader.intake.names import litter_in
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
        output = self._output_among_the_work(out)
        with find_submissions(self.path, roster, self.pattern, leave_out=output) as found:
            yield found

    def _output_among_the_work(self, out: Path) -> Path | None:
        """`out` if it lies in the submissions' folder, or the folder there that is for outputs."""
        folder = self.path.resolve()
        if not out.is_relative_to(folder):
            return None
        if out == folder or (_contents(out) and not _has_pages(out)):
            raise InputError(
                f"--out would be mixed up with the work in {self.path}. Name a new folder."
            )
        while out.parent != folder and all(map(_has_pages, _contents(out.parent) - {out})):
            out = out.parent
        return out


def _contents(folder: Path) -> set[Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return {path for path in paths if not litter_in([path.name])}


def _has_pages(folder: Path) -> bool:
    return all((folder / name).is_dir() for name in PAGE_FOLDERS)
