"""What students get: a notebook and a script in each language, the checker, data, pictures."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from grader.assignment import Assignment
from grader.authoring.bundle import bundled_files, checker_file
from grader.authoring.handout import Part, read_handouts
from grader.authoring.leaks import find_leaks
from grader.authoring.starters import GIVEN_NAMES, Starter
from grader.errors import InputError

_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")


@dataclass
class Release:
    starters: dict[str, bytes]
    checker_name: str
    checker: bytes
    data: dict[str, bytes]
    leaks: list[str]

    @property
    def files(self) -> dict[str, bytes]:
        return {**self.starters, self.checker_name: self.checker, **self.data}


def release_files(assignment: Assignment) -> dict[str, bytes]:
    """By relative path. Raises InputError rather than give anything hidden away."""
    release = draft_release(assignment)
    for leak in release.leaks:
        raise InputError(f"The release would give something away: {leak}.")
    return release.files


def draft_release(assignment: Assignment) -> Release:
    spec = assignment.spec
    for name in set(spec.names).intersection(GIVEN_NAMES):
        raise InputError(
            f"assignments/{assignment.name}/assignment.toml: the starter itself defines {name!r}. "
            "Ask students for another name."
        )
    handouts = read_handouts(assignment)
    module = "check_" + re.sub(r"\W", "_", assignment.name)
    starters = {}
    for language, parts in handouts.items():
        starter = Starter(parts, language, module)
        starters[f"{assignment.name}_{language}.ipynb"] = starter.notebook()
        starters[f"{assignment.name}_{language}.py"] = starter.script()
    shown = {
        name
        for name, table in spec.tables.items()
        if any(part is table for parts in handouts.values() for part in parts)
    }
    bundle = bundled_files(assignment, shown)
    return Release(
        starters,
        f"{module}.py",
        checker_file(bundle, f"{module}.py", spec.language),
        assignment.data_files() | _pictures(assignment, handouts),
        find_leaks(assignment, starters | bundle),
    )


def _pictures(assignment: Assignment, handouts: dict[str, list[Part]]) -> dict[str, bytes]:
    """Those in the assignment's folder that a handout shows, in Markdown or in an <img>."""
    prose = "\n".join(
        part for parts in handouts.values() for part in parts if isinstance(part, str)
    )
    links = re.findall(r"""(?:\]\(<?|src=["'])(?:\./)?([^\n)>"']+)""", prose)
    shown = {unquote(link.strip()) for link in links}
    pictures = (path for path in assignment.files() if path.suffix.lower() in _PICTURES)
    named = {path.relative_to(assignment.folder).as_posix(): path for path in pictures}
    return {name: path.read_bytes() for name, path in named.items() if name in shown}
