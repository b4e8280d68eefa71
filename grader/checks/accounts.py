"""Put a failed test into words: the call, what was expected, what came, and how they differ."""

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from traceback import walk_tb
from types import ModuleType
from typing import Any

from grader.checks.claims import FailedClaim, called, claim_of, expects_error
from grader.checks.describing import (
    Comparer,
    describe,
    encodable,
    is_small_frame,
    library_of,
    shortened,
    side_by_side,
    text_difference,
)
from grader.messages import Text, joined, say
from grader.results import Excerpt, Failure
from grader.runner.advice import meaning
from grader.wire.tree import Stopped

_MAX_WORDS = 600
_MAX_INLINE = 45
_MAX_VALUES = 3
_SHARED = (type(None), bool, int, str, tuple, type(...))
"""Anything may hold the very same None or 1 by chance."""
_TESTING_LIBRARIES = {"unittest", "numpy", "pandas", "torch", "nose", "_pytest", "sklearn"}
_EQUALS = re.compile(r"(?i)(?!.*(?:not|count|greater|less)).*(?:equals?|close)|assertIs")
_ROUGH = re.compile(r"(?i)close|almost|approx|frame|series")
_STRICT = re.compile(r"^assert(?!Almost|Sequence)[A-Z]|frame|series")
_SOUNDS_EXPECTED = re.compile(r"(?i)expect|want|desired|correct|solution|^(?:exp|ref|true)(?:_|$)")
_TESTS_OWN = re.compile(r"""(?<![\w.'"])(?:student|self)\.""")
_CLASS = re.compile(r"<class '(?:[\w<>]+\.)*(\w+)'>")
_NOT_RAISED = re.compile(r"DID NOT RAISE (?:any of )?(.+)|([\w(), ]+) not raised")
_NOT_WARNED = re.compile(r"DID NOT WARN.*?(\w*Warning)|(\w+) not triggered", re.DOTALL)
_OTHER_WORDS = re.compile(
    r"""(?s)Regex pattern did not.*?[Rr]egex: ([^\n]*)|(".*?") does not match"""
)
# What unittest's other methods claim, by the end of their names.
_CLAIMS = {
    "True": "{}",
    "False": "not {}",
    "IsNone": "{} is None",
    "IsNotNone": "{} is not None",
    "IsNot": "{} is not {}",
    "NotEqual": "{} != {}",
    "In": "{} in {}",
    "NotIn": "{} not in {}",
    "Less": "{} < {}",
    "LessEqual": "{} <= {}",
    "Greater": "{} > {}",
    "GreaterEqual": "{} >= {}",
    "IsInstance": "isinstance({}, {})",
    "CountEqual": "sorted({}) == sorted({})",
}


@dataclass
class Call:
    """One that a test made on the student's code."""

    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    result: Any = ...
    """What it returned or raised. `...` until then."""

    @property
    def makes_an_object(self) -> bool:
        return self.name == type(self.result).__name__


@dataclass
class Account:
    """It knows the last calls that the test made, and the student's names that it looked up."""

    calls: Sequence[Call] = ()
    names: Collection[str] = ()
    values: Collection[Any] = ()
    """Of those names, where they are known."""

    def __post_init__(self) -> None:
        self._streams = _streams_of(self.calls)
        # A library that runs in the sandbox, as `subprocess` does, is called in the same way.
        if not any(call.name.partition(".")[0] in self.names for call in self.calls):
            self.calls = self.calls[-1:] if self.calls and "." not in self.calls[-1].name else ()

    def names_in(self, error: BaseException) -> list[str]:
        """The student's names that the failed claim mentions."""
        claim = claim_of(error)
        return sorted(_words_in(claim.test).intersection(self.names)) if claim else []

    def of_error(self, error: BaseException) -> Text:
        """The student's own code raised."""
        words, claim = describe(error), claim_of(error)
        call = next((each for each in self.calls if each.result is error), None)
        raised = say("checks.raised", error=words)
        # Their `__eq__` is seldom to blame if it fails on a None, and it saw only a stand-in.
        if claim and any(claim.values.get(it, ...) is None for it in _compared(claim.test)[0]):
            with suppress(Exception, Stopped):
                if failure := self._of_comparison(claim, has_raised=True):
                    return failure.reason
        if call:
            raised = say("differences.call_raised", call=_written(call), error=words)
        elif claim and not getattr(error, "place", None):  # No line of theirs was running.
            raised = _could_not_run(claim, words) or raised
        said = [raised, *filter(None, [meaning(words)])]
        if claim and expects_error(claim.test):
            expected = (_one_line(ast.unparse(each)) for each in _arguments(claim.test)[:1])
            said += (say("differences.other_error", error=each) for each in expected)
        return joined(said)

    def of_stop(self, why: Text) -> Text:
        """The test met a limit, or Python crashed."""
        if self.calls and self.calls[-1].result is ...:
            return say("differences.stopped", call=_written(self.calls[-1]), why=why)
        return why

    def of_assertion(self, error: BaseException) -> Failure:
        words, claim = encodable(str(error)).strip(), claim_of(error)
        if _is_a_librarys(error):
            if unmet := _unmet_expectation(words, error):
                return self._failure([unmet])
            words = _authors_words(claim) if claim else words
        failure = None
        with suppress(Exception, Stopped):  # Feedback on an odd value must not cost a grade.
            failure = claim and (self._of_comparison(claim) or self._of_condition(claim))
        failure = failure or self._failure([] if words else [say("checks.wrong")])
        if words:  # The author's own come first, in a line to themselves.
            lead = say("differences.test_says", words=words[:_MAX_WORDS])
            failure.reason = {
                key: f"{lead[key]}\n{it}".strip() for key, it in failure.reason.items()
            }
        return failure

    def of_odd_answer(self, error: BaseException) -> Failure:
        """The test's own code raised, as it may when an answer has the wrong type or shape."""
        words, claim = describe(error), claim_of(error)
        said = [say("checks.odd_answer", error=words)]
        with suppress(Exception, Stopped):
            if claim and (failure := self._of_comparison(claim, has_raised=True)):
                return failure
            if claim and (odd := _could_not_run(claim, words)):
                said = [odd, *_stated(self._values([claim.unfinished()], claim))]
        # Most meanings send the student to the line that raised, which here is not theirs.
        if re.search("not callable|NoneType|ellipsis|type method|'method'", words):
            said += filter(None, [meaning(words)])
        return self._failure(said)

    def of_example(self, source: str, want: str, got: str) -> Failure:
        """A doctest's example printed something else."""
        want, got, code = want.rstrip("\n"), got.rstrip("\n"), _one_line(source)
        if want.startswith("Traceback"):
            if not got.startswith("Traceback"):
                error = want.rpartition("\n")[2].partition(":")[0]
                return self._failure([say("differences.example_raises", code=code, error=error)])
            want, got = want.rpartition("\n")[2], got.rpartition("\n")[2]
        shown = {"expected": shortened(want), "got": shortened(got)}
        if "\n" in want + got or max(len(want), len(got)) > _MAX_INLINE:
            said = [say("differences.unexpected", code=code), text_difference(want, got)]
            return self._failure(said, _both(want, got))
        key = "differences.example" if want and got else "differences.example_none"
        said = [say(key if want else "differences.example_extra", code=code, **shown)]
        if "".join(want.split()) == "".join(got.split()) and want != got:
            said.append(text_difference(want, got))
        return self._failure(said)

    def _of_condition(self, claim: FailedClaim) -> Failure | None:
        test = claim.decisive()
        is_method = _is_assertion(test)
        operands = _arguments(test) if is_method else [test]
        if isinstance(test, ast.Constant) or not all(each in claim.values for each in operands):
            return None  # Something that it called failed, and has said why.
        values = self._values(operands, claim)
        said = _stated(values)
        is_lone = self._telling_parts(operands[0], claim) == operands[:1]
        if called(test) in ("isinstance", "assertIsInstance") and len(_arguments(test)) > 1:
            got, kind = map(claim.values.get, _arguments(test)[:2])
            said[1:] = [say("differences.type", got=describe(type(got)), expected=describe(kind))]
        elif is_lone and (called(test) == "assertFalse" or not is_method):
            code, value = values.popitem()
            key = "differences.not_false" if is_method else "differences.not_true"
            return self._failure([say(key, code=code, value=value)])
        else:
            condition = _one_line(_as_condition(test))
            key = (
                "differences.failed" if is_method and called(test) in condition else "checks.untrue"
            )
            said.insert(0, say(key, comparison=condition))
        return self._failure(said)

    def _of_comparison(self, claim: FailedClaim, *, has_raised: bool = False) -> Failure | None:
        test = claim.decisive()
        sides, comparer = _compared(test)
        if len(sides) != 2 or not all(each in claim.values for each in sides):
            return None
        theirs = self._students_side(sides, claim)
        mine, other = sides[::-1] if theirs == 1 else sides
        got, expected = claim.values[mine], claim.values[other]
        if library_of(expected) == "_pytest":  # It is an `approx`.
            expected, comparer = expected.expected, Comparer(is_loose=True, is_rough=True)
        elif library_of(claim.values.get(test)) != "builtins" and not has_raised:
            comparer.is_loose = True  # It was made item by item, as in `(a == 0).all()`.
        code, shown = self._source(mine, claim), side_by_side(expected, got)
        difference = None
        with suppress(Exception):  # Not every pair can be compared.
            difference = None if code.endswith(".shape") else comparer.difference(expected, got)
        if has_raised and not difference:
            return None
        look_alike = shown["got"] == shown["expected"] and not library_of(got)  # Of their class.
        advice = [say("differences.own_equality")] if look_alike else []
        if theirs is None:
            second = self._source(other, claim)
            values = {code: shown["got"], second: shown["expected"]}
            said = [say("differences.unequal", code=code, other=second), *_stated(values)]
            return self._failure(said + advice)
        is_long = max(map(len, shown.values())) > _MAX_INLINE or shown["got"] == shown["expected"]
        is_about = comparer.is_rough and comparer.is_loose
        key = "differences.about" if is_about else "differences.should_be"
        raised = [it.result for it in self.calls[-1:] if issubclass(type(it.result), BaseException)]
        if type(got) is str and got in map(str, raised):
            key = "differences.message"
        elif is_long:
            key = "differences.unexpected"
        said = [say(key, code=code, **shown)]
        if got is None and self._call_at(mine, claim):
            difference = say("differences.none")
        both = _both(_table(expected) or shown["expected"], _table(got) or shown["got"])
        said += filter(None, [difference])
        return self._failure(said + advice, both if is_long else [])

    def _students_side(self, sides: list[ast.expr], claim: FailedClaim) -> int | None:
        """Tests put the expected value on either side. None where nothing tells which."""
        theirs = {*self.names, *(call.name.rpartition(".")[2] for call in self.calls)}
        last = self.calls[-1].result if self.calls else object()
        is_common = type(last) in _SHARED and not all(isinstance(side, ast.Name) for side in sides)
        # An object that the test has just made may well be the expected one.
        if is_common or (self.calls and self.calls[-1].makes_an_object):
            last = object()
        own = {id(last), *(id(each) for each in self.values if type(each) not in _SHARED)}
        words = [_words_in(side) for side in sides]
        parts = [[side, *_variables_in(side)] for side in sides]
        for signs in (
            [bool(each) for each in words],
            [not theirs.isdisjoint(each) for each in words],
            [not any(map(_SOUNDS_EXPECTED.search, each)) for each in words],
            [library_of(claim.values[side]) != "_pytest" for side in sides],
            [any(id(claim.values.get(it, ...)) in own for it in each) for each in parts],
            [len(each) > 1 for each in parts],
        ):
            if signs.count(True) == 1:
                return signs.index(True)
        return None

    def _call_at(self, node: ast.expr, claim: FailedClaim) -> Call | None:
        """The call on the student's code that gave this part its value."""
        value = claim.values[node]
        for call in reversed(self.calls):
            is_named = called(node) == call.name.rpartition(".")[2]
            # A later call may have changed the value since.
            is_unique = call is self.calls[-1] and type(value) not in _SHARED
            if call.result is value and (is_named or is_unique):
                return call
        return None

    def _source(self, node: ast.expr, claim: FailedClaim) -> str:
        call = self._call_at(node, claim)
        is_plain = call and "." not in call.name
        return _written(call) if call and is_plain else _one_line(ast.unparse(node))

    def _values(self, nodes: list[ast.expr], claim: FailedClaim) -> dict[str, str]:
        parts = [part for each in nodes for part in self._telling_parts(each, claim)][:_MAX_VALUES]
        return {self._source(part, claim): describe(claim.values[part]) for part in parts}

    def _telling_parts(self, node: ast.expr, claim: FailedClaim) -> list[ast.expr]:
        """The operands whose values are not plain from the source."""
        kind = type(claim.values.get(node))
        is_question = isinstance(node, ast.Call) and kind is bool and not self._call_at(node, claim)
        is_operation = isinstance(node, ast.Compare | ast.BoolOp | ast.UnaryOp)
        if node not in claim.values or is_question or is_operation:
            inner: Any = ast.iter_child_nodes(node)
            return [part for each in inner for part in self._telling_parts(each, claim)]
        is_code = issubclass(kind, type | ModuleType) or kind.__name__ in ("generator", "function")
        return [node] if _words_in(node) - {"self", "student"} and not is_code else []

    def _failure(self, said: list[Text], excerpts: Sequence[Excerpt] = ()) -> Failure:
        """Adds the calls that led an object to its state, or else the last if it is not quoted."""
        calls, quoted = self.calls, joined(said)["en"].replace('"', "'")
        if len(calls) > 1 and "." in calls[-1].name:
            lines = (f"{_written(call)}  →  {describe(call.result)}" for call in calls)
            excerpts = [*excerpts, Excerpt(say("differences.calls"), "\n".join(lines))]
        elif calls and _written(calls[-1]) not in quoted:
            said = [*said, _outcome(calls[-1])]
        for call in calls[-1:]:
            label = say("differences.given_table", name=call.name)
            tables = filter(is_small_frame, call.arguments)
            excerpts = [*excerpts, *(_excerpt(label, _table(each)) for each in tables)]
        return Failure(joined(said), transcript=[*excerpts, *self._streams])


def _streams_of(calls: Sequence[Call]) -> list[Excerpt]:
    """The input and the error output of the last program that the test ran with `subprocess`."""
    run = next((it for it in reversed(calls) if it.name == "Popen.communicate"), None)
    if not (run and type(run.result) is tuple):
        return []
    streams = {"checks.run_stdin": run.arguments[:1], "checks.run_stderr": run.result[1:2]}
    texts = {
        key: each.decode(errors="replace") if type(each) is bytes else each
        for key, given in streams.items()
        for each in given
        if type(each) in (str, bytes) and each
    }
    # A traceback says most at its end.
    ends = {key: text.rstrip()[-_MAX_WORDS:] for key, text in texts.items()}
    return [Excerpt(say(key), shortened(text, _MAX_WORDS)) for key, text in ends.items()]


def _stated(values: dict[str, str]) -> list[Text]:
    """Each piece of code with its value, unless that would only repeat it."""
    return [
        say("differences.is", code=code, value=value)
        for code, value in values.items()
        if value not in (code, f"<{code.partition('(')[0]} object>")
    ]


def _could_not_run(claim: FailedClaim, error: str) -> Text | None:
    if not claim.values or _is_assertion(part := claim.unfinished()):
        return None
    return say("differences.odd_claim", code=_one_line(ast.unparse(part)), error=error)


def _is_a_librarys(error: BaseException) -> bool:
    """Whether a testing library wrote its message, rather than the test's author."""
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    return bool(modules) and modules[-1].partition(".")[0] in _TESTING_LIBRARIES


def _unmet_expectation(message: str, error: BaseException) -> Text | None:
    """For `pytest.raises`, `assertRaises` and their like."""
    if found := _NOT_RAISED.match(_CLASS.sub(r"\1", message)):
        return say("differences.not_raised", error=shortened(found[1] or found[2]))
    if found := _NOT_WARNED.match(message):
        return say("differences.not_warned", warning=found[1] or found[2])
    if (found := _OTHER_WORDS.match(message)) and error.__context__:
        pattern, raised = shortened(found[1] or found[2]), describe(error.__context__)
        return say("differences.other_words", pattern=pattern, error=raised)
    return None


def _authors_words(claim: FailedClaim) -> str:
    if not isinstance(test := claim.test, ast.Call):
        return ""
    given = [each.value for each in test.keywords if each.arg in ("msg", "err_msg")]
    template = _CLAIMS.get(called(test).removeprefix("assert"), "{}{}")
    words = (claim.values.get(each) for each in given + test.args[template.count("{}") :])
    return next((encodable(each).strip() for each in words if type(each) is str), "")


def _compared(test: ast.expr) -> tuple[list[ast.expr], Comparer]:
    """The two things that it claims to be equal, if it does."""
    match test:
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            return [left, right], Comparer()
        case ast.Compare(
            ast.Call(_, [ast.BinOp(left, ast.Sub(), right)]) as gap, [ast.Lt() | ast.LtE()]
        ) if called(gap) in ("abs", "fabs"):
            return [left, right], Comparer(is_loose=True, is_rough=True)
        case ast.Call(function, arguments) if _EQUALS.fullmatch(name := called(test)):
            if len(arguments) == 1 and isinstance(function, ast.Attribute):
                return [function.value, *arguments], Comparer()
            is_loose = not _STRICT.search(name)
            return arguments[:2], Comparer(is_loose, bool(_ROUGH.search(name)))
    return [], Comparer()


def _is_assertion(node: ast.expr) -> bool:
    return called(node).startswith("assert")


def _arguments(node: ast.expr) -> list[ast.expr]:
    return node.args if isinstance(node, ast.Call) else []


def _as_condition(test: ast.expr) -> str:
    template = _CLAIMS.get(called(test).removeprefix("assert"), "")
    if isinstance(test, ast.Call) and 0 < template.count("{}") <= len(test.args):
        simple = ast.Name | ast.Constant | ast.Call | ast.Attribute | ast.Subscript | ast.List
        forms = ("{}" if isinstance(each, simple) else "({})" for each in test.args)
        return template.format(*map(str.format, forms, map(ast.unparse, test.args)))
    return ast.unparse(test)


def _words_in(node: ast.expr) -> set[str]:
    words = (getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node))
    return set(filter(None, words))


def _variables_in(node: ast.expr) -> list[ast.Name]:
    """Not the functions that it calls, nor the modules that hold them."""
    calls = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    skipped = {part for each in calls for part in ast.walk(each)}
    return [each for each in ast.walk(node) if isinstance(each, ast.Name) and each not in skipped]


def _one_line(source: str) -> str:
    """A test says `student.mean` or `self.stack` where a student would say `mean` or `stack`."""
    return shortened(_TESTS_OWN.sub("", source.strip().replace("\n", "; ")))


def _written(call: Call) -> str:
    arguments = [describe(each, all_digits=True) for each in call.arguments]
    arguments += (f"{name}={describe(it, all_digits=True)}" for name, it in call.options.items())
    return shortened(f"{call.name}({', '.join(arguments)})", 300)


def _outcome(call: Call) -> Text:
    is_error = issubclass(type(call.result), BaseException)
    if call.makes_an_object:
        return say("differences.made", call=_written(call))
    key = "differences.last_raised" if is_error else "differences.last_call"
    return say(key, call=_written(call), value=describe(call.result))


def _table(value: Any) -> str:
    if library_of(value) == "pandas" and hasattr(value, "to_string"):
        return str(value.to_string(max_rows=8))
    return ""


def _both(expected: str, got: str) -> list[Excerpt]:
    both = [_excerpt(say("checks.run_expected"), expected), _excerpt(say("checks.run_got"), got)]
    return both if expected != got else []


def _excerpt(label: Text, text: str) -> Excerpt:
    return Excerpt(label, encodable(text[:_MAX_WORDS] + "…" * (len(text) > _MAX_WORDS)))
