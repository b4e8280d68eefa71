"""Make an assignment of a folder in which pytest passes.

The tests and all that lies beside them are copied as they are. Runs on the reference solution show
which tests there are and which files the students' code needs. Every choice goes into the spec.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Any

import msgspec

from grader.assignment import SPEC_FILE, Assignment, Limits
from grader.authoring.importing import (
    Converted,
    draft_course,
    packages_used,
    refusal,
    shortened,
    toml_lines,
)
from grader.authoring.scaffold import DRAFT_LINE
from grader.authoring.suite_files import (
    SETTINGS,
    SuiteFiles,
    may_name_file,
    names_file,
    pytest_settings,
    strings_in,
    without_prompts,
)
from grader.authoring.suite_release import PYTEST_FILES, is_pytest_file, suite_release
from grader.checks.lending import TEST_TOOLS
from grader.errors import InputError
from grader.files import files_under, matches
from grader.grading.pool import Pool
from grader.intake.submission import listed, litter_in
from grader.notebooks import source_text
from grader.results import ListedTest

MAX_SUITE_FILES = 5_000
MAX_SUITE_MB = 500
# A right answer may be this many times slower than the reference.
_SLOWER = 10
_LEAST_SECONDS = 5
_TRIAL_LIMITS = {"statement_seconds": 60, "test_seconds": 60, "submission_seconds": 600}
_MAX_TRIALS = 8
_MORE_MEMORY_MB = 4096
_OUT_OF_MEMORY = re.compile(r"MemoryError|MB of memory|[Cc]an(no|')t allocate")

_BUILT = re.compile(r"(^|/)(.*\.egg-info|htmlcov)/|^(build|dist)/|\.py[co]$")
_HANDOUT = re.compile(r"(readme|instructions?|handout|assignment)(\.(md|rst|txt))?", re.IGNORECASE)
_EXERCISM_HANDOUT = ("introduction.md", "instructions.md", "instructions.append.md")
_TEXT_FILES = (".txt", ".rst", ".md", ".doctest")


def read_suite(folder: Path, student: list[str], course: Path, name: str) -> Converted:
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder. Leave out --student for a notebook.")
    return SuiteImport(folder.resolve(), student, course, name).convert()


class SuiteImport:
    def __init__(self, folder: Path, student: list[str], course: Path, name: str) -> None:
        self._course, self._name = course, name
        found = _read_folder(folder, course.resolve())
        paths = {_student_path(folder, each, found) for each in student}
        if package := _package_name(folder, found):
            found = {_in_package(package, path): data for path, data in found.items()}
            paths = {_in_package(package, path) for path in paths}
        elif "__init__.py" not in paths:
            found.pop("__init__.py", None)  # With it, a student's own pytest finds no module.
        self._student = sorted(each for each in paths if not matches(each, paths - {each}))
        reference = {path: data for path, data in found.items() if self._is_written(path, data)}
        if not reference:
            raise InputError(f"{listed(self._student)} holds no module. Name what students write.")
        suite = {path: data for path, data in found.items() if path not in reference}
        self._files = SuiteFiles(suite, reference)
        self._collect = _files_with_tests(self._files, pytest_settings(folder))
        self._handout = _handout(folder, suite)
        self._notes: list[str] = []
        self._memory_mb = Limits().memory_mb
        self._leave_out_unused()

        files = self._files
        self._code = files.texts([*files.answers, *files.reached_from(files.texts(files.answers))])
        texts = (self._code | files.texts(files.needed_by(self._collect))).values()
        packages, missing = packages_used(map(without_prompts, texts), found)
        self._packages = [each for each in packages if not each.startswith(tuple(TEST_TOOLS))]
        self._missing = [each for each in missing if each != "gradescope_utils"]

    def _is_written(self, path: str, data: bytes) -> bool:
        """A package's own tests stay with the tests, and its data is given."""
        if path in self._student:
            return True
        if not (matches(path, self._student) and path.endswith(".py")):
            return False
        inside = path.removeprefix(next(each for each in self._student if matches(path, [each])))
        is_test = is_pytest_file(path) and b"def test" in data
        return not (is_test or re.search(r"/(tests?/|tests\.py|conftest\.py)", inside))

    def _leave_out_unused(self) -> None:
        """Other solutions that no test needs. The handout has a place of its own."""
        files = self._files
        needed = files.needed_by(self._collect) | files.reached_from(files.texts(files.answers))
        others = {p for p in files.modules if p not in needed and files.is_another_solution(p)}
        if others:
            self._notes.append(f"Not copied, since they look like solutions: {listed(others)}")
        others |= {path for path in files.suite if _HANDOUT.fullmatch(path)} - needed
        suite = {path: data for path, data in files.suite.items() if path not in others}
        self._files = SuiteFiles(suite, files.reference)

    def convert(self) -> Converted:
        suite = {"student": self._student, "collect": self._collect}
        draft = self._converted(suite, [{"id": "all", "points": 1, "tests": ["*"]}], _TRIAL_LIMITS)
        try:
            with draft_course(self._course, self._name, draft) as assignment:
                given, tests = self._find_given(assignment)
        except InputError as error:
            raise refusal(draft, [str(error)]) from None
        if not tests:
            raise InputError(f"pytest finds no tests in {listed(self._collect)}.")
        tests = self._without_unrelated(tests)
        reasons = [_why_left_out(each) for each in tests if not _counts(each)]
        if not (counted := [each for each in tests if _counts(each)]):
            raise refusal(draft, reasons)
        if reasons:
            heading = f"Left out of the grade ({len(reasons)} of {len(tests)} tests):"
            self._notes.append("\n  ".join([heading, *shortened(reasons)]))

        names = [each.name for each in tests]
        suite["collect"] = sorted({name.partition("::")[0] for name in names})
        suite["given"] = _patterns(given, [*self._files.suite, *self._files.reference])
        suite["left_out"] = _patterns({each.name for each in tests if not _counts(each)}, names)
        exercises, limits = _exercises(counted), self._limits(counted, given)
        hidden = {each.name for each in tests if self._is_hidden(each)}
        suite["hidden"] = _patterns(hidden, names)
        draft = self._converted(suite, exercises, limits)
        with draft_course(self._course, self._name, draft) as assignment:
            hidden |= self._giving_away(suite_release(assignment).secrets, tests)
            suite["hidden"] = _patterns(hidden, names) + self._inputs_of_hidden(assignment, given)
        points = sum(each["points"] for each in exercises)
        summary = f"Tests: {len(counted)}, of which {len(hidden & _passed(tests))} are hidden. "
        summary += f"Exercises: {len(exercises)}. Points: {points:g}."
        if given:
            summary += f"\nThe students' code can read: {listed(given)}"
        self._notes = [
            summary,
            *self._notes,
            "It starts as a draft, which the service does not show.",
        ]
        return self._converted(suite, exercises, limits)

    def _without_unrelated(self, tests: list[ListedTest]) -> list[ListedTest]:
        """A folder may hold other exercises too, whose tests would give everyone their points."""
        used = {each.name.partition("::")[0] for each in tests if each.uses_student or each.weight}
        unrelated = [
            path
            for path in self._collect
            if path in self._files.suite.keys() - used and not self._files.names_the_student(path)
        ]
        rest = [each for each in tests if not matches(each.name, unrelated)]
        if rest and len(rest) < len(tests):
            self._notes.append(f"Not run, since they test no student's code: {listed(unrelated)}")
        return rest or tests

    def _converted(
        self, suite: dict[str, list[str]], exercises: list[dict[str, Any]], limits: dict[str, int]
    ) -> Converted:
        language = "ko" if len(re.findall("[가-힣]", self._handout)) > 20 else "en"
        spec = toml_lines({"title": self._name, "language": language, "packages": self._packages})
        spec += f"{DRAFT_LINE}\n[limits]\n{toml_lines(limits)}\n[suite]\n{toml_lines(suite)}"
        spec += "".join(f"\n[[exercise]]\n{toml_lines(each)}" for each in exercises)
        # With only doctests the folder would be empty, and git keeps no such folder.
        found = self._files.suite or {"conftest.py": b""}
        files = {f"suite/{path}": data for path, data in found.items()}
        files[SPEC_FILE] = spec.encode()
        if self._handout:
            files[f"handout.{language}.md"] = self._handout.encode()
        reference = dict(self._files.reference)
        sample = {f"sample_class/sample-student/{path}": data for path, data in reference.items()}
        return Converted(files, reference | sample, self._notes, self._missing)

    def _find_given(self, assignment: Assignment) -> tuple[set[str], list[ListedTest]]:
        """The files that a right answer needs, and the tests as they then come out.

        A test may hand the student's code a path, so only a run tells an input from an expected
        output, which that code must not be able to read.
        """
        files = self._files

        def run(given: set[str]) -> list[ListedTest]:
            with Pool(1, [self._course]) as pool:
                return pool.list_tests(self._giving(given, assignment))

        given = self._plainly_given()
        tests = run(given)
        if any(_OUT_OF_MEMORY.search(each.reason) for each in tests):
            self._memory_mb = _MORE_MEMORY_MB
            tests = run(given)
        doubtful = [path for path in files.data if path not in (*given, *self._collect)]
        # A test may run one of these as a script, or the reference may import it by its name.
        unimported = {*files.modules} - given - files.needed_by(self._collect)
        doubtful += filter(self._is_helper, sorted(unimported))
        if all(map(_counts, tests)) or not doubtful:
            return given, tests
        with_all = run(given | {*doubtful})
        if _passed(with_all) <= _passed(tests):
            return given, tests
        given, tests = given | {*doubtful}, with_all
        for paths in _groups(doubtful)[:_MAX_TRIALS]:
            is_last = given.isdisjoint({*doubtful} - paths)  # The first run was without it.
            if not is_last and _passed(without := run(given - paths)) >= _passed(tests):
                given, tests = given - paths, without
        return given, tests

    def _giving(self, given: set[str], assignment: Assignment) -> Assignment:
        assert assignment.spec.suite
        suite = msgspec.structs.replace(assignment.spec.suite, given=sorted(given))
        limits = msgspec.structs.replace(assignment.spec.limits, **self._room(given))
        spec = msgspec.structs.replace(assignment.spec, suite=suite, limits=limits)
        return replace(assignment, spec=spec)

    def _plainly_given(self) -> set[str]:
        """What the reference or the handout names, and types that the tests pass to an answer."""
        files, strings = self._files, strings_in(self._code)
        given = self._code.keys() & files.suite.keys()
        for path in files.data:
            is_named = names_file(f"{strings}\n{self._handout}", path)
            if matches(path, self._student) or (is_named and not _looks_like_answer(path)):
                given.add(path)
        for path in filter(self._is_helper, files.modules):
            statements = re.findall(r"(?m)^(?!from|import)[a-z]+\b|^\w+ *=", files.text(path))
            if names_file(self._handout, path) or set(statements) == {"class"}:
                given |= {path} | files.reached_from(files.texts([path]))
        return given - {*self._collect}

    def _is_helper(self, path: str) -> bool:
        is_for_tests = re.search(r"test|setup\.py", path.lower()) or _looks_like_answer(path)
        asserts = re.search(r"\b(assert\w*|pytest|unittest)\b", self._files.text(path))
        return not (is_for_tests or asserts or self._files.is_another_solution(path))

    def _room(self, given: Iterable[str]) -> dict[str, int]:
        given_mb = sum(len(self._files.suite[path]) for path in given) // 10**6
        return {"memory_mb": self._memory_mb, "disk_mb": Limits().disk_mb + given_mb}

    def _limits(self, tests: list[ListedTest], given: set[str]) -> dict[str, int]:
        seconds = [_SLOWER * each.seconds for each in tests]
        each = max(_LEAST_SECONDS, math.ceil(max(seconds)))
        total = max(math.ceil(Limits().submission_seconds), math.ceil(sum(seconds)))
        limits = {"statement_seconds": each, "test_seconds": each, "submission_seconds": total}
        return limits | self._room(given)

    def _is_hidden(self, test: ListedTest) -> bool:
        """By Gradescope's mark, or by a word in its name that is not about the subject."""
        path, _, inside = test.name.partition("[")[0].partition("::")
        said = {*_words(path)} & {"hidden", "private", "secret"} | {*_words(inside)} & {"hidden"}
        is_set_apart = re.search(r"(^|/)(tests?_)?(hidden|private)(_tests?)?(/|\.py)", path)
        is_marked = test.visibility not in (None, "visible")
        return bool(is_set_apart or is_marked or (said and said - self._subject))

    @cached_property
    def _subject(self) -> set[str]:
        return set(_words(" ".join([*self._student, *self._code.values()])))

    def _giving_away(self, leaks: dict[str, str], tests: list[ListedTest]) -> set[str]:
        """The tests that students cannot have, since they compare with a solution."""
        if any(path.startswith("README") for path in leaks):
            self._notes.append("The README holds a part of the solution, so there is no handout.")
            self._handout = ""
        telling = {path for path in self._collect if leaks.keys() & self._files.needed_by([path])}
        if telling:
            self._notes.append(f"Hidden, since they hold or import a solution: {listed(telling)}")
        return {each.name for each in tests if matches(each.name, telling)}

    def _inputs_of_hidden(self, assignment: Assignment, given: set[str]) -> list[str]:
        """Given files that no public test, nor the reference or the handout, has a use for."""
        if not (assignment.spec.suite and assignment.spec.suite.hidden):
            return []
        public = suite_release(self._giving(set(), assignment)).suite
        strings = f"{strings_in(self._code)}\n{self._handout}"
        unused = given.intersection(self._files.data) - self._plainly_given() - public.keys()
        inputs = {path for path in unused if not may_name_file(strings, path)}
        return _patterns(inputs, [*self._files.suite, *self._files.reference])


def _read_folder(folder: Path, course: Path) -> dict[str, bytes]:
    if folder == course:
        raise InputError(f"{folder} is the course itself. Name the folder that holds the tests.")
    found: dict[str, bytes] = {}
    size = 0
    for top in sorted(folder.iterdir()):
        is_environment = (top / "pyvenv.cfg").exists() or (top / "conda-meta").exists()
        if top.name.startswith(".") or is_environment or litter_in([top.name]) or top == course:
            continue
        for path in [top] if top.is_file() else files_under(top):
            name = path.relative_to(folder).as_posix()
            is_in_course = folder in course.parents and course in path.parents
            if litter_in(name.split("/")) or _BUILT.search(name) or is_in_course:
                continue
            size += path.stat().st_size
            if len(found) == MAX_SUITE_FILES or size > MAX_SUITE_MB * 10**6:
                raise InputError(
                    f"{folder} holds more than {MAX_SUITE_FILES:,} files or {MAX_SUITE_MB} MB. "
                    "Import a copy with only the tests and what they need."
                )
            found[name] = path.read_bytes()
    return found


def _package_name(folder: Path, files: dict[str, bytes]) -> str:
    """The folder's own name, if its code imports from it as a package. It may have dots."""
    if "__init__.py" not in files:
        return ""
    code = {path: source_text(data) for path, data in files.items() if path.endswith(".py")}
    tops = "|".join({re.escape(path.partition("/")[0].removesuffix(".py")) for path in code})
    for name in (".".join(folder.parts[at:]) for at in range(1, len(folder.parts))):
        use = rf"""(from +|import +|["']){re.escape(name)}(\.| +import[ (\n]+)({tops})\b"""
        if any(re.search(use, text) for text in code.values()):
            return name
    if any(re.search(rf"(?m)^\s*from +\.{{{path.count('/') + 1}}}", code[path]) for path in code):
        return folder.name if folder.name.isidentifier() else "package"
    return ""


def _in_package(package: str, path: str) -> str:
    stays = path in SETTINGS or _HANDOUT.fullmatch(path)
    return path if stays else f"{package.replace('.', '/')}/{path}"


def _student_path(folder: Path, typed: str, files: Collection[str]) -> str:
    """It may be typed from the folder or from here, or as the module's name."""
    dotted = typed.replace(".", "/")
    for path in (folder / typed, Path(typed), folder / f"{dotted}.py", folder / dotted):
        # The last step is left alone, since the reference may be a link to a file elsewhere.
        path = path.parent.resolve() / path.name
        if folder in path.parents:
            name = path.relative_to(folder).as_posix()
            if any(each == name or each.startswith(f"{name}/") for each in files):
                return name
    modules = listed(each for each in files if each.endswith(".py") and not is_pytest_file(each))
    raise InputError(
        f"--student {typed} names nothing in {folder}. Its modules: {modules or 'none'}."
    )


def _files_with_tests(files: SuiteFiles, written: dict[str, str]) -> list[str]:
    """Those that pytest or unittest would run. If there are none, whatever holds tests."""
    settings = {key: re.sub("[\"']", "", value).split() for key, value in written.items()}
    options = " ".join(settings.get("addopts", []))
    ignored = [each.strip("./") for each in re.findall(r"--ignore(?:-glob)?[= ](\S+)", options)]
    ignored += [start + each for each in settings.get("norecursedirs", []) for start in ("", "*/")]
    places = [each.strip("./") or "*" for each in settings.get("testpaths", [])]
    paths = [path for path in (*files.suite, *files.answers) if not matches(path, ignored)]
    paths = [path for path in paths if matches(path, places)] or paths

    def called(names: Iterable[str]) -> Callable[[str], bool]:
        return lambda path: any(fnmatch(path, n) or fnmatch(basename(path), n) for n in names)

    modules = [path for path in paths if path in files.modules and basename(path) != "conftest.py"]
    with_tests = list(filter(files.has_tests, modules))
    texts = [path for path in paths if path.endswith(_TEXT_FILES) or path in files.answers]
    doctests = [path for path in texts if re.search(r"(?m)^[\s\"']*>>> ", files.text(path))]
    globs = re.findall(r"--doctest-glob[= ](\S+)", options) or ["test*.txt"]
    globs += ["*.py"] * ("--doctest-modules" in options)

    usual = [*filter(called(settings.get("python_files", PYTEST_FILES)), modules)]
    if "python_files" not in settings:
        usual += filter(called(["test*.py", "*_tests.py"]), with_tests)
    usual += filter(called(globs), doctests)
    related = [path for path in with_tests if files.names_the_student(path)]
    is_enough = "python_files" in settings or not {*usual}.isdisjoint([*related, *doctests])
    if found := usual if is_enough else [*usual, *(related or doctests)]:
        return sorted({*found})
    raise InputError("The folder holds no tests and no doctests. Name one in which pytest passes.")


def _handout(folder: Path, suite: dict[str, bytes]) -> str:
    """Exercism keeps the parts of its README in .docs."""
    if named := sorted(filter(_HANDOUT.fullmatch, suite), key=lambda p: "readme" in p.lower()):
        return source_text(suite[named[0]])
    parts = filter(Path.is_file, (folder / ".docs" / name for name in _EXERCISM_HANDOUT))
    return "\n".join(source_text(path.read_bytes()) for path in parts)


def _groups(paths: list[str]) -> list[set[str]]:
    """Files that are likely to be needed together, and first those that may hold answers."""
    by_name, by_type = defaultdict(set), defaultdict(set)
    for path in paths:
        by_name[re.sub(r"\d+", "0", path)].add(path)
        by_type[dirname(path), splitext(path)[1], _looks_like_answer(path)].add(path)
    groups = by_name.values() if len(by_name) <= _MAX_TRIALS else by_type.values()
    return sorted(groups, key=lambda each: not _looks_like_answer(min(each)))


def _counts(test: ListedTest) -> bool:
    return test.outcome == "passed" and not test.problem


def _passed(tests: list[ListedTest]) -> set[str]:
    return {each.name for each in tests if _counts(each)}


def _why_left_out(test: ListedTest) -> str:
    """A problem names the test's place already."""
    return " ".join((test.problem or f"{test.name}: {test.reason or test.outcome}").split())


def _looks_like_answer(path: str) -> bool:
    return bool(re.search(r"(?i)expect|answer|solution|golden|output|result|\.(out|ans)$", path))


def _words(name: str) -> list[str]:
    return [each.lower() for each in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", name)]


def _exercises(tests: list[ListedTest]) -> list[dict[str, Any]]:
    """One for each of Gradescope's numbers, or else for each file, or else for each class.

    A test is worth its weight, or one point where no test has a weight.
    """
    is_weighted = any(each.weight for each in tests)
    is_one_file = len({each.name.partition("::")[0] for each in tests}) == 1
    groups = defaultdict(list)
    for test in tests:
        path, *inside = test.name.partition("[")[0].split("::")
        home = inside[0] if is_one_file and inside[1:] else splitext(path)[0]
        groups[str(test.number).partition(".")[0] if test.number else home].append(test)
    points = {
        key: sum((each.weight or 0) if is_weighted else 1 for each in group)
        for key, group in groups.items()
    }
    scored = [key for key in groups if points[key] > 0]
    for key in [each for each in groups if each not in scored]:
        groups[scored[-1]] += groups.pop(key)
    scored.sort(key=lambda key: (0, int(key)) if key.isdecimal() else (1, 0))
    names = [each.name for each in tests]
    return [
        {
            "id": id,
            "title": id.replace("_", " ").capitalize(),
            "points": round(points[key], 2),
            "tests": _patterns({each.name for each in groups[key]}, names),
        }
        for key, id in zip(scored, _ids(scored), strict=True)
    ]


def _ids(keys: list[str]) -> Iterator[str]:
    """`stack` for tests/test_stack and for TestStack, and `q2` for Gradescope's 2."""

    def short(key: str) -> str:
        return "_".join(each for each in _words(key) if each not in ("test", "tests")) or "tests"

    stems = Counter(short(basename(key)) for key in keys)
    seen: Counter[str] = Counter()
    for key in keys:
        id = short(key if stems[short(basename(key))] > 1 else basename(key))
        seen[id] += 1
        yield "q" * id[0].isdigit() + id + f"-{seen[id]}" * (seen[id] > 1)


def _patterns(chosen: Collection[str], names: list[str]) -> list[str]:
    """The folders, files, classes and tests that hold the chosen names and no others."""

    def holders(name: str) -> list[str]:
        plain, bracket, parameters = name.partition("[")
        return list(accumulate([*re.split(r"(?=/|::)", plain), bracket + parameters]))

    mixed = {each for name in names if name not in chosen for each in holders(name)}
    found = (next(each for each in holders(name) if each not in mixed) for name in sorted(chosen))
    return list(dict.fromkeys(found))
