"""Gather what students get: the starters, the checker and the data."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import unquote

from grader.assignment import Assignment
from grader.authoring.bundle import bundled_files, checker_file
from grader.authoring.leaks import find_leaks
from grader.authoring.starters import STARTERS_NAMES, Starter, master_starter, read_handouts
from grader.authoring.suite_release import SuiteRelease, suite_release
from grader.errors import InputError
from grader.files import files_under
from grader.grading.autotests import with_autotests
from grader.intake.submission import Submission
from grader.master.set_up import checker_module
from grader.results import Result

_PICTURE_TYPES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
_LINK = re.compile(r"""(?:\]\(<?|src=["'])(?:\./)?([^\n)>"']+)""")


@dataclass
class Release:
    starters: dict[str, bytes]
    checker_name: str
    checker: bytes
    data: dict[str, bytes]
    leaks: list[str]
    handout: Starter | None = None
    """That of the first starters, unless they come from a master."""

    @property
    def files(self) -> dict[str, bytes]:
        return {**self.starters, self.checker_name: self.checker, **self.data}


def release_files(assignment: Assignment) -> dict[str, bytes]:
    """By relative path. Raises InputError rather than give anything hidden away."""
    release = any_release(assignment)
    if release.leaks:
        raise InputError(f"The release would give something away: {release.leaks[0]}.")
    return release.files


def any_release(assignment: Assignment) -> Release | SuiteRelease:
    if assignment.spec.suite:
        return suite_release(assignment)
    module = checker_module(assignment.name)
    if assignment.master:
        return _master_release(instantiated(assignment), module)
    spec, folder = assignment.spec, assignment.folder
    if taken := STARTERS_NAMES.intersection(spec.names):
        raise InputError(
            f"assignments/{assignment.name}/assignment.toml: the starter itself defines "
            f"{min(taken)!r}. Ask students for another name."
        )
    starters, shown, handouts = {}, [], []
    for language, parts in read_handouts(assignment).items():
        handouts.append(starter := Starter(parts, language, module))
        starters[f"{assignment.name}_{language}.ipynb"] = starter.notebook()
        starters[f"{assignment.name}_{language}.py"] = starter.script()
        shown += parts
    tables = {name for name, table in spec.tables.items() if any(each is table for each in shown)}
    bundle = bundled_files(assignment, tables)
    checker = checker_file(bundle, f"{module}.py", spec.language)

    prose = "\n".join(each for each in shown if isinstance(each, str))
    links = {unquote(link.strip()) for link in _LINK.findall(prose)}
    data = assignment.data_files()
    for path in files_under(folder):
        name = path.relative_to(folder).as_posix()
        if name in links and path.suffix.lower() in _PICTURE_TYPES:
            data[name] = path.read_bytes()
    leaks = find_leaks(assignment, starters | bundle)
    return Release(starters, f"{module}.py", checker, data, leaks, handouts[0])


def instantiated(assignment: Assignment) -> Assignment:
    """With the values of its autotests. Only for those is a sandbox started."""

    def grade(untested: Assignment, probe: Submission) -> Result:
        from grader.grading.pool import Pool  # Any other release works on any system.

        with Pool(1) as pool:
            return pool.submit(untested, probe).result()

    return with_autotests(assignment, grade)


def _master_release(assignment: Assignment, module: str) -> Release:
    master, spec, data = assignment.master, assignment.spec, assignment.data_files()
    assert master and spec.notebook
    starters = {spec.notebook.master: master_starter(master, spec.language, module)}
    checker = checker_file(bundled_files(assignment, set()), f"{module}.py", spec.language)
    checker_path = posixpath.join(assignment.subfolder, f"{module}.py")
    return Release(starters, checker_path, checker, data, find_leaks(assignment, data))
