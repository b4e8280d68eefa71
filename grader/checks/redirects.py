"""In the test process, send whatever would run a student's program or text into the sandbox.

`calls` sees what the tests' own code calls. These catch what libraries do on a test's behalf.
"""

import ast
import doctest
import filecmp
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from grader.checks.calls import is_harmless
from grader.checks.folder import SharedFolder
from grader.checks.lending import call_inside
from grader.checks.precedent import TEST_FILES
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.checks.surroundings import ImportPath
from grader.guest.startup.sitecustomize import after_import
from grader.wire.proxies import is_proxy

_COMPARING_PROGRAMS = {"diff", "cmp", "comm", "pytest", "py.test", "unittest", "doctest"}
_BEFORE_A_PROGRAM = {"|", "&&", "||", ";", "-m"}
_PARSERS = ("ast", "grader.checks.rewrite", "importlib._bootstrap")
# A test's own time limit goes by the wall clock, which a busy grader would make unfair.
_SECONDS_OF_SLACK = 3


def redirect(session: RemoteSession, folder: SharedFolder) -> None:
    subprocess.Popen = _as(subprocess.Popen, partial(InnerPopen, session))  # type: ignore[misc]
    os.system = _as(os.system, partial(_system, session))
    after_import("sympy", partial(_parse_inside, session))
    # These would see a file of the suite's as it is on the disk, where it is empty.
    filecmp.cmp = _as(filecmp.cmp, _compare_files)
    after_import("numpy.lib._datasource", _open_as_tests_do)
    after_import("mypy.api", _parse_in_python)
    sys.addaudithook(partial(_refuse_students_code, session, folder))


def _as(original: Any, replacement: Any) -> Any:
    """So that it crosses as the original, and a test can still patch it."""
    replacement.__module__ = original.__module__.replace("posix", "os")
    replacement.__name__ = replacement.__qualname__ = original.__name__
    return replacement


def _compare_files(f1: Any, f2: Any, shallow: bool = True) -> bool:
    return Path(os.fsdecode(f1)).read_bytes() == Path(os.fsdecode(f2)).read_bytes()


def _open_as_tests_do(datasource: Any) -> None:
    datasource._file_openers._file_openers[None] = lambda *rest, **options: open(*rest, **options)  # noqa: PTH123, SIM115


def _parse_in_python(api: Any) -> None:
    """mypy's newer parser opens files by itself. Its cache would lie in the student's folder."""
    run, options = api.run, [f"--cache-dir={os.devnull}"]
    if hasattr(import_module("mypy.options").Options(), "native_parser"):
        options.append("--no-native-parser")
    api.run = lambda args: run([*args, *options])


class InnerPopen:
    """A `Popen` in the sandbox."""

    def __init__(self, session: RemoteSession, /, args: Any, *rest: Any, **options: Any) -> None:
        _refuse_comparing(session, args)
        for name, mode in (("stdin", "rb"), ("stdout", "ab"), ("stderr", "ab")):
            if hasattr(stream := options.get(name), "read") and not session.holds(stream):
                options[name] = _reopened(session, stream, mode)
        start = ImportPath("subprocess", "Popen")
        self._inside = call_inside(session, start, args, *rest, **options)
        self.args = args

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inside, name)

    def __enter__(self) -> "InnerPopen":
        return self

    def __exit__(self, *_: object) -> None:
        self._inside.__exit__(None, None, None)

    def communicate(self, input: Any = None, timeout: float | None = None) -> Any:
        return self._inside.communicate(input, timeout and timeout + _SECONDS_OF_SLACK)

    def wait(self, timeout: float | None = None) -> Any:
        return self._inside.wait(timeout and timeout + _SECONDS_OF_SLACK)


def _reopened(session: RemoteSession, stream: Any, mode: str) -> Any:
    if mode == "rb":
        copy = call_inside(session, ImportPath("tempfile", "TemporaryFile"))
        copy.write(getattr(stream, "buffer", stream).read())
        copy.seek(0)
        return copy
    name = getattr(stream, "name", None)
    is_file = isinstance(name, str | os.PathLike) and not str(name).startswith("<")
    return call_inside(session, ImportPath("io", "open"), name, mode) if is_file else None


def _system(session: RemoteSession, command: str) -> Any:
    _refuse_comparing(session, command)
    return call_inside(session, ImportPath("os", "system"), command)


def _refuse_comparing(session: RemoteSession, command: Any) -> None:
    if isinstance(command, str | os.PathLike):
        command = shlex.shlex(str(command), punctuation_chars=True)
    words = pairwise(["|", *map(str, command)])
    starts = [word for before, word in words if before in _BEFORE_A_PROGRAM]
    if names := _COMPARING_PROGRAMS.intersection(each.rpartition("/")[2] for each in starts):
        session.doubt(f"`{min(names)}` would give its verdict in the sandbox. Compare in Python")
        raise NotImplementedError(f"a test cannot run {min(names)}")


def _parse_inside(session: RemoteSession, sympy: ModuleType) -> None:
    """sympy evaluates any text that it is given in the place of an expression."""
    parse_here = sympy.parse_expr

    def parse_expr(text: str, *rest: Any, **options: Any) -> Any:
        if text.isidentifier() or is_harmless(text):
            return parse_here(text, *rest, **options)
        return call_inside(session, ImportPath("sympy", "parse_expr"), text, *rest, **options)

    for module in (sympy, sympy.parsing, sympy.parsing.sympy_parser):
        vars(module)["parse_expr"] = parse_expr


def _refuse_students_code(
    session: RemoteSession, folder: SharedFolder, event: str, arguments: tuple[Any, ...]
) -> None:
    """The ways to run it that nobody listed."""
    if event == "compile":
        source = arguments[0]
        text = source.decode(errors="replace") if type(source) is bytes else source
        caller = sys._getframe(1)
        if type(text) is not str or caller.f_globals.get("__name__") in _PARSERS:
            return
        texts = [each.strip() for each in session.texts if type(each) is str]
        # As in `map(eval, texts)`, where a mere name would give one of the test's variables.
        is_whole = caller.f_code.co_filename in TEST_FILES and text.strip() in texts
        is_part = any(each in text for each in texts if _may_call(each))
        is_students = (is_whole or is_part) and not is_harmless(text)
    elif event == "exec":  # As of what a loader's `get_code` has compiled.
        file = getattr(arguments[0], "co_filename", "")
        is_students = file.endswith(".py") and folder.relative(file) not in (None, *folder.files)
    elif event == "pickle.find_class":
        is_students = folder.last_read_is_students
    elif event == "ctypes.dlopen":
        is_students = "/" in str(arguments[0]) and folder.relative(arguments[0]) is not None
    else:
        return
    if is_students:
        session.doubt("a library would run the student's text or file here. Call `eval` or `load`")
        raise PermissionError("a test cannot run a student's text outside the sandbox")


def _may_call(text: str) -> bool:
    """A "(" from a student's stack is also in all the code that libraries write for themselves."""
    return "(" in text and any(map(str.isalpha, text)) and not is_harmless(text)


def adapt_doctest(
    session: RemoteSession, folder: SharedFolder, reference: Mapping[str, str]
) -> None:
    """The examples come from the `reference`'s modules, by path, and are judged here."""
    find_here = doctest.DocTestFinder.find

    def find(finder: Any, target: Any, *rest: Any, **options: Any) -> list[doctest.DocTest]:
        if not is_proxy(target):
            return find_here(finder, target, *rest, **options)
        if (path := folder.relative(getattr(target, "__file__", None)) or "") not in reference:
            session.doubt("only the doctests of a whole module can be run. Use `doctest.testmod`")
            raise NotImplementedError("these doctests would be the student's own")
        own = session.exported_by(target, private=True)
        names = {"__name__": target.__name__, **{name: getattr(target, name) for name in own}}
        names |= options.get("extraglobs") or {}
        parser, file = doctest.DocTestParser(), str(folder.real / path)
        return [
            parser.get_doctest(text, names, name, file, line)
            for name, text, line in sorted(_docstrings(ast.parse(reference[path]), target.__name__))
        ]

    def compile_example(source: str, file: str, mode: str, flags: int, _: bool) -> Any:
        return compile_test(source, file, mode, flags)

    # Under `testmod` and `DocTestSuite` a failure is only printed and counted. This keeps it too.
    def noting(report: Any, error: Any) -> Any:
        def note(runner: Any, out: Any, *details: Any) -> None:
            session.failed_example = session.failed_example or error(*details)
            report(runner, out, *details)

        return note

    runner: Any = doctest.DocTestRunner
    runner.report_failure = noting(runner.report_failure, doctest.DocTestFailure)
    runner.report_unexpected_exception = noting(
        runner.report_unexpected_exception, doctest.UnexpectedException
    )
    doctest.DocTestFinder.find = find  # type: ignore[method-assign,assignment]
    vars(doctest)["compile"] = compile_example


def _docstrings(node: Any, name: str) -> Iterator[tuple[str, str, int]]:
    if text := ast.get_docstring(node, clean=False):
        yield name, text, node.body[0].lineno - 1
    if isinstance(node, ast.Module | ast.ClassDef):
        kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        for each in node.body:
            if isinstance(each, kinds):
                yield from _docstrings(each, f"{name}.{each.name}")
