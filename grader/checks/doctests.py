"""Doctests of a student's module. The examples are the reference's, and they are judged here."""

import ast
import doctest
from collections.abc import Iterator, Mapping
from typing import Any

from grader.checks.folder import SharedFolder
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.wire.proxies import is_proxy


def adapt_doctest(
    session: RemoteSession, folder: SharedFolder, reference: Mapping[str, str]
) -> None:
    """`reference` has the text of the reference's modules, by path."""
    find_here = doctest.DocTestFinder.find

    def find(finder: Any, target: Any, *rest: Any, **options: Any) -> list[doctest.DocTest]:
        if not is_proxy(target):
            return find_here(finder, target, *rest, **options)
        if (path := folder.relative(getattr(target, "__file__", None)) or "") not in reference:
            session.doubt("only the doctests of a whole module can be run. Use `doctest.testmod`")
            raise NotImplementedError("these doctests would be the student's own")
        names = {"__name__": target.__name__, **_globals_of(session, target)}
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


def _globals_of(session: RemoteSession, module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in session.exported_by(module, private=True)}


def _docstrings(node: Any, name: str) -> Iterator[tuple[str, str, int]]:
    if text := ast.get_docstring(node, clean=False):
        yield name, text, node.body[0].lineno - 1
    if isinstance(node, ast.Module | ast.ClassDef):
        kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        for each in node.body:
            if isinstance(each, kinds):
                yield from _docstrings(each, f"{name}.{each.name}")
