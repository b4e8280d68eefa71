"""Open one submission, and choose which of its notebooks and scripts is the one to grade.

A file's *answers* are its definitions of the names that the assignment asks for.
docs/submissions.md gives the rules of the choice.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from posixpath import basename, dirname, join
from sys import intern

from grader import notebooks, source
from grader.intake.archives import Unpacked
from grader.intake.formats import kind_of, read_notebook, refusal
from grader.intake.submission import (
    CODE_NAME,
    COPY_MARK,
    MAX_CELLS,
    MAX_CODE,
    MAX_CODE_FILES,
    MAX_JSON_VALUES,
    SHOWN,
    Submission,
    Unreadable,
    Work,
    check_size,
    listed,
    without_extensions,
)
from grader.messages import Text, joined, say
from grader.results import Cell

LONG_STRING = re.compile(r'(?ms)(?P<alone>^[ \t]*+r?)?("{3}|\'{3}).*?(?:\2|\Z)')
# Everything up to a definition's colon, or to an assignment's equals sign.
HEADING = re.compile(r"(?ms)(?>(?:@.*?^)?(?:async|def|class)\b)[^(:]*+(?:.*?\)[^:)]*+)??:|[^=]*+=")
PLACEHOLDER = re.compile(r"""(?:pass|None|return|raise\w+(?:\([^)]*+\))?|[.,()\[\]0"'])*+""")


@dataclass(eq=False)
class Candidate:
    """A notebook or a script that could be the main file."""

    path: str
    code: str
    cells: list[Cell] | None = None
    """None for a script, which is split only if it is chosen."""

    @property
    def is_script(self) -> bool:
        return self.cells is None

    @cached_property
    def definitions(self) -> dict[str, str]:
        """Each name's code without spaces and comments, unless it is the handout's placeholder."""
        found: dict[str, str] = {}
        for block in source.split_blocks(source.without_comments(self.code)):
            text = LONG_STRING.sub(_unless_docstring, block.text).strip()
            heading = HEADING.match(text)
            if heading and not PLACEHOLDER.fullmatch("".join(text[heading.end() :].split())):
                # Interned, a long statement is not compared again for each name that it defines.
                found |= dict.fromkeys(block.names, intern("".join(text.split())))
        return found

    @cached_property
    def imports(self) -> dict[str, set[str]]:
        """The names that it takes from each module, and from each part of a dotted one."""
        found: dict[str, set[str]] = {}
        for module, names in source.imports(self.code).items():
            found |= {name: set() for name in names if name not in found}  # `from lib import gates`
            for part in re.findall(r"\w+", module)[-10:]:
                found.setdefault(part, set()).update(names)
        return found

    def import_name(self, student: str) -> str:
        """`gates` for `gates-1.py` or `20260001_gates.py`, as they were named before handing in."""
        stem = without_extensions(basename(self.path))
        stem = basename(dirname(self.path)) if stem == "__init__" else stem
        name = re.sub(rf"^.*?{re.escape(student)}.*?[_ ]|{COPY_MARK}$", "", stem)
        is_renamed = name != stem and name.isidentifier() and not name.startswith("__")
        return name if is_renamed and not find_spec(name) else stem  # Never hide a real package.


def _unless_docstring(string: re.Match[str]) -> str:
    return string[0] if string["alone"] is None else ""


def open_submission(submission: Submission, names: Sequence[str]) -> Work:
    """`names` are those that the assignment asks for. They help to tell the main file."""
    if submission.refusal:
        raise Unreadable(submission.refusal)
    unpacked = Unpacked(links=list(submission.links))
    handed_in = [(path, data) for path, data in submission.files.items() if unpacked.wanted(path)]
    check_size([len(data) for _, data in handed_in])
    unpacked.add(sorted(handed_in))
    files = unpacked.tree()
    candidates, refused = _recognise(files)

    faults = unpacked.faults + [why for path, why in refused.items() if CODE_NAME.search(path)]
    if unpacked.links:
        faults.append(say("intake.links", names=listed(unpacked.links)))
    litter = [say("intake.litter", names=listed(unpacked.litter))] if unpacked.litter else []
    if not candidates:
        reasons = faults or [*refused.values()] or [say("intake.nothing"), *litter]
        raise Unreadable(joined(reasons[:3]))

    main, helpers, rivals = _choose_main(candidates, names, submission.id)
    cells = notebooks.script_cells(main.code) if main.cells is None else main.cells
    if len(cells) > MAX_CELLS:
        raise Unreadable(say("intake.too_many_cells", limit=MAX_CELLS))
    work = Work(main.path, main.is_script, cells, files, dirname(main.path))
    if len(files) > 1:
        work.notes.append(say("intake.graded", name=listed([main.path])))
    del files[main.path]
    _prepare_modules(work, candidates, helpers, submission.id)
    if helpers:
        work.notes.append(say("intake.helpers", names=listed(each.path for each in helpers)))
    if rest := {*refused, *(each.path for each in {*candidates} - {main, *helpers})}:
        work.notes.append(say("intake.not_graded", names=listed(rest)))
    work.notes += faults[:SHOWN] + litter
    work.attention += faults[:SHOWN]
    if rivals:
        others = listed(each.path for each in rivals)
        work.attention.append(say("intake.rivals", name=listed([main.path]), names=others))
    return work


def _recognise(files: dict[str, bytes]) -> tuple[list[Candidate], dict[str, Text]]:
    """The files that hold code, and what each of the others appears to be."""
    candidates: list[Candidate] = []
    refused = {}
    room = MAX_CODE
    kinds = {path: kind_of(path, data) for path, data in files.items()}
    max_values = MAX_JSON_VALUES // max(1, [*kinds.values()].count("notebook"))
    for path, data in files.items():
        try:
            candidate = _candidate(path, data, kinds[path], max_values)
        except Unreadable as error:
            refused[path] = error.why
            continue
        candidates.append(candidate)
        room -= len(candidate.code)
        if room < 0 or len(candidates) > MAX_CODE_FILES:
            raise _too_much_code()
    return candidates, {path: why for path, why in refused.items() if "__init__" not in path}


def _candidate(path: str, data: bytes, kind: str, max_values: int) -> Candidate:
    if kind == "notebook":
        cells = read_notebook(path, data, max_values)
        code = "\n".join(cell.source for cell in cells if cell.kind == "code")
        return Candidate(path, code, cells)
    if kind != "script":
        raise Unreadable(refusal(path, kind))
    if len(data) > 3 * MAX_CODE:  # No need to decode it to know.
        raise _too_much_code()
    return Candidate(path, notebooks.source_text(data))


def _too_much_code() -> Unreadable:
    return Unreadable(say("intake.too_much_code", limit=MAX_CODE, files=MAX_CODE_FILES))


def _choose_main(
    candidates: list[Candidate], names: Sequence[str], student: str
) -> tuple[Candidate, list[Candidate], list[Candidate]]:
    """The main file, its helper modules, and the other files whose answers differ from its own."""
    if len(candidates) == 1:
        return candidates[0], [], []
    modules = {each: each.import_name(student) for each in candidates}
    uses = {
        each: [
            other for other in candidates if other is not each and modules[other] in each.imports
        ]
        for each in candidates
    }
    own = {
        each: {name: each.definitions[name] for name in names if name in each.definitions}
        for each in candidates
    }
    answers = dict(own)
    for each in candidates:
        for module in uses[each]:
            taken = each.imports[modules[module]]
            borrowed = {name: text for name, text in own[module].items() if taken & {name, "*"}}
            answers[each] = borrowed | answers[each]

    def leads(each: Candidate) -> bool:
        """It has answers of its own, or gathers its modules' rather than only trying them out."""
        most = max((len(own[module]) for module in uses[each]), default=0)
        gathered = len(answers[each])
        return bool(own[each]) or gathered > most or (gathered == most > 0 and not each.is_script)

    def adds_nothing(each: Candidate) -> bool:
        """It is a copy, an export or an earlier state of the main file."""
        is_copy = each.definitions.items() <= main.definitions.items()
        its, mains = answers[each].items(), answers[main].items()
        return its < mains or (its == mains and is_copy)

    def is_fragment(each: Candidate) -> bool:
        """Like a lecture's examples, it has at most half of the main file's names, and no other."""
        its, mains = answers[each].keys(), answers[main].keys()
        return its < mains and 2 * len(its) <= len(mains)

    leaders = set(filter(leads, candidates))
    helpers = {module for each in leaders for module in _reached(each, uses)}
    helpers |= {module for each in candidates for module in uses[each]} - leaders
    rivals = [each for each in candidates if each not in helpers] or candidates
    rivals = (
        [each for each in rivals if each in leaders]
        or [each for each in rivals if each.definitions and CODE_NAME.search(each.path)]
        or rivals
    )
    main = min(
        rivals,
        key=lambda each: (-len(answers[each]), each.is_script, len(each.path), each.path),
    )
    others = [each for each in rivals if not adds_nothing(each)]
    if unsettled := [each for each in others if not is_fragment(each)]:
        paths = listed(each.path for each in [main, *unsettled])
        raise Unreadable(say("intake.ambiguous", names=paths))
    reached = _reached(main, uses)
    return main, reached, others + [m for m in reached if own[m].keys() - answers[main].keys()]


def _reached(main: Candidate, uses: dict[Candidate, list[Candidate]]) -> list[Candidate]:
    """The modules that it imports, directly or through another."""
    reached = {main}
    queue = [main]
    for each in queue:
        queue += [module for module in uses[each] if module not in reached]
        reached.update(uses[each])
    return queue[1:]


def _prepare_modules(
    work: Work, candidates: list[Candidate], helpers: list[Candidate], student: str
) -> None:
    """Make scripts importable: in UTF-8, and under the name by which they are imported."""
    for each in candidates:
        if each.is_script and each.path in work.files and CODE_NAME.search(each.path):
            work.files[each.path] = notebooks.as_utf8(each.code)
    for each in helpers:
        if each.is_script and not each.path.endswith("__init__.py"):
            path = join(dirname(each.path), each.import_name(student) + ".py")
            if not any(f"{other}/".startswith(f"{path}/") for other in work.files):
                work.files[path] = notebooks.as_utf8(each.code)
