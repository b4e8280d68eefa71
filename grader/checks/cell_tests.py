"""Run one test of a master notebook: a cell, a doctest or a function. Then score it."""

import ast
import asyncio
import dis
import doctest
import io
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache, partial
from inspect import CO_COROUTINE
from numbers import Real
from types import CodeType
from typing import Any

from grader.checks.cell_globals import CellGlobals
from grader.checks.describing import encodable
from grader.checks.failures import Missing, StudentError, explain, main_error
from grader.checks.precedent import TEST_FILES
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.checks.scoring import give_partial_credit
from grader.master.model import CellTest, Question
from grader.master.names import FUNCTIONS, names_in, parse_cell
from grader.messages import Text, say, verbatim
from grader.results import Check, ExerciseResult, Failure, Hint, Outcome, worst_outcome
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped

_MAX_PRINTED, _MAX_REASON, _MAX_SHOWN = 1000, 600, 200_000
_LONGEST_TITLE = 150
_UNITTEST_FAILED = re.compile(r"(?m)^FAILED \(")
_SHELL_LINE = re.compile(r"(?m)^([ \t]*)(?:(\w+) *= *)?!(?!=|pip|conda)(.+)")
# A bare `%run helper.py` is left to `parse_cell`, which makes an import of it.
_RUN_FILE = re.compile(r"""(?m)^([ \t]*)%run +(?:-i +|(?=\S*\w/))["']?([^\s"']+\.py)["']? *$""")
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
    """An expression's gives its value."""
    is_claim: bool = False
    """It must show `True`, and was made into an `assert` for the sake of the feedback."""

    def run(self, namespace: CellGlobals) -> Any:
        value = eval(self.code, namespace)
        return asyncio.run(value) if self.code.co_flags & CO_COROUTINE else value


class CellRun:
    def __init__(self, test: CellTest, namespace: CellGlobals, session: RemoteSession) -> None:
        self._test, self._globals, self._session = test, namespace, session
        self._printed, self._warned = io.StringIO(), io.StringIO()
        self.steps_done = -1

    def run(self, cell: int, most_steps: float = math.inf) -> CellVerdict:
        """`most_steps` is for a replay, which must stop short of a statement that hung."""
        verdict, error = CellVerdict(), None
        with redirect_stdout(self._printed), redirect_stderr(self._warned), self._session.in_use():
            self._globals.begin(cell, self._test)
            try:
                steps = self._counted(steps_of(self._test), most_steps)
                if self._test.style == "doctest":
                    self._run_doctest(steps)
                else:
                    verdict.number = self._run_code(steps, cell)
            except BaseException as raised:
                error = raised
            if not self._session.stopped:
                self.steps_done = -1
                with suppress(Stopped):
                    self._globals.end(has_failed=error is not None)
            found, names = self._session.found, self._globals.names
            # The test may have swallowed either of these.
            if self._session.stopped:
                error = self._session.stopped
            elif error is None and found and not any(found.values()):
                error = (
                    Missing(*found) if any(names.is_expected(it, cell) for it in found) else None
                )
            return verdict if error is None else self._failed(main_error([error]))

    def _counted(self, steps: tuple[Step, ...], most: float) -> Iterator[Step]:
        for self.steps_done, step in enumerate(steps):
            if self.steps_done >= most:
                raise TimeoutError
            yield step

    def _run_code(self, steps: Iterator[Step], cell: int) -> float | None:
        value = None
        for step in steps:
            value = step.run(self._globals)
        if self._test.style == "function":
            self._call(cell)
        words = self._warned.getvalue().strip() if self._test.style == "cell" else ""
        if words and self._is_complaint(words):
            raise AssertionError(words)
        is_number = isinstance(value, Real) and not isinstance(value, bool) and not is_proxy(value)
        return float(value) if is_number else None  # type: ignore[arg-type]

    def _is_complaint(self, words: str) -> bool:
        """Any text on stderr fails a cell in nbgrader. Here warnings and routine reports pass."""
        if _UNITTEST_FAILED.search(words):
            return True
        # Only the numbers in a routine report, such as its time, differ from the reference's.
        report = f"{self._test.id} reports {re.sub(r'[0-9]+', '', words)}"
        is_routine = self._session.precedent.allows(report, if_unknown=words.endswith("\nOK"))
        return "stderr" in self._test.code and not is_routine

    def _call(self, cell: int) -> None:
        (node,) = (each for each in parse_cell(self._test.code).body if isinstance(each, FUNCTIONS))
        function, used = self._globals.pop(node.name), names_in(*node.body)[1]
        arguments: dict[str, Any] = {}
        for name in (each.arg for each in (*node.args.args, *node.args.kwonlyargs)):
            if name == "env":
                arguments[name] = self._globals
            elif name in used and self._globals.names.sources(name, cell):
                arguments[name] = eval(name, self._globals)
            else:  # Otter passes None for whatever is not defined.
                arguments[name] = self._globals.get(name) if name in used else None
        function(**arguments)

    def _run_doctest(self, steps: Iterator[Step]) -> None:
        """`whole` is what Python's prompt would show.

        `terse` leaves out what was printed on the way to a value, as by a forgotten `print`. Like
        Jupyter, it also shows only the last value, unless an earlier one is False.
        """
        whole = terse = source = ""
        failure: BaseException | None = None
        for step in steps:
            start, source = self._printed.tell(), step.source
            try:
                value = step.run(self._globals)
                value = self._globals.last_claimed if step.is_claim else value
            except AssertionError as error:
                value, failure = self._globals.last_claimed, error
                if not step.is_claim or is_proxy(error) or _is_raised_below(error):
                    raise
            printed = self._printed.getvalue()[start:]
            shown = "" if value is None else f"{value!r}\n"[:_MAX_SHOWN]
            is_silent = source.startswith("assert") or shown
            whole += printed + shown
            terse += "" if is_silent or _is_assignment(source) else printed
            is_last = step is steps_of(self._test)[-1]
            terse += shown if is_last or _without_numpy(shown) == "False\n" else ""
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
    body, steps = parse_cell(_without_shell(test.code)).body, []
    file = f"<cell {test.number} of the master>"
    compiled = partial(compile_test, file=file, flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for node in body:
        source, above = ast.unparse(node), "\n" * (node.lineno - 1)
        is_last = node is body[-1]
        is_expression = isinstance(node, ast.Expr) and (is_last or test.style == "doctest")
        if test.style == "cell":  # Jupyter shows nothing after a semicolon.
            is_expression = is_expression and not test.code.rstrip().endswith(";")
        wants_true = test.style == "doctest" and _without_numpy(test.expected).strip() == "True"
        if is_expression and is_last and wants_true and not source.startswith("print("):
            steps.append(Step(source, compiled(f"{above}assert {source}"), is_claim=True))
        elif is_expression and "assert" not in source.partition("(")[0]:
            steps.append(Step(source, compiled(above + source, mode="eval")))
        elif test.style == "doctest" and isinstance(node, ast.For | ast.While | ast.If | ast.With):
            steps.append(Step(source, compiled(f"{above}{source}\n", mode="single")))
        else:
            steps.append(Step(source, compiled(above + source)))
    return tuple(steps)


def _without_shell(code: str) -> str:
    """With shell lines and `%run` as Python. The command itself then runs in the sandbox."""

    def as_python(line: re.Match[str]) -> str:
        output = f"__import__('subprocess').getoutput({line[3]!r})"
        return line[1] + (f"{line[2]} = {output}.splitlines()" if line[2] else f"print({output})")

    with suppress(SyntaxError):
        ast.parse(code)
        return code
    return _RUN_FILE.sub(r"\1exec(open('\2').read())", _SHELL_LINE.sub(as_python, code))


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
    # The master has what Jupyter showed: a class by its name, and a long list on several lines.
    if got == f"<class '{want}'>":
        return True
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


def score_question(
    question: Question,
    verdicts: Mapping[str, CellVerdict],
    reference: Mapping[str, CellVerdict] | None = None,
) -> ExerciseResult:
    """Of the tests that have a verdict. `reference` has the reference solution's."""
    result = ExerciseResult(0, question.points, "passed")
    for test in (each for each in question.tests if each.id in verdicts):
        verdict = verdicts[test.id]
        title = _title(test, question)
        check = Check(test.id, title, test.hidden, test.points, verdict.outcome, verdict.failure)
        earned = _earned(test, verdict, (reference or {}).get(test.id))
        if verdict.outcome != "passed":
            if test.failure_message:
                words = verbatim(test.failure_message)
                result.hints.append(Hint(f"message:{test.id}", words, not test.hidden))
        elif earned < test.points:
            give_partial_credit(check, earned / test.points)
        elif test.success_message:
            check.title = {key: f"{it} {test.success_message}" for key, it in title.items()}
        result.checks.append(check)

    failed = [check for check in result.checks if check.outcome != "passed"]
    if question.all_or_nothing and failed:
        for check in result.checks:
            check.points = question.points if check is failed[0] else 0
    counted = [check for check in result.checks if check.points or not question.points]
    result.outcome = worst_outcome(counted)
    earned = round(sum(it.points if it.outcome == "passed" else it.earned for it in counted), 2)
    is_full = result.outcome == "passed"
    result.score = question.points if is_full else max(0, min(earned, question.points - 0.01))
    return result


def _earned(test: CellTest, verdict: CellVerdict, reference: CellVerdict | None) -> float:
    """A cell's last number is its score, unless the reference's shows that it is none."""
    if verdict.number is None or not reference or reference.number is None:
        return test.points
    if abs(reference.number - test.points) > 1e-6:
        return test.points
    return min(round(verdict.number, 6), test.points) if verdict.number > 0 else 0


@cache
def _title(test: CellTest, question: Question) -> Text:
    """The author's first words about it, or else its only statement."""
    if test.hidden:
        number = [each for each in question.tests if each.hidden].index(test) + 1
        return say("notebook.hidden_test", number=number)
    words = ""
    with suppress(SyntaxError):
        tree = parse_cell(test.code)
        function = tree.body[0] if test.style == "function" else None
        if isinstance(function, ast.FunctionDef):
            name = function.name.removeprefix("test").replace("_", " ")
            words = ast.get_docstring(function) or name
        elif test.style == "doctest":  # Of several statements, any may be the one that fails.
            words = f"`{ast.unparse(tree).replace('`', '')}`" if len(tree.body) == 1 else ""
        else:
            words = ast.get_docstring(tree) or "".join(re.findall(r"\A\s*#+ *(\w.*)", test.code))
    words = " ".join(words.split())
    if 0 < len(words) <= _LONGEST_TITLE:
        return verbatim(words)
    return say("notebook.visible_test", number=question.tests.index(test) + 1)
