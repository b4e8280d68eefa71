"""Find the pairs of works that share the most distinctive code. Nothing is run or parsed.

Each statement is reduced to its *shape*, without the student's names, strings and spacing. Its
*fingerprints* join that shape to the blocks around it and to the statements that set its
variables, and so survive renaming, reordering and dead code. A pair scores for each fingerprint
that it shares, and scores more if few others have it. docs/similarity.md gives the whole method.
"""

import builtins
import keyword
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from heapq import nlargest
from itertools import groupby, islice, pairwise
from math import isqrt, log
from operator import itemgetter
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from grader import notebooks, source
from grader.intake.main_file import open_submission
from grader.intake.submission import Submission, Unreadable, Work

MIN_SCORE = 4
"""Less than this is no evidence: honest students often share a few unusual statements."""
SMALLEST_CROWD = 7
"""Code in fewer works than this is common only if it is in all of them."""
LARGE_CLASS = 100
"""A smaller class is weaker proof that code is rare, so its fingerprints weigh less."""
MAX_STATEMENTS = 5_000
MAX_PASSAGES = 30
FINGERPRINTS_PER_STATEMENT = 4


class Listing(NamedTuple):
    """The code of a script, or of one cell of a notebook."""

    file: str
    cell: int | None
    code: str


class Passage(NamedTuple):
    """A function, or a run of statements outside any, with the lines of each one that matches."""

    listing: Listing
    lines: range
    matching: list[range]


@dataclass
class Pair:
    labels: tuple[str, str]
    score: float
    """A statement that only these two have, in the same surroundings, adds up to 1."""
    shares: tuple[float, float]
    """The part of each one's distinctive code that the other has too."""
    passages: list[tuple[Passage, Passage]]
    """The strongest first."""


@dataclass
class Similarity:
    compared: int = 0
    pairs: list[Pair] = field(default_factory=list)
    typical: float = 0
    """The median, over all works, of the score with the closest other work."""
    too_plain: list[str] = field(default_factory=list)
    """Works with so little distinctive code that even a full copy would not be listed."""
    too_long: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def compare(
    works: Iterable[tuple[str, Submission]],
    given: Mapping[str, bytes],
    names: list[str],
    top: int,
    open_work: Callable[[Submission], Work] | None = None,
) -> Similarity:
    """The `top` pairs among labelled works.

    `given` are the files that students were given, and `names` are those they had to define.
    """
    starter = {
        statement.shape
        for path, data in given.items()
        if path.endswith((".py", ".ipynb"))
        for statement in _statements(_given_listings(path, data), names)
    }
    found = Similarity()
    # Statements take much memory, so only the listed pairs' are kept, by reading them again.
    listings, fingerprints = [], []
    labels: list[str] = []
    holders = defaultdict(list)
    for label, submission in works:
        try:
            work = open_work(submission) if open_work else open_submission(submission, names)
            listings.append(_listings(work, given))
        except Unreadable:
            found.unreadable.append(label)
            continue
        statements = _statements(listings[-1], names)
        if len(statements) == MAX_STATEMENTS:
            found.too_long.append(label)
        fingerprints.append(list(_by_fingerprint(statements, starter)))
        for fingerprint in fingerprints[-1]:
            holders[fingerprint].append(len(labels))
        labels.append(label)
    weights = {each: _weight(len(indexes), len(labels)) for each, indexes in holders.items()}

    totals, closest, candidates = [], [], []
    for index, its_fingerprints in enumerate(fingerprints):
        scores = np.zeros(len(labels))
        for fingerprint in filter(weights.get, its_fingerprints):
            scores[holders[fingerprint]] += weights[fingerprint]
        totals.append(float(scores[index]))
        scores[index] = 0
        closest.append(scores.max())
        later = index + np.flatnonzero(scores[index:] >= MIN_SCORE)  # Each pair is taken once.
        candidates += [
            (float(scores[i]), index, int(i)) for i in nlargest(top, later, key=scores.item)
        ]

    read_again = cache(lambda index: _statements(listings[index], names))
    for score, a, b in nlargest(top, candidates, key=itemgetter(0)):
        passages = _passages(read_again(a), read_again(b), starter, weights)
        shares = score / totals[a], score / totals[b]
        found.pairs.append(Pair((labels[a], labels[b]), score, shares, passages))
    found.compared, found.typical = len(labels), float(np.median(closest or [0]))
    found.too_plain = [labels[index] for index, total in enumerate(totals) if total < MIN_SCORE]
    return found


def _weight(holders: int, works: int) -> float:
    """What a fingerprint adds to a score, if `holders` of the class's `works` have it."""
    if holders >= max(SMALLEST_CROWD, isqrt(works)) or holders == works > 2:
        return 0
    rarity = log(works / max(1, holders - 1), max(works, LARGE_CLASS))
    return rarity / FINGERPRINTS_PER_STATEMENT


def _listings(work: Work, given: Collection[str]) -> list[Listing]:
    """The main file, and the modules that it imports, directly or through another."""
    cells = [cell for cell in work.cells if cell.kind == "code"]
    if work.is_script:
        lines = [""] * (cells[0].first_line - 1 if cells else 0) + [cell.source for cell in cells]
        listings = [Listing(work.main_file, None, "\n".join(lines))]
    else:
        listings = [Listing(work.main_file, cell.number, cell.source) for cell in cells]
    others = work.other_modules
    listings += [Listing(path, None, notebooks.source_text(work.files[path])) for path in others]
    modules = defaultdict(list)
    for path in map(PurePosixPath, sorted(work.files.keys() - {work.main_file, *others})):
        is_checker = path.name in given and path.name.startswith("check_")  # Of any release.
        if path.suffix == ".py" and not is_checker:
            modules[path.parent.name if path.stem == "__init__" else path.stem].append(str(path))
    for listing in listings:  # The list grows as modules are found.
        for module, taken in source.imports(listing.code).items():
            for name in (*module.split("."), *sorted(taken)):
                for file in modules.pop(name, []):
                    listings.append(Listing(file, None, notebooks.source_text(work.files[file])))
    return listings


def _given_listings(path: str, data: bytes) -> list[Listing]:
    """Examples in the handout's text count as given too."""
    return [
        Listing(path, cell.number, code)
        for cell in notebooks.read_cells(data)
        for code in ([cell.source] if cell.kind == "code" else cell.source.split("```")[1::2])
    ]


# Reading statements. Patterns do it, in linear time, because the code may not parse.

_TOKEN = re.compile(
    rf"""(?P<newline> (?:\A|\n) [ \t]*+ )
       | (?P<ignored> \#[^\n]* | \\. )
       | (?P<string>  (?i:[rbfu]{{0,2}}) (?:{source.STRING}) )
       | (?P<number>  (?:\d+\.?\d*|\.\d+) (?:[eE][-+]?\d+)? )
       | \w+ | (?:\*\*|//|<<|>>|[-+*/%@&|^<>=!:])=? | \S""",
    re.VERBOSE | re.DOTALL,
)
_STRING = '""'
_NESTING = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_NEVER_IN_BRACKETS = {"def", "class", "return", "import", "while", "elif", "try", "with"}
_HEADERS = {"def", "class", "if", "elif", "else", "for", "while", "try", "except", "with"}
_NOT_WORK = {"import", "from", "pass", "%", "!", _STRING}
"""What begins an import, a placeholder, a line for IPython or a docstring."""
_AUGMENTED = {"+=", "-=", "*=", "/=", "//=", "%=", "**="}
_BUILTINS = set(dir(builtins))


class Token(NamedTuple):
    text: str
    depth: int
    """How many brackets are open before it."""
    line: int


class ShapedStatement(NamedTuple):
    listing: Listing
    lines: range
    section: int
    """Neighbours in one function, or outside any, have the same number."""
    shape: int
    fingerprints: tuple[int, ...]


class Header(NamedTuple):
    """The line that opens a block, such as a `def` or a `for`."""

    indent: float
    shape: int
    history: int
    variables: dict[str, tuple[int, int]]
    """Those of its function: the shape and the history of the statement that last set each."""


def _statements(listings: Sequence[Listing], names: Collection[str]) -> list[ShapedStatement]:
    lines = ((each, *line) for each in listings for line in _logical_lines(each.code))
    code = "\n".join(each.code for each in listings)
    defined = re.findall(r"\bdef +(\w+)|\.(\w++) *+=(?!=)", source.without_comments(code))
    own_attributes = {function or attribute for function, attribute in defined}
    statements: list[ShapedStatement] = []
    blocks = [Header(-1, 0, 0, {})]
    section, section_variables = 0, blocks[0].variables
    for listing, indent, tokens in islice(lines, MAX_STATEMENTS):
        while blocks[-1].indent >= indent:
            blocks.pop()
        block = blocks[-1]
        is_definition = tokens[0].text in ("def", "class")
        variables = {} if is_definition else block.variables
        shape, used = _shape(tokens, names, own_attributes)
        setters = [variables.get(name, (0, 0)) for name in used]
        history = hash((shape, block.history, *setters))
        fingerprints = (
            shape,
            hash((shape, block.shape)),
            hash((shape, tuple(setter_shape for setter_shape, _ in setters))),
            history,
        )
        variables |= dict.fromkeys(_targets(tokens), (shape, history))
        blocks.append(Header(indent, shape, history, variables))
        if variables is not section_variables or (
            statements and statements[-1].listing is not listing
        ):
            section, section_variables = section + 1, variables
        span = range(tokens[0].line, tokens[-1].line + 1)
        statements.append(ShapedStatement(listing, span, section, shape, fingerprints))
    return statements


def _logical_lines(code: str) -> Iterator[tuple[float, list[Token]]]:
    """Each statement's indent and tokens. `if x: a; b` gives the same as it would on 3 lines."""
    tokens: list[Token] = []
    indent, depth, line = 0.0, 0, 1
    for match in _TOKEN.finditer(code + "\n"):
        kind, text = match.lastgroup, match[0]
        if kind == "newline" and depth:
            following = _TOKEN.match(code, match.end())
            if match.end() > len(code) or (following and following[0] in _NEVER_IN_BRACKETS):
                depth = 0  # A bracket was never closed.
        ends_header = text == ":" and bool(tokens) and tokens[0].text in _HEADERS
        if not depth and (kind == "newline" or text == ";" or ends_header):
            if tokens and tokens[0].text not in _NOT_WORK:
                yield indent, tokens
            tokens = []
            indent = len(text.lstrip("\n").expandtabs()) if kind else indent + ends_header / 2
        elif kind not in ("newline", "ignored") and text != "async":
            word = _STRING if kind == "string" else repr(float(text)) if kind else text
            tokens.append(Token(word, depth, line))
            depth = max(0, depth + _NESTING.get(text, 0))
        line += text.count("\n")


def _shape(
    tokens: list[Token], names: Collection[str], own_attributes: set[str]
) -> tuple[int, list[str]]:
    """A hash of what a disguise does not change, and the variables in order of appearance."""
    words = [token.text for token in tokens]
    if words[0] == "def":  # Without annotations and defaults.
        words = [*words[:2], *_targets(tokens)]
    elif words[1:] and words[1] in _AUGMENTED:
        words[1:2] = "=", words[0], words[1][:-1]
    variables: dict[str, int] = {}
    shape: list[str | int] = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word in ("(", ")", ",") or word == before == _STRING:
            continue
        if not word.isidentifier() or keyword.iskeyword(word) or word in names:
            shape.append(word)
        elif before == ".":
            shape.append("?" if word in own_attributes else word)
        elif word in _BUILTINS and after == "(":
            shape.append(word)
        elif after == "=" and before in ("(", ",") and words[-1] == ")":  # A keyword argument.
            shape.append("?")
        else:
            shape.append(variables.setdefault(word, len(variables)))
    return hash(tuple(shape)), list(variables)


def _targets(tokens: list[Token]) -> list[str]:
    """The variables that a statement sets."""
    first = tokens[0].text
    if first == "def":
        pairs = pairwise(tokens)
        return [b.text for a, b in pairs if b.depth == 1 and a.text in ("(", ",") and b.text != ")"]
    ends = {"in"} if first == "for" else {"=", *_AUGMENTED}
    end = next((i for i, each in enumerate(tokens) if each.text in ends and not each.depth), 0)
    return [each.text for each in tokens[:end] if not each.depth or first == "for"]


# Showing where two works match.


def _by_fingerprint(
    statements: list[ShapedStatement], starter: set[int]
) -> dict[int, ShapedStatement]:
    """Without the starter's. Of statements with the same fingerprint, the last is kept."""
    own = (statement for statement in statements if statement.shape not in starter)
    return {each: statement for statement in own for each in statement.fingerprints}


def _passages(
    left: list[ShapedStatement],
    right: list[ShapedStatement],
    starter: set[int],
    weights: dict[int, float],
) -> list[tuple[Passage, Passage]]:
    """Sections side by side, strongest first, until each one with a match has been shown."""
    in_left, in_right = _by_fingerprint(left, starter), _by_fingerprint(right, starter)
    shared = {each: weights[each] for each in in_left if each in in_right and weights[each]}
    strengths: dict[tuple[int, int], float] = defaultdict(float)
    for each, weight in shared.items():
        strengths[in_left[each].section, in_right[each].section] += weight
    lefts, rights = _sections(left, set(shared)), _sections(right, set(shared))
    passages, shown_left, shown_right = [], set(), set()
    for a, b in sorted(strengths, key=lambda sections: -strengths[sections]):
        if a not in shown_left or b not in shown_right:
            passages.append((lefts[a], rights[b]))
            shown_left.add(a)
            shown_right.add(b)
    return passages[:MAX_PASSAGES]


def _sections(statements: list[ShapedStatement], shared: set[int]) -> dict[int, Passage]:
    sections = {}
    for number, group in groupby(statements, lambda each: each.section):
        run = list(group)
        matching = [each.lines for each in run if not shared.isdisjoint(each.fingerprints)]
        lines = range(run[0].lines.start, run[-1].lines.stop)
        sections[number] = Passage(run[0].listing, lines, matching)
    return sections
