"""Tell which of the master's cells each of a student's cells is, by its id or else by its text.

A student's code has not been sandboxed yet, so patterns read it, and not `ast`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from grader.master.model import Master
from grader.results import Cell
from grader.source import Block, split_blocks, without_comments, without_strings_and_comments

# Tools that number the cells anew give such an id to another cell than the master did.
_COUNTED_ID = re.compile(r"(cell-)?\d{1,4}")
_OTTER_MARK = re.compile(r"<!-- (?:BEGIN|END) QUESTION -->|_Points:_ [\d.]+")
_DEFINITION = re.compile(r"\s*(?:@|(?:async\s+)?def\s|class\s)")
_BINDERS = re.compile(r"\b(?:for|as|import)\b([\w ,()]*)|\b(\w+) *(?:[-+*/%]|//|\*\*)=")
_GLOBALS = re.compile(r"\bglobal\b([\w ,]*)")
_LONGEST_STATEMENT, _LONGEST_CACHED = 300, 10_000


@dataclass(frozen=True)
class Piece:
    """A top-level statement."""

    block: Block
    key: str
    """Its code, whatever its spaces, comments and quotes."""
    binds: frozenset[str]
    """Every name that it may set."""


@dataclass
class Match:
    """One cell of the student's. Each number here is an index in `Master.cells`."""

    cell: Cell
    pieces: Sequence[Piece]
    """Its statements, and in the end only those that are to run."""
    origin: int | None = None
    """The given or answer cell that it is."""
    has_id: bool = False
    """Its id says what it is, and not only its text."""
    copies: set[int] = field(default_factory=set)
    """The test cells that it holds."""
    section: int = -1
    """Its origin, or else that of the nearest cell above it that has one."""

    @cached_property
    def words(self) -> set[str]:
        code = "\n".join(each.block.text for each in self.pieces)
        return set(re.findall(r"\w+", without_comments(code)))


class Matcher:
    def __init__(self, master: Master) -> None:
        self._cells = master.cells
        self._by_label: dict[str, int] = {}
        self._by_text: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._by_key: dict[str, list[int]] = defaultdict(list)
        self.keys: dict[int, list[str]] = defaultdict(list)
        """Of the statements of each cell as it was released."""
        for index, cell in enumerate(master.cells):
            if not _COUNTED_ID.fullmatch(cell.id):
                self._by_label[f"id:{cell.id}"] = index
            if cell.grade_id:
                self._by_label[f"grade:{cell.grade_id}"] = index
            if cell.starter and plain_text(cell.starter):
                self._by_text[cell.kind, plain_text(cell.starter)].append(index)
            if cell.kind == "code":
                self.keys[index] = [each.key for each in pieces_of(cell.starter or "")]
                for key in set(self.keys[index]):
                    self._by_key[key].append(index)

    def match(
        self, cells: Sequence[Cell], labels: Mapping[int, Sequence[str]], is_script: bool
    ) -> list[Match]:
        """`labels` has each cell's `id:...` and `grade:...`, by its number."""
        matches = [
            Match(cell, pieces_of(cell.source) if cell.kind == "code" else ()) for cell in cells
        ]
        if is_script:
            self._find_copies_in_script(matches)
        latest = section = -1
        for match in matches:
            if not is_script:
                self._match_cell(match, labels.get(match.cell.number, ()), latest)
            elif not match.copies:
                match.origin = self._origin_by_code(match, least_share=0)
            latest = max(match.copies, default=latest if match.origin is None else match.origin)
        repeats = Counter(each.origin for each in matches if each.cell.kind != "code")
        for match in matches:
            if match.origin is not None:
                # Text that a student copied up from a later question does not begin that question.
                repeats[match.origin] -= 1
                is_early = repeats[match.origin] > 0 and self._skips_a_test(section, match.origin)
                section = section if is_early else match.origin
            match.section = section
        return matches

    def _skips_a_test(self, start: int, end: int) -> bool:
        return any(map(self._is_test, range(start + 1, end)))

    def _match_cell(self, match: Match, labels: Sequence[str], latest: int) -> None:
        same = self._by_text.get((match.cell.kind, plain_text(match.cell.source)), [])
        named = [self._by_label[each] for each in labels if each in self._by_label]
        match.has_id = bool(named)
        if len(same) == 1 and not set(same) & set(named):
            named, match.has_id = same, False  # A cell was pasted over another.
        tests = [each for each in same if self._is_test(each)]
        for index in named[:1] or _next_of(tests, latest):
            if self._is_test(index):
                match.copies.add(index)
            else:
                match.origin = index
        if not (named or same):
            match.origin = self._origin_by_code(match, least_share=0.5)
        if not same:
            match.copies.update(self._tests_inside(match, latest))

    def _tests_inside(self, match: Match, latest: int) -> Iterator[int]:
        """Those of which it has most of the statements, unless they only set something up."""
        own = set(self.keys.get(-1 if match.origin is None else match.origin, ()))
        keys = {each.key for each in match.pieces} - own
        checks = {each.key for each in match.pieces if not each.binds or "assert" in each.key}
        alike: dict[frozenset[str], list[int]] = defaultdict(list)
        for index in sorted({each for key in keys & checks for each in self._by_key.get(key, ())}):
            shared = keys.intersection(self.keys[index])
            if self._is_test(index) and 2 * len(shared) > len(set(self.keys[index])):
                alike[frozenset(shared)].append(index)
        for common, tests in alike.items():
            if not (match.copies.intersection(tests) or any(common < each for each in alike)):
                yield from _next_of(tests, latest)

    def _origin_by_code(self, match: Match, least_share: float) -> int | None:
        owners = (self._by_key.get(key, []) for key in {each.key for each in match.pieces})
        votes = Counter(each[0] for each in owners if len(each) == 1)
        for index, count in votes.most_common():
            if not self._is_test(index) and count > least_share * len(self.keys[index]):
                return index
        return None

    def _find_copies_in_script(self, matches: list[Match]) -> None:
        """There each statement is a cell, so a copy is a run of them."""
        code = [each for each in matches if each.pieces]
        keys = [each.pieces[0].key for each in code]
        at, latest = 0, -1
        while at < len(code):
            begun = filter(self._is_test, self._by_key.get(keys[at], ()))
            tests = [it for it in begun if keys[at : at + len(self.keys[it])] == self.keys[it]]
            length = max((len(self.keys[each]) for each in tests), default=1)
            longest = [each for each in tests if len(self.keys[each]) == length]
            for test in _next_of(longest, latest):
                latest = test
                for match in code[at : at + length]:
                    match.copies.add(test)
            at += length

    def _is_test(self, index: int) -> bool:
        return self._cells[index].role == "test"


def plain_text(source: str) -> str:
    """Without spaces, and without what Otter's release adds to Markdown."""
    return "".join(_OTTER_MARK.sub("", source).split())


def _next_of(alike: list[int], latest: int) -> list[int]:
    """Of cells with the same text, the one whose turn it is."""
    return [each for each in alike if each > latest][:1] or alike[-1:]


def pieces_of(source: str) -> tuple[Piece, ...]:
    return _pieces(source) if len(source) < _LONGEST_CACHED else _pieces.__wrapped__(source)


@lru_cache(maxsize=512)  # Most cells are the same for the whole class.
def _pieces(source: str) -> tuple[Piece, ...]:
    keyed = (
        (block, "".join(without_comments(block.text).split())) for block in split_blocks(source)
    )
    return tuple(Piece(block, key.replace("'", '"'), _binds(block)) for block, key in keyed if key)


def _binds(block: Block) -> frozenset[str]:
    code = without_strings_and_comments(block.text)
    if _DEFINITION.match(code):
        return frozenset([*block.names, *re.findall(r"\w+", " ".join(_GLOBALS.findall(code)))])
    parts = (each.strip()[:_LONGEST_STATEMENT] for each in re.split(r"[\n;:]", code))
    assigned = [name for part in parts if "=" in part for name in Block(1, part).names]
    others = (each[1] or each[2] or "" for each in _BINDERS.finditer(code))
    words = " ".join(re.split(r"\bin\b", each)[0] for each in others)
    return frozenset([*block.names, *assigned, *re.findall(r"\w+", words)])
