"""Run one test of a master notebook: a cell, a doctest or a function."""

import ast
import dis
import doctest
import io
import math
import re
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from numbers import Real
from types import CodeType
from typing import Any

from grader.checks.cell_globals import CellGlobals
from grader.checks.describing import encodable
from grader.checks.failures import Missing, StudentError, explain, main_error
from grader.checks.precedent import TEST_FILES
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.master.model import CellTest
from grader.master.names import FUNCTIONS, MasterNames, names_in, parse_cell
from grader.results import Failure, Outcome
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped

_MAX_PRINTED, _MAX_REASON, _MAX_SHOWN = 1000, 600, 200_000
_UNITTEST_FAILED = re.compile(r"(?m)^FAILED \((?:failures|errors)=")
# numpy 2 shows `np.float64(0.5)` where numpy 1, in which the test may have been written, has `0.5`.
_NUMPY_SCALAR = re.compile(
    r"\bnp\.(?:(True|False)_|(?:u?int|float|str_)\d*\(('[^'\n]*'|[^()\n]*)\))"
)


@dataclass
class CellVerdict:
    outcome: Outcome = "passed"
    failure: Failure | None = None
    number: float | None = None
    """The one that a cell ended with, which may be partial credit."""
    error: str = ""
    """For the author, if the test's own code or the boundary may be to blame."""


@dataclass(frozen=True)
class Step:
    """A top-level statement of a test."""

    source: str
    code: CodeType
    shows: bool = False
    """It is an expression, whose value counts."""
    is_claim: bool = False
    """It must show `True`, and was made into an `assert` for the sake of the feedback."""


class CellRun:
    def __init__(self, test: CellTest, namespace: CellGlobals, session: RemoteSession) -> None:
        self._test, self._globals, self._session = test, namespace, session
        self._printed, self._warned = io.StringIO(), io.StringIO()
        self.steps_done = -1

    def run(self, cell: int, names: MasterNames, most_steps: float = math.inf) -> CellVerdict:
        """`most_steps` is for a replay, which must stop short of a statement that hung."""
        verdict, error = CellVerdict(), None
        with redirect_stdout(self._printed), redirect_stderr(self._warned), self._session.in_use():
            self._globals.begin(cell, self._test)
            try:
                steps = self._counted(steps_of(self._test), most_steps)
                if self._test.style == "doctest":
                    self._run_doctest(steps)
                else:
                    verdict.number = self._run_code(steps, cell, names)
            except BaseException as raised:
                error = raised
            if not self._session.stopped:
                self.steps_done = -1
                with suppress(Stopped):
                    self._globals.end(has_failed=error is not None)
            found = self._session.found
            # The test may have swallowed either of these.
            if self._session.stopped:
                error = self._session.stopped
            elif error is None and found and not any(found.values()):
                error = Missing(*found) if found.keys() & names.bound_by_program else None
            return verdict if error is None else self._failed(main_error([error]))

    def _counted(self, steps: tuple[Step, ...], most: float) -> Iterator[Step]:
        for self.steps_done, step in enumerate(steps):
            if self.steps_done >= most:
                raise TimeoutError
            yield step

    def _run_code(self, steps: Iterator[Step], cell: int, names: MasterNames) -> float | None:
        value = None
        for step in steps:
            value = eval(step.code, self._globals)
        if self._test.style == "function":
            self._call(cell, names)
        # Any such text fails a cell in nbgrader. Here a mere warning does not.
        words = self._warned.getvalue().strip() if self._test.style == "cell" else ""
        if words and ("stderr" in self._test.code or _UNITTEST_FAILED.search(words)):
            raise AssertionError(words)
        is_number = isinstance(value, Real) and not isinstance(value, bool) and not is_proxy(value)
        return float(value) if is_number else None  # type: ignore[arg-type]

    def _call(self, cell: int, names: MasterNames) -> None:
        (node,) = (each for each in parse_cell(self._test.code).body if isinstance(each, FUNCTIONS))
        function, used = self._globals.pop(node.name), names_in(*node.body)[1]
        arguments: dict[str, Any] = {}
        for name in (each.arg for each in (*node.args.args, *node.args.kwonlyargs)):
            if name == "env":
                arguments[name] = self._globals
            elif name in used and names.sources(name, cell):
                arguments[name] = eval(name, self._globals)
            else:  # Otter passes None for whatever is not defined.
                arguments[name] = self._globals.get(name) if name in used else None
        function(**arguments)

    def _run_doctest(self, steps: Iterator[Step]) -> None:
        """`terse` leaves out what was printed on the way to a value, as by a forgotten `print`."""
        whole = terse = source = ""
        failure: BaseException | None = None
        for step in steps:
            start, source = self._printed.tell(), step.source
            try:
                value = eval(step.code, self._globals)
                value = self._globals.last_claimed if step.is_claim else value
            except AssertionError as error:
                value, failure = self._globals.last_claimed, error
                if not step.is_claim or is_proxy(error) or _is_raised_below(error):
                    raise
            printed = self._printed.getvalue()[start:]
            shown = "" if value is None else f"{value!r}\n"[:_MAX_SHOWN]
            is_silent = source.startswith("assert") or (shown and step.shows)
            whole += printed + shown
            terse += shown if is_silent or _is_assignment(source) else printed + shown
        want = self._test.expected
        if not (_is_same_text(want, whole) or _is_same_text(want, terse)):
            example = doctest.Example(source, _without_numpy(want))
            raise failure or doctest.DocTestFailure(None, example, _without_numpy(whole))  # type: ignore[arg-type]

    def _failed(self, error: BaseException) -> CellVerdict:
        verdict, session = CellVerdict("failed"), self._session
        if type(error) is NameError and session.found.get(error.name or "") is False:
            error = Missing(error.name)
        summary = encodable(f"{type(error).__name__}: {error}")[:_MAX_REASON]
        if explained := explain(error, session.program.explain, self._globals.account()):
            verdict.outcome, verdict.failure = explained
        elif _is_deliberate(error):
            verdict.failure = self._globals.account().of_assertion(error)
        else:
            verdict.failure = self._globals.account().of_odd_answer(error)
            verdict.error = summary
        verdict.error = "; ".join(session.doubts[:1]) or verdict.error
        verdict.failure.printed = encodable(self._printed.getvalue()[:_MAX_PRINTED])
        return verdict


@cache
def steps_of(test: CellTest) -> tuple[Step, ...]:
    """Raises SyntaxError. Each keeps its line number."""
    body, steps = parse_cell(test.code).body, []
    file = f"<cell {test.number} of the master>"
    for node in body:
        source, above = ast.unparse(node), "\n" * (node.lineno - 1)
        is_last = node is body[-1]
        is_expression = isinstance(node, ast.Expr) and (is_last or test.style == "doctest")
        if test.style == "cell":  # Jupyter shows nothing after a semicolon.
            is_expression = is_expression and not test.code.rstrip().endswith(";")
        wants_true = test.style == "doctest" and _without_numpy(test.expected).strip() == "True"
        if is_expression and is_last and wants_true and not source.startswith("print("):
            steps.append(Step(source, compile_test(f"{above}assert {source}", file), True, True))
        elif is_expression and "assert" not in source.partition("(")[0]:
            steps.append(Step(source, compile_test(above + source, file, "eval"), True))
        elif test.style == "doctest" and isinstance(node, ast.For | ast.While | ast.If | ast.With):
            steps.append(Step(source, compile_test(f"{above}{source}\n", file, "single")))
        else:
            steps.append(Step(source, compile_test(above + source, file)))
    return tuple(steps)


def _is_assignment(source: str) -> bool:
    return bool(re.match(r"[\w, ()]+ = ", source))


def _is_same_text(want: str, got: str) -> bool:
    want, got = (
        "\n".join(line.rstrip() for line in _without_numpy(each).strip("\n").split("\n"))
        for each in (want, got)
    )
    if doctest.OutputChecker().check_output(want + "\n", got + "\n", 0):
        return True
    with suppress(ValueError):  # Before 1.14, numpy showed 0.17 as 0.17000000000000001.
        if want == f"{float(got):.17g}" and len(want) > 17:
            return True
    # The master shows what Jupyter showed, which breaks a long list into lines.
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return want.startswith(("[", "(", "{")) and repr(ast.literal_eval(want)) == got
    return False


def _without_numpy(text: str) -> str:
    return _NUMPY_SCALAR.sub(lambda found: found[1] or found[2], text)


def _is_raised_below(error: BaseException) -> bool:
    """Whether a function that the statement called raised it."""
    own = error.__traceback__ and error.__traceback__.tb_next
    return bool(own and own.tb_next)


def _is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` in the tests' own code made it, so that its words are for the student."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or isinstance(error, StudentError):
        return False
    code = last.tb_frame.f_code
    return (
        code.co_filename in TEST_FILES
        and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )
