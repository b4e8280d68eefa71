"""Turn the verdicts of a master notebook's tests into each question's checks and score."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from grader.checks.cell_tests import CellVerdict
from grader.checks.scoring import give_partial_credit
from grader.master.model import CellTest, Question
from grader.master.names import parse_cell
from grader.messages import Text, say, verbatim
from grader.results import Check, ExerciseResult, Hint, worst_outcome

_LONGEST_TITLE = 150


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
            words = ast.get_docstring(function) or function.name.removeprefix("test").replace(
                "_", " "
            )
        elif test.style == "doctest":  # Of several statements, any may be the one that fails.
            words = f"`{ast.unparse(tree).replace('`', '')}`" if len(tree.body) == 1 else ""
        else:
            words = ast.get_docstring(tree) or "".join(re.findall(r"\A\s*#+ *(\w.*)", test.code))
    words = " ".join(words.split())
    is_fit = 0 < len(words) <= _LONGEST_TITLE
    return (
        verbatim(words)
        if is_fit
        else say("notebook.visible_test", number=question.tests.index(test) + 1)
    )
