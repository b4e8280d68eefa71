"""Say what an error means, and what happened to a statement, in words for a beginner."""

import re
import sys
from bisect import bisect
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING

from grader.guest.programs import FROM_LACK_OF_INPUT
from grader.messages import Text, joined, say
from grader.results import Cell, Incident, Place
from grader.source import Block, split_blocks, without_comments
from grader.wire.tree import Stopped

if TYPE_CHECKING:  # Students' checkers carry this module, and not those.
    from grader.assignment import Limits
    from grader.wire.protocol import Accident

OUR_PYTHON = "{}.{}".format(*sys.version_info)

# In each list, the first pattern that matches Python's own words counts.
_MEANINGS = [
    (r"NotImplementedError$", "errors.placeholder"),
    (r"NameError: name '(?i:true|false|none|null)'", "errors.capital"),
    (r"NameError: name", "errors.no_name"),
    (r"UnboundLocalError", "errors.unbound"),
    (r"ModuleNotFoundError", "errors.no_module"),
    (r"ImportError: cannot import name|AttributeError: module", "errors.not_in_module"),
    (r"FileNotFoundError|OSError: .* not found", "errors.no_file"),
    (r"EOFError: EOF when reading a line", "errors.no_input"),
    (r"RecursionError", "errors.recursion"),
    (r"(Type|Attribute)Error: .*NoneType", "errors.none"),
    (r"(Type|Attribute)Error: .*\bellipsis", "errors.ellipsis"),
    (r"TypeError: '([a-z.\d]+|DataFrame|Series)' object is not callable", "errors.value_called"),
    (r"TypeError: .* object is not callable", "errors.not_callable"),
    (r"TypeError: \w+\.\w+\(\) takes \d+ positional", "errors.no_self"),
    (r"TypeError: .*(positional|keyword) argument", "errors.arguments"),
    (r"TypeError: \w+\(\) takes no arguments", "errors.no_init"),
    (r"(Type|Attribute)Error: .*('(\w*function\w*|method)'|type method)", "errors.uncalled"),
    (r"TypeError: (unsupported .* for \^=?: .*'float'|ufunc 'bitwise_xor')", "errors.caret"),
    (r"TypeError: (unsupported operand|can only concat|can't multiply seq)", "errors.operands"),
    (r"TypeError: .* not supported between", "errors.operands"),
    (r"\w*UFunc\w*Error: Cannot cast ufunc '\w+' output", "errors.cast"),
    (r"TypeError", "errors.type"),
    (r"AttributeError: .* has no attribute", "errors.no_attribute"),
    (r"KeyError: ", "errors.no_key"),
    (r"IndexError: .*out.of.(range|bounds)", "errors.index"),
    (r"ZeroDivisionError: .*by zero", "errors.zero"),
    (r"(Value|Runtime)Error: .*(not aligned|broadcast|core dimension|mat1 and)", "errors.shapes"),
    (r"ValueError: The truth value of", "errors.ambiguous"),
    (r"ValueError: (invalid literal for int|could not convert string)", "errors.no_number"),
    (r"ValueError: (too many|not enough) values to unpack", "errors.unpacking"),
    (r"StopIteration$", "errors.exhausted"),
]
_SYNTAX_ERRORS = [
    (r"IndentationError|TabError|.*'return' outside", "errors.indentation"),
    (r".*invalid (non-printable )?character", "errors.character"),
    (r".*expected ':'", "errors.colon"),
    (r".*meant '=='", "errors.equals"),
    (r".*(never closed|unterminated|unmatched|does not match)", "errors.unclosed"),
    (r".*unicodeescape", "errors.backslash"),
    (r"", "errors.syntax"),
]
# These are not said of an error in a test, which may have staged it.
_OF_STATEMENTS = [
    (r"ModuleNotFoundError: No module named 'google", "runner.colab"),
    (r"EOFError|StdinNotImplementedError", "runner.input"),
    (r"SystemExit", "runner.exit"),
    (r"(FileNotFound|OS)Error: (.*: ['\"]|(?=.* not found))([/~]|[A-Za-z]:)", "runner.no_file"),
    (r"PermissionError|URLError|ConnectionError|gaierror", "runner.forbidden"),
    (r"UsageError", "runner.magic"),
    (r"AssertionError", "runner.assertion"),
]
_UNREADABLE_FILE = re.compile(r"(Syntax|Indentation|Tab)Error: .*line \d+")
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w{1,40})'")
_COMMON_MODULES = """numpy pandas matplotlib scipy sklearn seaborn math random itertools collections
    functools datetime string threading statistics"""
_MAX_READ = 3000


def meaning(error: str, *, is_syntax: bool = False) -> Text | None:
    """Of Python's own words, such as "KeyError: 'a'". None where only a guess could be made."""
    if missing := _NO_MODULE.match(error):
        close = get_close_matches(missing[1].lower(), _COMMON_MODULES.split(), 1, 0.78)
        if close and close[0] != missing[1]:
            return say("errors.misspelt_module", name=close[0])
    is_syntax = is_syntax or bool(_UNREADABLE_FILE.match(error))
    return _first_match(_SYNTAX_ERRORS if is_syntax else _MEANINGS, error)


def _first_match(patterns: list[tuple[str, str]], error: str) -> Text | None:
    return next((say(key) for pattern, key in patterns if re.match(pattern, error)), None)


class Adviser:
    """Remembers what failed, to tell a new mistake from the consequence of an earlier one."""

    def __init__(self, is_script: bool) -> None:
        self._is_script = is_script
        self._lost: dict[str, Place] = {}
        self._blocks_of = cache(split_blocks)  # One long cell may have hundreds of errors.

    def advise(self, problem: "Accident", cell: Cell, line: int, source: Place | None) -> Incident:
        return in_helper(problem.helper, self._advise(problem, cell, line, source))

    def _advise(self, problem: "Accident", cell: Cell, line: int, source: Place | None) -> Incident:
        if problem.kind == "shell":
            return Incident("skipped", line, say("runner.shell"))
        if problem.kind == "flood":
            return Incident("limit", line, say("runner.flood"))
        if problem.kind == "unused":
            return Incident("skipped", line, say("runner.unused", name=problem.message))
        if problem.kind == "syntax" and problem.error_type == "NewerSyntax":
            self.note_failure(cell, line)
            advice = say("runner.newer_python", needed=problem.message, ours=OUR_PYTHON)
            return Incident("newer_python", line, advice)
        error = ": ".join(filter(None, (problem.error_type, problem.message)))
        undefined = _UNDEFINED.match(problem.message)
        cause = self._lost.get(undefined[1]) if undefined else None
        lost = self.note_failure(cell, line)
        if undefined and cause:
            advice = say("runner.echo", name=undefined[1], place=cause.in_words(self._is_script))
        elif whole := _first_match(_OF_STATEMENTS, error):
            advice = whole
        else:
            advice = meaning(error, is_syntax=problem.kind == "syntax") or say("runner.error")
            if problem.kind == "error" and not lost:
                advice = joined([advice, say("runner.only_this")])
        if source and source != Place(cell.number, line):
            advice = say("runner.raised_at", place=source.in_words(self._is_script), advice=advice)
        return Incident(problem.kind, line, advice, error, is_echo=bool(cause))

    def note_failure(self, cell: Cell, line: int) -> list[str]:
        """Remember and return the names that the statement at this line would have defined."""
        blocks = self._blocks_of(cell.source)
        above = blocks[: bisect(blocks, line - cell.first_line + 1, key=lambda block: block.line)]
        block = Block(line, above[-1].text[:_MAX_READ] if above else "")
        words = re.findall(r"\w+", without_comments(block.text))
        names = words if words[:1] in (["import"], ["from"]) else block.names
        for name in names:
            self._lost.setdefault(name, Place(cell.number, line))
        return names


def excuse_lack_of_input(cells: list[Cell]) -> list[Cell]:
    """For a program that tests run with input, arguments or files, of which its first run had none.

    From the first error that may come of that, errors are shown as notes rather than as mistakes.
    """
    is_excused = False

    def excused(incident: Incident) -> Incident:
        nonlocal is_excused
        is_excused |= bool(FROM_LACK_OF_INPUT.match(incident.error))
        if is_excused and incident.kind == "error":
            return replace(incident, kind="skipped", advice=say("runner.no_input_yet"))
        return incident

    return [replace(cell, incidents=list(map(excused, cell.incidents))) for cell in cells]


def in_helper(place: str, incident: Incident) -> Incident:
    if not place:
        return incident
    return replace(incident, advice=say("runner.in_helper", place=place, advice=incident.advice))


def explain_stop(stop: Stopped, line: int, seconds: float, limits: "Limits") -> Incident:
    advice = say("runner.left_out", why=why_stopped(stop, seconds, limits))
    if stop.timed_out:
        return Incident("timeout", line, advice)
    return Incident("crashed" if stop.cause == "crash" else "limit", line, advice)


def why_stopped(stop: Stopped, seconds: float, limits: "Limits") -> Text:
    return {
        "time": say("runner.time", seconds=f"{seconds:.3g}"),
        "waiting": say("runner.waiting"),
        "crash": say("runner.crash"),
        "memory": say("runner.memory", megabytes=limits.memory_mb),
        "disk": say("runner.disk", megabytes=limits.disk_mb),
        "threads": say("runner.threads"),
    }[stop.cause]
