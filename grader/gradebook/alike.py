"""The most alike of the attempts that count."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from grader.gradebook.grades import Gradebook
from grader.intake.modules import opener
from grader.similarity import Similarity, compare


@dataclass
class AlikeWork:
    found: Similarity
    students: dict[str, list[str]]
    """Whom each label stands for. A group's attempt is compared once."""


def alike_work(book: Gradebook, given: Mapping[str, bytes], top: int) -> AlikeWork:
    """`given` are the files that students were given."""
    people, members = book.people, defaultdict(list)
    for student in book.students():
        if attempt := book.counted(student):
            members[attempt.number].append(attempt)
    groups = {
        ", ".join(f"{each.student} {people.name(each.student)}".strip() for each in group): group
        for group in members.values()
    }
    works = ((label, book.attempts.read(group[0])) for label, group in groups.items())
    students = {label: [each.student for each in group] for label, group in groups.items()}
    names, open_work = book.assignment.spec.names, opener(book.assignment)
    return AlikeWork(compare(works, given, names, top, open_work), students)
