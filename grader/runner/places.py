"""Arrange a student's notebook for grading: which cells run, and where each test is made.

A test comes after the answer that it is about, and before any later question changes that answer.
Within those bounds it stays where the student's copy of it is. docs/notebook-grading.md says more.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import count, takewhile
from math import inf
from typing import TypeAlias

from grader.intake.details import CellDetails
from grader.intake.submission import MAX_CELLS, Work
from grader.master.model import Master
from grader.master.names import DEFINITIONS, IMPORTS, MasterNames
from grader.messages import Text, say
from grader.results import Cell
from grader.runner.matching import Match, Matcher, Piece, pieces_of
from grader.source import without_strings_and_comments

Definitions: TypeAlias = dict[str, list[int]]
"""For each name, the position of the cell of each statement that may set it."""

_SETS_UP = re.compile(r"\s*(?:import|from|def|class)\b")
_ASSERTS = re.compile(r"\s*(?:[\w.]+\.)?assert")
_ALTERED = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:del +)?(\w+)[.\[]")
_EXPORTED_CELL = re.compile(r"(?m)^# ?(?:In ?\[|%%)")
# Otter itself would run the student's copy of the tests, and write a PDF and a zip.
_HARMLESS_OTTER = """
def _():
    import sys, types

    class Notebook:
        def __init__(self, *arguments, **options):
            pass

        def __getattr__(self, name):
            return lambda *arguments, **options: None

    sys.modules["otter"] = types.ModuleType("otter")
    sys.modules["otter"].Notebook = Notebook
    return Notebook()

grader = _()
del _
"""


@dataclass
class Arrangement:
    work: Work
    details: dict[int, CellDetails]
    cells: list[Cell]
    """To run. Those numbered past MAX_CELLS are ours, and are not shown."""
    places: dict[str, int]
    """For each test cell of the master, by its id, how many of `cells` run before its tests."""
    opening: list[Cell]
    """The first of `cells` that have code, as far as they are staff's and come before any test."""
    matches: list[Match]
    """The student's cells as they are to be shown."""
    notes: list[Text]

    def shown(self, executed: list[Cell]) -> list[Cell]:
        """The student's cells, with the outputs and incidents of their run."""
        by_number = {cell.number: cell for cell in executed}
        return [
            replace(by_number.get(each.cell.number, each.cell), source=each.cell.source)
            for each in self.matches
        ]


class Arranger:
    def __init__(self, master: Master, set_ups: Collection[str] = ()) -> None:
        """A release may start with one of the `set_ups`, which are not in the master."""
        self._set_ups = set_ups
        self._master, self._matcher, self._names = master, Matcher(master), MasterNames(master)
        self._tests = [at for at, cell in enumerate(master.cells) if cell.role == "test"]
        self._reads = {test: self._names.read_by_tests(test) for test in self._tests}
        self._volatile = {test: self._volatile_names(test) for test in self._tests}
        for test in reversed(self._tests):
            for earlier in self._builds_on(test):
                self._volatile[earlier] |= self._volatile[test]
        imports = (each for each in self._names.statements if isinstance(each.node, IMPORTS))
        self._modules = {name for each in imports for name in each.binds}
        self._stubs = {
            key
            for index, cell in enumerate(master.cells)
            if cell.role == "answer" and cell.kind == "code"
            for key in set(self._matcher.keys[index]) - {it.key for it in pieces_of(cell.solution)}
        }

    def arrange(self, work: Work, details: dict[int, CellDetails]) -> Arrangement:
        labels = {number: each.labels for number, each in details.items()}
        matches = self._matcher.match(work.cells, labels, work.is_script)
        notes = list(self._restore_locked(matches))
        for match in matches:
            is_ignored = "otter_ignore" in labels.get(match.cell.number, ())
            match.pieces = (
                () if is_ignored and self._master.dialect == "otter" else self._kept(match)
            )
        definitions: Definitions = defaultdict(list)
        for position, match in enumerate(matches):
            for piece in match.pieces:
                for name in piece.binds if piece.key not in self._stubs else ():
                    definitions[name].append(position)
        after: dict[int, int] = {}
        for test in self._tests:
            after[test] = self._place(test, matches, definitions, after)
        missing = list(self._deleted_cells(matches, definitions, after))
        notes += [say("notebook.given_cell_missing")] * bool(missing)

        numbers = count(MAX_CELLS + 1)
        cells = [Cell(next(numbers), "code", _HARMLESS_OTTER)] * (self._master.dialect == "otter")
        seeding, ends = _seeding_code(self._master), []
        for position in range(len(matches) + 1):
            for source in (source for at, source in missing if at == position):
                cells += (Cell(next(numbers), "code", each) for each in (seeding, source))
            ends.append(len(cells))
            for match in matches[position : position + 1]:
                if seeding and self._begins_a_cell(match, work.is_script, matches[position - 1]):
                    cells.append(Cell(next(numbers), "code", seeding))
                cells.append(self._to_run(match))
        places = {self._master.cells[test].id: ends[at + 1] for test, at in after.items()}
        opening = self._given_first(cells[: min(places.values(), default=len(cells))])
        return Arrangement(work, details, cells, places, list(opening), matches, notes)

    def _given_first(self, cells: list[Cell]) -> Iterator[Cell]:
        ours = {*self._set_ups, _HARMLESS_OTTER, _seeding_code(self._master)}
        code = (cell for cell in self._master.cells if cell.kind == "code")
        given = takewhile(lambda cell: cell.role == "given", code)
        sources = (cell.starter for cell in given if cell.starter and cell.starter.strip())
        for cell in (each for each in cells if each.kind == "code" and each.source.strip()):
            if cell.source not in ours and cell.source != next(sources, None):
                return
            yield Cell(cell.number, "code", cell.source)

    def _volatile_names(self, test: int) -> set[str]:
        """Those for which it must come before later questions, which change them or need them."""
        names = self._names
        own = {name for each in names.statements if each.cell == test for name in each.binds}
        changed = {name for name in self._reads[test] if names.changes_after(name, test)}
        return changed | {name for name in own if names.is_read_after(name, test)}

    def _builds_on(self, test: int) -> set[int]:
        """The earlier tests whose values it reads."""
        last = (it for name in self._reads[test] for it in self._names.sources(name, test)[-1:])
        return {
            it.cell for it in last if it.role == "test" and not isinstance(it.node, DEFINITIONS)
        }

    def _place(
        self, test: int, matches: list[Match], definitions: Definitions, after: dict[int, int]
    ) -> int:
        """The position of the last of the student's cells to run before this test.

        `after` has those of the tests above it.
        """
        firsts, lasts = [self._opening(test, matches)], []
        for name in self._reads[test]:
            if found := self._definitions_for(test, name, matches, definitions.get(name, [])):
                firsts.append(found[0])
                lasts.append(found[-1])
            for source in (
                it for it in self._names.sources(name, test)[-1:] if it.role == "answer"
            ):
                own = (at for at, each in enumerate(matches) if each.origin == source.cell)
                firsts.append(next(own, -1))
        firsts += (after[each] for each in self._builds_on(test))
        ready, last, volatile = max(firsts), max(firsts + lasts), self._volatile[test]
        copies = []
        for position in range(max(ready, 0), len(matches)):
            match = matches[position]
            if volatile and position > ready and match.section > test and volatile & match.words:
                break
            copies += [position] * (test in match.copies)
            later = (self._reads[each] for each in match.copies if each > test)
            if position > last and any(volatile & each for each in later):
                break
        return copies[-1] if copies else self._end_of_question(test, matches, last)

    @staticmethod
    def _opening(test: int, matches: list[Match]) -> int:
        """Where the cell that comes just before it in the master is, unless that was moved down."""
        found = [
            (each.origin, -at)
            for at, each in enumerate(matches)
            if each.origin is not None and each.origin < test
            if not at or matches[at - 1].section < test
        ]
        return -max(found)[1] if found else -1

    def _end_of_question(self, test: int, matches: list[Match], start: int) -> int:
        """The last cell from `start` on that does not belong to a later question."""
        later = {
            name
            for other in self._tests
            for name in self._reads[other]
            if other > test
            and any(it.role == "answer" for it in self._names.changes_after(name, test))
        }
        for position in range(start + 1, len(matches)):
            match = matches[position]
            if match.section > test or any(later & each.binds for each in match.pieces):
                return position - 1
            if any(each > test for each in match.copies):
                return position - 1
        return len(matches) - 1

    def _definitions_for(
        self, test: int, name: str, matches: list[Match], found: list[int]
    ) -> list[int]:
        """Of the places at which the student sets a name, those that can be meant for this test."""
        sources = [each for each in self._names.sources(name, test) if name in each.binds]
        if not sources or sources[-1].role == "test" or isinstance(sources[-1].node, IMPORTS):
            return []
        opening = max((each for each in self._tests if each < sources[-1].cell), default=-1)
        later = [each.cell for each in self._names.changes_after(name, test) if name in each.binds]
        if not later:
            return [at for at in found if matches[at].section > opening] or found
        earlier = [at for at in found if matches[at].section < test]
        # Up to the next cell that is known, nothing shows where a later question begins.
        known = min((each.section for each in matches if each.section > test), default=inf)
        unmarked = sum(cell < known for cell in later)
        earlier = earlier[: max(len(earlier) - unmarked, len(sources))]
        return [at for at in earlier if matches[at].section > opening] or earlier

    def _kept(self, match: Match) -> list[Piece]:
        """Of a copy of a test, only imports, helpers and what the student added are run."""
        if not match.copies:
            return list(match.pieces)
        own = self._matcher.keys.get(-1 if match.origin is None else match.origin, [])
        tests = {key for each in match.copies for key in self._matcher.keys[each]}.difference(own)

        def is_kept(piece: Piece) -> bool:
            code = without_strings_and_comments(piece.block.text)
            if piece.key not in tests:
                return not _ASSERTS.match(code)
            replaces = "import" not in code and piece.binds & self._names.bound_by_program
            return bool(_SETS_UP.match(code)) and not replaces

        return list(filter(is_kept, match.pieces))

    def _to_run(self, match: Match) -> Cell:
        cell, kept = match.cell, match.pieces
        if cell.kind != "code" or (kept and not match.copies):
            return cell
        lines: list[str] = []
        for piece in kept:  # Each keeps its line number.
            lines += [""] * (piece.block.line - 1 - len(lines)) + piece.block.text.split("\n")
        return replace(cell, source="\n".join(lines))

    def _restore_locked(self, matches: list[Match]) -> Iterator[Text]:
        """As nbgrader does. What the student added is kept, unless it changes what is given."""
        last = {each.origin: each for each in matches if each.has_id}
        for origin, match in last.items():
            if origin is None or not (given := self._master.cells[origin]).locked:
                continue
            if not given.kind == match.cell.kind == "code":
                continue
            pieces = pieces_of(given.solution)
            keys, names = [it.key for it in pieces], {n for it in pieces for n in it.binds}
            names -= self._modules
            added = [it for it in match.pieces if it.key not in keys and not _changes(it, names)]
            # The student's own lines may stand among the given ones.
            if [it.key for it in match.pieces if it not in added] != keys:
                source = "\n".join([given.solution, *(each.block.text for each in added)])
                match.cell, match.pieces = replace(match.cell, source=source), pieces_of(source)
                yield say("notebook.locked_cell_restored", cell=match.cell.number)

    def _deleted_cells(
        self, matches: list[Match], definitions: Definitions, after: dict[int, int]
    ) -> list[tuple[int, str]]:
        """Given cells that are gone though something needs them, each with where it goes back."""
        present = {each.origin for each in matches}
        gone = {each.cell for each in self._names.statements if each.role == "given"} - present
        first_use: dict[str, int] = {}
        for position in reversed(range(len(matches))) if gone else ():
            first_use |= dict.fromkeys(matches[position].words, position)
        for test, position in after.items():
            for name in self._reads[test]:
                first_use[name] = min(first_use.get(name, position + 1), position + 1)
        restored = []
        for index in sorted(gone, reverse=True):
            statements = [each for each in self._names.statements if each.cell == index]
            bound = {name for each in statements for name in each.binds}
            data = {
                n for each in statements if not isinstance(each.node, IMPORTS) for n in each.binds
            }
            needed = [first_use[name] for name in bound - definitions.keys() if name in first_use]
            is_free = data.isdisjoint(definitions) and data.isdisjoint(self._names.set_by_answers)
            if needed and is_free:
                restored.append((min(needed), self._master.cells[index].solution))
                for name in (name for each in statements for name in each.reads):
                    first_use[name] = min(first_use.get(name, len(matches)), *needed)
        return restored[::-1]

    @staticmethod
    def _begins_a_cell(match: Match, is_script: bool, above: Match) -> bool:
        if not (match.pieces or match.copies) or match.cell.source.startswith("%%"):
            return False
        is_first = match.cell.number == 1 or bool(above.copies)
        return not is_script or is_first or bool(_EXPORTED_CELL.search(match.cell.source))


def _changes(piece: Piece, names: set[str]) -> bool:
    """As `x = 1`, `x[0] = 1`, `x.clear()` and `del x[0]` do."""
    code = without_strings_and_comments(piece.block.text)
    altered = () if _SETS_UP.match(code) else _ALTERED.findall(code)
    return not names.isdisjoint([*piece.binds, *altered])


def _seeding_code(master: Master) -> str:
    """What Otter puts at the top of every cell."""
    if master.seed is None:
        return ""
    if master.seed_variable:
        return f"{master.seed_variable} = {master.seed}"
    return "\n".join(
        f"__import__({module!r}, fromlist=['seed']).seed({master.seed})"
        for module in ("numpy.random", "random")
    )
