"""Show an author which wrong answers get which hint, since only a person can tell a false one."""

import math
import re
from collections.abc import Iterator, Sequence

from grader.assignment import Assignment
from grader.checks.marked import DIAGNOSES
from grader.files import contents_under
from grader.grading.pool import Pool
from grader.intake.submission import LITTER, Submission
from grader.messages import pick

USUAL_MUTANTS = 30


def hint_report(
    assignment: Assignment, mutants: Sequence[Submission], jobs: int, *, in_full: bool
) -> str:
    """Empty for an assignment with no diagnoses."""
    if not (path := assignment.folder / DIAGNOSES).exists():
        return ""
    names = re.findall(r"(?m)^\s*def (diagnose_\w+)", path.read_text("utf-8", "replace"))
    if not names:
        return ""
    tried = mutants if in_full else mutants[:: math.ceil(len(mutants) / USUAL_MUTANTS) or 1]
    samples = list(_sample_class(assignment))
    with Pool(jobs) as pool:
        results = dict(pool.grade_all(assignment, enumerate([*tried, *samples])))
    fired: dict[str, list[str]] = {name: [] for name in names}
    for _, result in sorted(results.items()):
        for exercise, tested in result.exercises.items():
            for hint in (each for each in tested.hints if each.key in fired):
                lines = fired[hint.key]
                lines += [] if lines else [f"  {hint.key}: {pick(hint.text, 'en')}"]
                lines.append(f"    {result.id} (in {exercise!r})")
    more = f" of {len(mutants)} (--all-hints tries them all)" if len(tried) < len(mutants) else ""
    report = [
        f"Hints for sample students ({len(samples)}) and failing mutants ({len(tried)}{more}). "
        "Check that each is true of the code that got it:",
        *(line for lines in fired.values() for line in dict.fromkeys(lines)),
    ]
    if unused := [name for name in fired if not fired[name]]:
        report.append(f"  Nothing got these: {', '.join(unused)}")
    return "\n".join(report)


def _sample_class(assignment: Assignment) -> Iterator[Submission]:
    for path in sorted(assignment.solution_folder.glob("sample_class/*")):
        if not LITTER.fullmatch(path.name):
            files = contents_under(path) if path.is_dir() else {path.name: path.read_bytes()}
            yield Submission(path.name, files)
