"""Which of a student's notebooks and scripts is the one to grade.

Code is only skimmed here, with patterns: it may not parse, and it has not been sandboxed yet.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from posixpath import basename, dirname

from grader.intake.names import CODE_NAME, COPY_MARK, listed, without_extensions
from grader.intake.submission import Unreadable
from grader.messages import say
from grader.results import Cell

REMARK = re.compile(r"""^[ \t]*+r?(\"\"\"|''')(?s:.*?)(?:\1|\Z)|#.*""", re.MULTILINE)
STATEMENT = re.compile(r"^\S.*+(?:\n++[ \t)\]}].*+)*+", re.MULTILINE)
DEFINITION = re.compile(
    r"(?:async )?(?:def|class) ++(\w++)(?:[^\n]*?\)[^:\n)]*+|[^:]*+):"
    r"|([\w, ]++)(?::[^=\n]++)?=(?!=)"
)
PLACEHOLDER = re.compile(r"""(?:pass|None|return|raise\w+(?:\([^)]*+\))?|[.,()\[\]0"'])*+""")
IMPORT = re.compile(
    r"^[ \t]*+(?:from +([\w.]++) +import *+(\([\w\s,]*+|.*)|import +(.*)|%run +(?:-i +)?(\S+))",
    re.MULTILINE,
)


@dataclass(eq=False)
class Candidate:
    path: str
    code: str
    cells: list[Cell] | None = None
    """None for a script, which is split only if it is chosen."""

    @property
    def is_script(self) -> bool:
        return self.cells is None

    @cached_property
    def module(self) -> str:
        stem = without_extensions(basename(self.path))
        return basename(dirname(self.path)) if stem == "__init__" else stem

    @cached_property
    def statements(self) -> list[str]:
        lines = REMARK.sub("", self.code).split("\n")
        return STATEMENT.findall("\n".join(filter(None, map(str.rstrip, lines))))

    @cached_property
    def definitions(self) -> dict[str, str]:
        """By name, less spaces and comments. The handout's placeholders define nothing."""
        found: dict[str, str] = {}
        for statement in self.statements:
            if match := DEFINITION.match(statement):
                body = "".join(statement[match.end() :].split())
                if not PLACEHOLDER.fullmatch(body):
                    names = re.findall(r"\w+", match[1] or match[2])
                    found |= dict.fromkeys(names, "".join(statement.split()))
        return found

    @cached_property
    def imports(self) -> dict[str, set[str]]:
        """The names that it takes from each module, and from each part of a dotted one."""
        found: dict[str, set[str]] = {}
        for source, names, plain, run in IMPORT.findall(self.code):
            taken = set(re.findall(r"\w+|\*", "*" if run else names))
            for module in re.findall(r"\w+", plain or run or names):
                found.setdefault(module, set())
            for module in re.findall(r"\w+", source or run)[:10]:
                found.setdefault(module, set()).update(taken)
        return found


def import_name(candidate: Candidate, student: str) -> str:
    """`gates` for `gates-1.py` or `20260001_gates.py`, as they were named before handing in."""
    prefix = rf"^.*?{re.escape(student)}.*?[_ ]|{COPY_MARK}$"
    name = re.sub(prefix, "", candidate.module)
    if name == candidate.module or not name.isidentifier() or name.startswith("__"):
        return candidate.module
    return candidate.module if find_spec(name) else name  # Never in place of a real package.


def choose_main(
    candidates: list[Candidate], names: Sequence[str], student: str
) -> tuple[Candidate, list[Candidate], list[Candidate]]:
    """The main file, its helper modules, and the other files whose answers differ from its own."""
    if len(candidates) == 1:
        return candidates[0], [], []
    modules = {each: import_name(each, student) for each in candidates}
    uses = {
        each: [
            other for other in candidates if other is not each and modules[other] in each.imports
        ]
        for each in candidates
    }
    own = {each: _answers(each, names) for each in candidates}
    answers = dict(own)
    for each in candidates:
        for module in uses[each]:
            taken = each.imports[modules[module]]
            borrowed = {name: text for name, text in own[module].items() if taken & {name, "*"}}
            answers[each] = borrowed | answers[each]

    def leads(each: Candidate) -> bool:
        """It answers, or gathers its modules' answers. One that only tries them out does not."""
        most = max((len(own[module]) for module in uses[each]), default=0)
        gathered = len(answers[each])
        return bool(own[each]) or gathered > most or (gathered == most > 0 and not each.is_script)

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
    others = [
        each for each in rivals if not _adds_nothing(each, main, answers[each], answers[main])
    ]
    unsettled = [each for each in others if not _is_fragment(answers[each], answers[main])]
    if unsettled:
        paths = listed(each.path for each in [main, *unsettled])
        raise Unreadable(say("intake.ambiguous", names=paths))
    reached = _reached(main, uses)
    return main, reached, others + [m for m in reached if own[m].keys() - answers[main].keys()]


def _answers(candidate: Candidate, names: Sequence[str]) -> dict[str, str]:
    return {name: candidate.definitions[name] for name in names if name in candidate.definitions}


def _adds_nothing(
    other: Candidate, main: Candidate, its_answers: dict[str, str], main_answers: dict[str, str]
) -> bool:
    """It is a copy, an export or an earlier state of the main file."""
    return its_answers.items() <= main_answers.items() and (
        len(its_answers) < len(main_answers)
        or other.definitions.items() <= main.definitions.items()
    )


def _is_fragment(its_answers: dict[str, str], main_answers: dict[str, str]) -> bool:
    """Such as the lecture's examples: half of the main file's answers at most, and no other."""
    return its_answers.keys() < main_answers.keys() and 2 * len(its_answers) <= len(main_answers)


def _reached(main: Candidate, uses: dict[Candidate, list[Candidate]]) -> list[Candidate]:
    reached = {main}
    queue = [main]
    for each in queue:
        queue += [module for module in uses[each] if module not in reached]
        reached.update(uses[each])
    return queue[1:]
