"""Say what happened to a statement, in words that a beginner can act on."""

import re
import sys
from bisect import bisect
from dataclasses import replace
from difflib import get_close_matches
from functools import cache

from grader.assignment import Limits
from grader.guest.programs import FROM_LACK_OF_INPUT
from grader.messages import Text, say
from grader.results import Cell, Incident, Place
from grader.source import Block, split_blocks, without_comments
from grader.wire.protocol import Accident
from grader.wire.tree import Stopped

OUR_PYTHON = "{}.{}".format(*sys.version_info)

# The first pattern that matches Python's own words gives the advice.
_ERRORS = [
    (r"ModuleNotFoundError: No module named 'google", "runner.colab"),
    (r"ModuleNotFoundError", "runner.no_module"),
    (r"EOFError|StdinNotImplementedError", "runner.input"),
    (r"SystemExit", "runner.exit"),
    (r"FileNotFoundError|OSError: .* not found", "runner.no_file"),
    (r"PermissionError|URLError|ConnectionError|gaierror", "runner.forbidden"),
    (r"UsageError", "runner.magic"),
    (r"NameError", "runner.no_name"),
    (r"KeyError: ", "runner.no_key"),
    (r"RecursionError", "runner.recursion"),
    (r"NotImplementedError$", "runner.placeholder"),
    (r"AssertionError", "runner.assertion"),
    (r"TypeError: .*NoneType", "runner.none"),
    (r"", "runner.error"),
]
_SYNTAX_ERRORS = [
    (r"IndentationError|TabError|.*'return' outside", "runner.indentation"),
    (r".*invalid (non-printable )?character", "runner.character"),
    (r".*expected ':'", "runner.colon"),
    (r".*(never closed|unterminated|unmatched|does not match)", "runner.unclosed"),
    (r".*unicodeescape", "runner.backslash"),
    (r"", "runner.syntax"),
]
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w{1,40})'")
_COMMON_MODULES = "numpy pandas matplotlib scipy sklearn seaborn math random itertools collections"
_MAX_READ = 3000


class Adviser:
    """Remembers what failed, to tell a new mistake from the consequence of an earlier one."""

    def __init__(self, is_script: bool) -> None:
        self._is_script = is_script
        self._lost: dict[str, Place] = {}
        self._blocks_of = cache(split_blocks)  # One long cell may have hundreds of errors.

    def advise(self, problem: Accident, cell: Cell, line: int, source: Place | None) -> Incident:
        return in_helper(problem.helper, self._advise(problem, cell, line, source))

    def _advise(self, problem: Accident, cell: Cell, line: int, source: Place | None) -> Incident:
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
        if undefined and cause:
            advice = say("runner.echo", name=undefined[1], place=cause.in_words(self._is_script))
        elif meant := _module_meant(error):
            advice = say("runner.misspelt_module", name=meant)
        else:
            patterns = _SYNTAX_ERRORS if problem.kind == "syntax" else _ERRORS
            advice = say(next(key for pattern, key in patterns if re.match(pattern, error)))
        if source and source != Place(cell.number, line):
            advice = say("runner.raised_at", place=source.in_words(self._is_script), advice=advice)
        self.note_failure(cell, line)
        return Incident(problem.kind, line, advice, error, is_echo=bool(cause))

    def note_failure(self, cell: Cell, line: int) -> None:
        """Remember the names that the statement at this line would have defined."""
        blocks = self._blocks_of(cell.source)
        above = blocks[: bisect(blocks, line - cell.first_line + 1, key=lambda block: block.line)]
        block = Block(line, above[-1].text[:_MAX_READ] if above else "")
        words = re.findall(r"\w+", without_comments(block.text))
        for name in words if words[:1] in (["import"], ["from"]) else block.names:
            self._lost.setdefault(name, Place(cell.number, line))


def _module_meant(error: str) -> str:
    if not (missing := _NO_MODULE.match(error)):
        return ""
    close = get_close_matches(missing[1].lower(), _COMMON_MODULES.split(), 1, 0.78)
    return close[0] if close and close[0] != missing[1] else ""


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


def explain_stop(stop: Stopped, line: int, seconds: float, limits: Limits) -> Incident:
    advice = say("runner.left_out", why=why_stopped(stop, seconds, limits))
    if stop.timed_out:
        return Incident("timeout", line, advice)
    return Incident("crashed" if stop.cause == "crash" else "limit", line, advice)


def why_stopped(stop: Stopped, seconds: float, limits: Limits) -> Text:
    return {
        "time": say("runner.time", seconds=f"{seconds:.3g}"),
        "waiting": say("runner.waiting"),
        "crash": say("runner.crash"),
        "memory": say("runner.memory", megabytes=limits.memory_mb),
        "disk": say("runner.disk", megabytes=limits.disk_mb),
        "threads": say("runner.threads"),
    }[stop.cause]
