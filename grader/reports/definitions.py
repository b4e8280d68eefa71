"""Find where the student's code defines a name, and which error kept it from doing so.

This reads the text and runs nothing. Where the text leaves doubt, it finds nothing.
"""

import builtins
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from keyword import iskeyword

from grader.messages import say
from grader.results import Cell, Incident, Place
from grader.source import Block, split_blocks, without_strings_and_comments

_MAX_READ = 20_000
_MAX_FOLLOWED = 40
_COMPOUND = re.compile(r"(?:if|try|with|for|while)\b")
_FUNCTION = re.compile(r"@|(?:async +)?def |class ")
_METHOD = re.compile(r"(?m)^[ \t]+(?:async +)?def +(\w+)")
_IMPORT = re.compile(r"(?:from +[\w.]+ +)?import\b([^;]*)")
_UPDATE = re.compile(r"(\w+) *[-+*/]=")
_READ = re.compile(r"(?<![\w.])[^\W\d]\w*")
_BINDS_LOCALS = re.compile(r"(?m)\b(?:def|lambda|for|as) [^\n:]*?(?::| in |$)|^[\w\t ,()*]*=(?!=)")
_HEADER = re.compile(r"(?m)^ *(?:class .*|(?:async +)?def \w+\([^()]*\).*):$")
_PLACEHOLDER = re.compile(
    r"pass|return|(?:return |\w+ *= *)?(?:\.\.\.|None)|raise NotImplementedError(?:\(\))?"
)
_RETURNS_TEXT = re.compile(r"""\s*return *["']""")
_UNDEFINED = re.compile(r"NameError: name '(\w+)' is not defined")


@dataclass(eq=False)
class Snippet:
    """Some lines of one cell: usually a top-level statement."""

    cell: Cell
    line: int
    lines: list[str]
    incidents: list[Incident] = field(default_factory=list)
    name: str = ""
    """The one for whose sake it is shown."""
    replaces: Place | None = None
    """An earlier definition of that name, of which this one leaves nothing."""
    is_leftover: bool = False
    """It was tested only because a later definition failed."""

    @property
    def place(self) -> Place:
        return Place(self.cell.number, self.line)

    def holds(self, place: Place) -> bool:
        return place.cell == self.cell.number and 0 <= place.line - self.line < len(self.lines)

    @cached_property
    def code(self) -> str:
        return without_strings_and_comments("\n".join(self.lines)[:_MAX_READ])

    @property
    def is_compound(self) -> bool:
        """It may or may not have defined its names, as an `if` may."""
        return bool(_COMPOUND.match(self.code))

    @property
    def is_function(self) -> bool:
        """Or a class."""
        return bool(_FUNCTION.match(self.code))

    @property
    def is_import(self) -> bool:
        return bool(_IMPORT.match(self.code))

    @cached_property
    def names(self) -> set[str]:
        statements = self.code.split("\n") if self.is_compound else [self.code]
        return {name for each in statements for name in _bound_by(each.strip())}

    @cached_property
    def reads(self) -> set[str]:
        """The names that it takes from outside itself."""
        own = _BINDS_LOCALS.findall(self.code) if self.is_function else []
        is_assignment = self.names and not (self.is_function or self.is_compound)
        used = _READ.findall(self.code.partition("=")[2] if is_assignment else self.code)
        return set(used).difference(_READ.findall(" ".join(own)))

    @property
    def is_placeholder(self) -> bool:
        if re.match(r"class \w+\(", self.code) and "def " not in self.code:
            return False  # A class of errors needs no body.
        if any(map(_RETURNS_TEXT.match, self.lines)):
            return False  # With its string taken out, that would read as a bare `return`.
        lines = filter(None, map(str.strip, _HEADER.sub("", self.code).split("\n")))
        return all(map(_PLACEHOLDER.fullmatch, lines))

    @property
    def failure(self) -> Incident | None:
        return next(filter(is_accident, self.incidents), None)


@dataclass
class Cause:
    """An accident that kept a name from being defined."""

    name: str
    snippet: Snippet
    incident: Incident
    is_certain: bool = True
    """False after `import *`, which does not say what it would have defined."""

    @property
    def place(self) -> Place:
        return Place(self.snippet.cell.number, self.incident.line)


class StudentCode:
    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = [cell for cell in cells if cell.kind == "code"]

    @cached_property
    def _statements(self) -> list[Snippet]:
        return [each for cell in self._cells for each in _statements_in(cell)]

    @cached_property
    def _defining(self) -> dict[str, list[Snippet]]:
        defining = defaultdict(list)
        for statement in self._statements:
            for name in statement.names:
                defining[name].append(statement)
        for statements in defining.values():
            # To import a name from another of the student's modules is not to define it again.
            files = {each.cell.file for each in statements if not each.is_import}
            statements[:] = [
                each for each in statements if each.failure or not files or each.cell.file in files
            ]
        return defining

    def down_to(self, last_cell: int) -> "StudentCode":
        part = StudentCode([cell for cell in self._cells if cell.number <= last_cell])
        part._statements = [each for each in self._statements if each.cell.number <= last_cell]
        return part

    def at(self, place: Place) -> Snippet | None:
        """The statement that holds it, or in a class the method."""
        outer = next((each for each in self._statements if each.holds(place)), None)
        if not (outer and outer.code.startswith("class ")):
            return outer
        above = _METHOD.findall("\n".join(outer.lines[: place.line - outer.line + 1]))
        method = _inner(outer, above[-1]) if above else None
        return method if method and method.holds(place) else outer

    def names_read_by(self, snippets: Sequence[Snippet]) -> list[str]:
        """A snippet may be a whole cell, or one method of a statement."""
        within = [it for it in self._statements if any(each.holds(it.place) for each in snippets)]
        return sorted({name for each in within or snippets for name in each.reads})

    def whole_cells(self, numbers: Sequence[int]) -> list[Snippet]:
        cells = (cell for cell in self._cells if cell.number in numbers and cell.source.strip())
        return [Snippet(cell, cell.first_line, cell.source.rstrip().split("\n")) for cell in cells]

    def whole_program(self, most_lines: int) -> list[Snippet]:
        """If it is one short script."""
        lines: list[str] = []
        for cell in self._cells:
            if not len(lines) < cell.first_line <= most_lines:  # It starts another cell or file.
                return []
            lines += [""] * (cell.first_line - 1 - len(lines)) + cell.source.rstrip().split("\n")
        start = self._cells[0].first_line if lines else 0
        return [Snippet(self._cells[0], start, lines[start - 1 :])] if lines else []

    def definitions(self, name: str) -> list[Snippet]:
        """The one that counts, or two where the later may only add to it. `Class.method` too."""
        owner, _, method = name.partition(".")
        written = self._defining[owner]
        ran = [each for each in written if not each.incidents] or written[-1:]
        if not ran:
            nested = (_inner(each, owner) for each in self._statements if owner in each.code)
            return list(filter(None, nested))[:1]
        # A function is not defined anew by a block that only borrows its name for a while.
        if any(each.is_function for each in ran):
            ran = [each for each in ran if not each.is_compound or _inner(each, owner)]
        last = ran[-1]
        if method and (inner := _inner(last, method)):
            return [inner]
        if last.is_compound or owner in last.reads:
            return [replace(each, name=owner) for each in ran[-2:]]
        beside = [each for each in ran[:-1] if each.cell.file == last.cell.file]
        earlier = [each for each in beside if not (each.is_compound or each.is_placeholder)]
        replaces = earlier[-1].place if earlier else None
        is_leftover = last is not written[-1] and bool(written[-1].failure)
        return [replace(last, name=owner, replaces=replaces, is_leftover=is_leftover)]

    def is_module(self, name: str) -> bool:
        """Whether the code uses it as one, so that one import would mend every use."""
        word = re.escape(name)
        use = re.compile(rf"\b(?:from|import) {word}\b|(?<![\w.]){word}\.\w")
        return any(use.search(each.code) for each in self._statements)

    def broken(self, name: str) -> Cause | None:
        """Why the last definition of a name failed. If that was for lack of another, why that."""
        cause = None
        for _ in range(_MAX_FOLLOWED):
            written = [it for it in self._defining[name] if not cause or it.place < cause.place]
            if not written or not (incident := written[-1].failure):
                break
            cause = Cause(name, written[-1], incident)
            if not (undefined := _UNDEFINED.match(incident.error)):
                break
            name = undefined[1]
            if not self._defining[name]:
                return self._star_import(name) or cause
        return cause

    def why_undefined(self, name: str) -> Cause | None:
        """For a name that a test found to be missing."""
        if not (written := self._defining[name]):
            return self._star_import(name) if name else None
        if cause := self.broken(name):
            return cause
        # When the whole submission's time runs out, nothing below that line is run.
        last = next((each for each in reversed(self._statements) if each.failure), None)
        if last and last.failure and last.failure.kind == "timeout":
            return Cause(name, last, last.failure) if last.place < written[0].place else None
        return None

    def broken_behind(self, names: Sequence[str]) -> list[Cause]:
        """What these definitions use, directly or not, and was never defined. Guesses come last."""
        needed, causes = list(names), []
        for name in needed:
            written = self._defining[name]
            if written and all(each.failure for each in written):
                causes.append(self.broken(name))
            if not (written or iskeyword(name) or hasattr(builtins, name)):
                causes.append(self._star_import(name))
            if written and len(needed) < _MAX_FOLLOWED:
                needed += sorted(written[-1].reads.difference(needed))
        return sorted(filter(None, causes), key=lambda cause: not cause.is_certain)

    def _star_import(self, name: str) -> Cause | None:
        for each in self._defining["*"]:
            if each.failure:
                return Cause(name, each, each.failure, is_certain=False)
        return None


def is_accident(incident: Incident) -> bool:
    """Whether its statement was cut short."""
    return incident.kind != "skipped" and incident.advice != say("runner.flood")


def _statements_in(cell: Cell) -> Iterator[Snippet]:
    incidents = defaultdict(list)
    for incident in cell.incidents:
        incidents[incident.line].append(incident)
    for block in split_blocks(cell.source):
        lines = block.text.rstrip().split("\n")
        comments = next((at for at, line in enumerate(lines) if line.strip()[:1] not in "#"), None)
        if comments is not None:
            line, lines = cell.first_line + block.line - 1 + comments, lines[comments:]
            within = [each for at in range(len(lines)) for each in incidents.get(line + at, [])]
            yield Snippet(cell, line, lines, within)


def _bound_by(statement: str) -> list[str]:
    if imported := _IMPORT.match(statement):
        names = (re.findall(r"[\w.*]+", each) for each in imported[1].split(","))
        return [words[-1].partition(".")[0] for words in names if words]
    update = _UPDATE.match(statement)
    return [update[1]] if update else Block(1, statement).names


def _inner(outer: Snippet, name: str) -> Snippet | None:
    """The last function of this name that is indented inside it."""
    opening = re.compile(rf"\s+(?:async +)?def +{re.escape(name)}\(")
    starts = [at for at, line in enumerate(outer.lines) if opening.match(line)]
    if not starts:
        return None
    first, *rest = outer.lines[starts[-1] :]
    is_outside = re.compile(rf"\s{{0,{len(first) - len(first.lstrip())}}}[^\s)#]").match
    length = next((at for at, line in enumerate(rest) if is_outside(line)), len(rest))
    lines = "\n".join([first, *rest[:length]]).rstrip().split("\n")
    return replace(outer, line=outer.line + starts[-1], lines=lines, name=name)
