"""What students get of a suite: stubs, the given files and the public tests."""

import ast
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from posixpath import basename, dirname

from grader.assignment import Assignment
from grader.authoring.leaks import SHORTEST_BODY, SHORTEST_SEED, normalised
from grader.authoring.stubs import stub_of
from grader.authoring.suite_files import (
    SETTINGS,
    SuiteFiles,
    may_name_file,
    names_file,
    pytest_settings,
    strings_in,
    words_in,
)
from grader.checks.public import public_source, without_helpers
from grader.errors import InputError
from grader.files import contents_under, matches
from grader.notebooks import as_utf8, source_text

PYTEST_FILES = ("test_*.py", "*_test.py")


@dataclass
class SuiteRelease:
    stubs: dict[str, bytes]
    suite: dict[str, bytes]
    """The public tests with what they need, and the given files."""
    tests: list[str]
    """The files that hold those tests."""
    handouts: dict[str, bytes]
    secrets: dict[str, str]
    """What each file would give away."""

    @property
    def files(self) -> dict[str, bytes]:
        return self.handouts | self.suite | self.stubs

    @property
    def leaks(self) -> list[str]:
        return [
            f"{path} holds {what}. Take it out, or hide it" for path, what in self.secrets.items()
        ]


def suite_release(assignment: Assignment) -> SuiteRelease:
    try:
        return _release(assignment)
    except SyntaxError as error:
        raise InputError(
            f"A file of {assignment.name} is not Python: {error.msg}, in line {error.lineno}: "
            f"{(error.text or '').strip()}. Correct it."
        ) from None


def _release(assignment: Assignment) -> SuiteRelease:
    spec = assignment.spec.suite
    assert spec
    files = SuiteFiles(contents_under(assignment.suite_folder), assignment.solutions()["solution"])
    collected = [path for path in (*files.suite, *files.answers) if matches(path, spec.collect)]
    collected = collected or [path for path in files.modules if is_pytest_file(path)]
    tests = [path for path in collected if path in files.suite]
    left_out = [each for each in spec.left_out if "[" not in each]  # Its other cases still count.
    public, hidden = _split(files, tests, [*spec.hidden, *left_out])

    visible = {path for path in files.suite if not matches(path, spec.hidden)}
    given = [path for path in visible if matches(path, spec.given)]
    public_strings, hidden_strings = strings_in(public), strings_in(hidden)
    data = [
        path
        for path in files.data
        if (path in visible and path not in tests)
        and may_name_file(public_strings, path)
        and (names_file(public_strings, path) or not may_name_file(hidden_strings, path))
    ]
    suite = {path: as_utf8(_closed_up(text, files.text(path))) for path, text in public.items()}
    suite |= {path: files.suite[path] for path in files.suite if path in (*SETTINGS, *given, *data)}
    public_tests = [path for path in collected if path in public or path in files.answers]
    suite |= _settings(files, public_tests, spec.student, pytest_settings(assignment.suite_folder))

    handouts = _handouts(assignment)
    texts = [*map(files.text, {*tests, *files.modules}), *map(source_text, handouts.values())]
    used = words_in(texts)
    stubs = dict.fromkeys(files.reference, b"")
    for path in files.answers:
        stubs[path] = as_utf8(stub_of(files.text(path), path, used, spec.hidden))
    leaks = dict(_leaks(files, handouts | suite | stubs, hidden, given, assignment.seed))
    # The author's own starter may hold whatever code the author means to give.
    stubs |= contents_under(assignment.folder / "starter")
    return SuiteRelease(stubs, suite, public_tests, handouts, leaks)


def is_pytest_file(path: str) -> bool:
    return any(fnmatch(basename(path), each) for each in PYTEST_FILES)


def _split(
    files: SuiteFiles, tests: list[str], patterns: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The code that students get, and the lines that are kept from them, by path."""
    public = {}
    for path in (each for each in tests if not matches(each, patterns)):
        text = files.text(path)
        if not path.endswith(".py"):
            if not any(each.startswith(f"{path}::") for each in patterns):
                public[path] = text
        elif (rest := public_source(text, path, patterns)) == text or "def test" in rest:
            public[path] = rest
    hidden = {path: _taken_from(files.text(path), public.get(path, "")) for path in tests}
    hidden_words = words_in(hidden.values())

    def add_helpers(paths: set[str]) -> None:
        everything = public | files.texts(paths)
        for path in sorted(paths):
            others = words_in(text for each, text in everything.items() if each != path)
            # A hidden test may be one that its class inherits from here.
            methods = [f"{path}::*::{p.split('::')[2]}" for p in patterns if p.count("::") == 2]
            own = [each for each in patterns if "::" in each]
            text = public_source(files.text(path), path, own + methods)
            public[path] = without_helpers(text, hidden_words, others)
            hidden[path] = _taken_from(files.text(path), public[path])

    add_helpers(set(files.set_up_for(public)) - public.keys())
    add_helpers(files.reached_from(public) - public.keys())
    return public, hidden


def _taken_from(whole: str, rest: str) -> str:
    kept = rest.split("\n")
    lines = enumerate(whole.split("\n"))
    return "\n".join("" if kept[at : at + 1] == [line] else line for at, line in lines)


def _closed_up(text: str, whole: str) -> str:
    """Without the gaps that hidden tests left."""
    if text == whole:
        return text
    lines = zip(text.split("\n"), whole.split("\n"), strict=True)
    marked = "".join(f"{line}\n" if line or not was else "\0" for line, was in lines)
    return re.sub(r"(\n*)\0[\0\n]*", r"\1", marked).strip("\n") + "\n"


def _settings(
    files: SuiteFiles, tests: list[str], student: list[str], own: dict[str, str]
) -> dict[str, bytes]:
    """A pytest.ini, if the author's `own` settings would not find the tests and the modules."""
    doctests = [each for each in tests if each not in files.modules]
    unusual = {basename(each) for each in tests if not (each in doctests or is_pytest_file(each))}
    is_flat = not any(map(dirname, [*tests, *student]))
    needed = {
        "pythonpath": [] if is_flat else sorted({dirname(each) or "." for each in [*student, ""]}),
        "python_files": [*PYTEST_FILES, *sorted(unusual)] if unusual else [],
    }
    settings = {key: shlex.join(words) for key, words in needed.items() if words} | own
    if doctests and "--doctest" not in (options := own.get("addopts", "")):
        more = {
            "--doctest-modules" if each.endswith(".py") else f"--doctest-glob={basename(each)}"
            for each in doctests
        }
        settings["addopts"] = f"{options} {shlex.join(sorted(more))}".strip()
    lines = (f"{key} = {value}".replace("\n", "\n    ") for key, value in settings.items())
    return {} if settings == own else {"pytest.ini": "\n".join(["[pytest]", *lines, ""]).encode()}


def _handouts(assignment: Assignment) -> dict[str, bytes]:
    found = {path.name: path.read_bytes() for path in assignment.folder.glob("handout*.md")}
    return {
        name.replace("handout", "README") if len(found) > 1 else "README.md": data
        for name, data in sorted(found.items())
    }


def _leaks(
    files: SuiteFiles,
    released: dict[str, bytes],
    hidden: dict[str, str],
    given: list[str],
    seed: str,
) -> Iterator[tuple[str, str]]:
    """This finds copies, whatever their spacing and comments."""
    answers = dict(each for path in files.answers for each in _bodies(files.text(path)))
    tests = {
        body: f"{name} of {path}"
        for path in hidden
        if path.endswith(".py")
        for body, name in _bodies(files.text(path))
        if name.startswith("test") and body in normalised(hidden[path].split("\n"))
    }
    for path, data in released.items():
        if len(seed) >= SHORTEST_SEED and seed.encode() in data:
            yield path, "the course's seed"
        elif path in files.modules and path not in given and files.is_another_solution(path):
            yield path, "another solution"
        text = normalised(data.decode(errors="replace").splitlines())
        # A public test may do what a hidden one does, with other parameters.
        if path not in hidden:
            yield from ((path, what) for body, what in tests.items() if body in text)
        found = [name for body, name in answers.items() if body in text]
        # The reference may repeat a function that students are given.
        if found and (path not in given or 2 * len(found) > len(answers)):
            yield path, f"the solution's {found[0]}"


def _bodies(source: str) -> Iterator[tuple[str, str]]:
    """The code of each function and method, without its docstring, and its name."""
    try:
        tree, lines = ast.parse(source), source.split("\n")
    except SyntaxError:  # A file of tests that was left out.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            code = node.body[1:] if ast.get_docstring(node) else node.body
            body = normalised(lines[code[0].lineno - 1 : node.end_lineno]) if code else ""
            if len(body) >= SHORTEST_BODY:
                yield body, node.name
