"""Open one submission, and choose which of its notebooks and scripts is the one to grade.

A file's *answers* are the names that the assignment asks for, and that it defines or imports.
docs/submissions.md gives the rules of the choice. The students' checker makes it with this code.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from keyword import iskeyword
from posixpath import basename, dirname, join
from sys import intern, stdlib_module_names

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

LONG_STRING = re.compile(r'(?ms)(?P<alone>^[ \t]*r?)?("{3}|\'{3}).*?(?:\2|\Z)')
DECORATORS = re.compile(r"(?ms)\A@.*?^(?=(?:async|def|class)\b)")
# Everything up to a definition's colon, or to an assignment's equals sign.
HEADING = re.compile(r"(?s)(?:async|def|class)\b[^(:]*(?:\(.*?\)[^:)]*)?:|[^=]*=")
PLACEHOLDER = re.compile(r"""pass|None|return|raise\w+(?:\([^)]{,1000}\))?|[.,()\[\]0"']+""")
# One that is not indented has no fallback for being run as a script.
RELATIVE_IMPORT = re.compile(r"(?m)^from +\.")
CHECKER_BUNDLE = re.compile(r'\n_BUNDLE = """[A-Za-z0-9+/=\r\n]*"""')
NOT_IMPORTED = re.compile(r"(?:^|\.)(?:__main__|conftest|setup|tests?|test_\w*|\w*_test)(?:\.|$)")
MAIN_GUARD = re.compile(r"""^if[ (]+__name__ *== *["']__main__["']""", re.MULTILINE)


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
    def _statements(self) -> str:
        """Without comments, and without the packed tests that make up most of a checker."""
        return source.without_comments(CHECKER_BUNDLE.sub("", self.code))

    @cached_property
    def definitions(self) -> dict[str, str]:
        """Each name's code without spaces and comments, unless it is the handout's placeholder."""
        found: dict[str, str] = {}
        for block in source.split_blocks(self._statements):
            text = LONG_STRING.sub(_unless_docstring, block.text).strip()
            heading = HEADING.match(bare := DECORATORS.sub("", text))
            if heading and PLACEHOLDER.sub("", "".join(bare[heading.end() :].split())):
                # Interned, a long statement is not compared again for each name that it defines.
                found |= dict.fromkeys(block.names, intern("".join(text.split())))
        return found

    @cached_property
    def imports(self) -> dict[str, set[str]]:
        """The names that it takes from each module, and from each part of a dotted one.

        A relative import also counts as an import of ".".
        """
        found: dict[str, set[str]] = {}
        for module, names in source.imports(self._statements).items():
            if module.startswith("."):
                found["."] = set()
            found |= {name: set() for name in names if name not in found}  # `from lib import gates`
            for part in re.findall(r"[^.]+", module)[-10:]:
                found.setdefault(part, set()).update(names)
        return found

    @cached_property
    def aliases(self) -> dict[str, str]:
        """`AND` for `and_gate`, where it imports `and_gate as AND`."""
        return dict(re.findall(r"\b(\w+)\s+as\s+(\w+)", self._statements))

    @cached_property
    def folders(self) -> list[str]:
        return self.path.split("/")[:-1]

    @cached_property
    def version(self) -> tuple[str, int]:
        """("hw.py", 2) for `hw-2.py`, which is how Canvas renames a file that is uploaded again."""
        match = re.fullmatch(r"(.*)-(\d{1,2})(\.\w+)", self.path)
        return (match[1] + match[3], int(match[2])) if match else (self.path, 0)

    def package_with(self, module: "Candidate") -> str | None:
        """The folder beside this file that it imports, if the module is anywhere in that."""
        depth = len(self.folders)
        is_below = module.folders[depth:] and module.folders[:depth] == self.folders
        package = module.folders[depth] if is_below and module.is_script else None
        return package if package in self.imports else None

    def import_name(self, student: str) -> str:
        """`gates` for `gates-1.py` or `20260001_gates.py`, as they were named before handing in."""
        stem = without_extensions(basename(self.path))
        stem = basename(dirname(self.path)) if stem == "__init__" else stem
        name = re.sub(rf"^.*?{re.escape(student)}.*?[_ ]|{COPY_MARK}$", "", stem)
        is_renamed = name != stem and name.isidentifier() and not name.startswith("__")
        return name if is_renamed and not find_spec(name) else stem  # Never hide a real package.


def _unless_docstring(string: re.Match[str]) -> str:
    return string[0] if string["alone"] is None else ""


@dataclass
class Contents:
    """A submission, unpacked."""

    files: dict[str, bytes]
    candidates: list[Candidate]
    refused: dict[str, Text]
    """What each file without code appears to be."""
    faults: list[Text]
    litter: list[Text]

    def refusal(self, otherwise: Text) -> Unreadable:
        others = [] if self.candidates else [*self.refused.values()]
        return Unreadable(joined((self.faults or others or [otherwise, *self.litter])[:3]))

    def report_faults(self, work: Work) -> None:
        work.notes += self.faults[:SHOWN] + self.litter
        work.attention += self.faults[:SHOWN]


def read_contents(submission: Submission) -> Contents:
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
    return Contents(files, candidates, refused, faults, litter)


def open_submission(
    submission: Submission, names: Sequence[str], released: Collection[str] = ()
) -> Work:
    """`names` are those that the assignment asks for, and `released` is the text of each cell that
    its master gave out. They help to tell the main file.
    """
    contents = read_contents(submission)
    files, candidates = contents.files, contents.candidates
    if not candidates:
        raise contents.refusal(say("intake.nothing"))

    try:
        relevant = _without_other_assignments(candidates, names, released)
        main, helpers, rivals = _choose_main(relevant, names, submission.id)
        root = _package_of(main, candidates)
    except Unreadable:
        if (root := _package_with_every_answer(candidates, names)) is None:
            raise
        rivals = []
    if root is None:
        work, used = _open_main(main, helpers, candidates, files, submission.id), {main, *helpers}
    else:
        used = set(_modules_in(root, candidates))
        work, rivals = _open_package(root, used, files, names), [*set(rivals) - used]
    if rest := {*contents.refused, *(each.path for each in {*candidates} - used)}:
        work.notes.append(say("intake.not_graded", names=listed(rest)))
    contents.report_faults(work)
    if rivals:
        others = listed(each.path for each in rivals)
        work.attention.append(say("intake.rivals", name=listed([main.path]), names=others))
    return work


def _open_main(
    main: Candidate,
    helpers: list[Candidate],
    candidates: list[Candidate],
    files: dict[str, bytes],
    student: str,
) -> Work:
    cells = notebooks.script_cells(main.code) if main.cells is None else main.cells
    if len(cells) > MAX_CELLS:
        raise Unreadable(say("intake.too_many_cells", limit=MAX_CELLS))
    work = Work(main.path, main.is_script, cells, files, dirname(main.path))
    if len(files) > 1:
        work.notes.append(say("intake.graded", name=listed([main.path])))
    work.notebook = b"" if main.is_script else files[main.path]
    del files[main.path]
    _prepare_modules(work, candidates, helpers, student)
    if helpers:
        work.notes.append(say("intake.helpers", names=listed(each.path for each in helpers)))
    return work


def _open_package(
    root: str, modules: set[Candidate], files: dict[str, bytes], names: Sequence[str]
) -> Work:
    """It is run from the folder above it. One whose name cannot be imported is given another."""
    prefix, folder, name = join(root, ""), dirname(root), basename(root)
    files |= {each.path: notebooks.as_utf8(each.code) for each in modules}
    if not _is_importable(name) or name in stdlib_module_names:
        folder, name = "", "submission"
        inside = (path for path in files if path.startswith(prefix))
        files = {join(name, path.removeprefix(prefix)): files[path] for path in inside}
    code = {each.path.removeprefix(prefix): each.code for each in modules}
    script, module = _script_for_package(name, code, names)
    note = say("intake.package", name=name, names=listed(code))
    cells = notebooks.script_cells(script)
    return Work(join(folder, name), True, cells, files, folder, [note], module=module)


def _script_for_package(
    name: str, files: dict[str, str], answers: Sequence[str]
) -> tuple[str, str]:
    """A main file that imports what the package defines, and the module for `python -m` to run.

    `files` holds each module's code, by its path inside the package.
    """
    dotted = {path: [name, *path.removesuffix(".py").split("/")] for path in sorted(files)}
    modules = {
        ".".join(parts).removesuffix(".__init__"): files[path]
        for path, parts in dotted.items()
        if all(map(_is_importable, parts))
    }
    own = [each for each in modules if not NOT_IMPORTED.search(each.removeprefix(name))]
    exported = source.imports(modules.get(name, ""))
    named = {each.rpartition(".")[2] for each in exported}
    # A later import wins, so what `__init__.py` offers comes last.
    own.sort(key=lambda each: (each == name, each.rpartition(".")[2] in named))
    homes = {
        defined: module
        for module in [f"{name}.__main__", *own]
        for block in source.split_blocks(modules.get(module, ""))
        for defined in block.names
    }
    homes |= {each: name for module in exported if module.strip(".") for each in exported[module]}
    called_main = [each for each in own if each.endswith((".main", ".cli"))]
    guarded = [each for each in own if each != name and MAIN_GUARD.search(modules[each])]
    entry = name if f"{name}.__main__" in modules else [*called_main, *guarded, name][0]
    # Importing an entry point that has no guard would start the program.
    if entry != name and not MAIN_GUARD.search(modules[entry]):
        own.remove(entry)
    lines = [f"from {each} import *" for each in own] + [f"import {name}"]
    lines += [f"from {homes[each]} import {each}" for each in answers if each in homes]
    return "\n".join(lines), entry


def _is_importable(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name)


def _package_of(main: Candidate, candidates: list[Candidate]) -> str | None:
    """The folder of the package that this file is a part of, unless it is run as a script."""
    folder, scripts = dirname(main.path), {each.path: each for each in _modules_in("", candidates)}
    beside = [each for path, each in scripts.items() if dirname(path) == folder]
    siblings = {basename(each.path).removesuffix(".py") for each in beside if each is not main}
    uses_sibling = not siblings.isdisjoint(source.imports(main.code))
    if main not in beside or (uses_sibling and not RELATIVE_IMPORT.search(main.code)):
        return None
    root = folder
    while dirname(root) and join(dirname(root), "__init__.py") in scripts:
        root = dirname(root)
    needs = [RELATIVE_IMPORT]
    if root and join(root, "__init__.py") in scripts:
        needs.append(re.compile(rf"(?m)^(?:from|import) +{re.escape(basename(root))}\b"))
    return root if any(need.search(each.code) for need in needs for each in beside) else None


def _package_with_every_answer(candidates: list[Candidate], names: Sequence[str]) -> str | None:
    """Where the answers are spread over the modules of one package, and none is given twice."""
    holders = [each for each in candidates if _defined(each, names)] or candidates
    answers = {pair for each in holders for pair in _defined(each, names).items()}
    paths = {each.path for each in candidates}
    outermost = min(holders, key=lambda each: len(each.folders))
    root = _package_of(outermost, candidates)
    if root is None and join(dirname(outermost.path), "__init__.py") in paths:
        root = dirname(outermost.path)
    if root is None or len(dict(answers)) < len(answers):
        return None
    return root if set(holders) <= set(_modules_in(root, candidates)) else None


def _modules_in(folder: str, candidates: list[Candidate]) -> list[Candidate]:
    scripts = (each for each in candidates if each.is_script and each.path.endswith(".py"))
    return [each for each in scripts if each.path.startswith(join(folder, ""))]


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
        room -= len(CHECKER_BUNDLE.sub("", candidate.code, 1))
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
    if len(without_bundle(data)) > 3 * MAX_CODE:  # No need to decode it to know.
        raise _too_much_code()
    return Candidate(path, notebooks.source_text(data))


def without_bundle(script: bytes) -> bytes:
    """A checker's packed tests and data may take megabytes, and are not the student's code."""
    return re.sub(CHECKER_BUNDLE.pattern.encode(), b"", script, count=1)


def _too_much_code() -> Unreadable:
    return Unreadable(say("intake.too_much_code", limit=MAX_CODE, files=MAX_CODE_FILES))


def _without_other_assignments(
    candidates: list[Candidate], names: Sequence[str], released: Collection[str]
) -> list[Candidate]:
    """nbgrader hands in whole folders, with notebooks that belong to other masters."""
    if not released or len(candidates) == 1:
        return candidates
    shared = {
        each: len({cell.source.strip() for cell in each.cells or ()}.intersection(released))
        for each in candidates
    }
    nearest = max(candidates, key=shared.__getitem__)
    enough = max(len(_defined(nearest, names)), 1)
    return [
        each
        for each in candidates
        if each.is_script
        or 2 * shared[each] >= shared[nearest]
        or len(_defined(each, names)) >= enough
    ]


def _choose_main(
    candidates: list[Candidate], names: Sequence[str], student: str
) -> tuple[Candidate, list[Candidate], list[Candidate]]:
    """The main file, its helper modules, and the other files whose answers differ from its own."""
    if len(candidates) == 1:
        return candidates[0], [], []
    modules = {each: each.import_name(student) for each in candidates}
    uses = {
        each: [
            other
            for other in candidates
            if other is not each and (modules[other] in each.imports or each.package_with(other))
        ]
        for each in candidates
    }
    own = {each: _defined(each, names) for each in candidates}
    answers = _answers(uses, modules, names)

    def leads(each: Candidate) -> bool:
        """It has answers of its own, or gathers its modules' rather than only trying them out."""
        gathers = bool(answers[each]) and all(outdoes(each, module) for module in uses[each])
        return bool(own[each]) or gathers

    def outdoes(each: Candidate, module: Candidate) -> bool:
        """Running the file is a better way to the module's answers than running the module."""
        package, is_relative = each.package_with(module), "." in module.imports
        if package and (is_relative or package in module.imports):
            return True  # By itself, the module could not import the rest of its package.
        if len(answers[each]) == len(answers[module]):
            return bool(package) or is_relative or not each.is_script
        return len(answers[each]) > len(answers[module])

    def adds_nothing(each: Candidate) -> bool:
        """It is a copy, an export or an earlier state of the main file."""
        is_copy = each.definitions.items() <= main.definitions.items()
        its, mains = answers[each].items(), answers[main].items()
        return its < mains or (its == mains and (is_copy or not own[each]))

    def is_fragment(each: Candidate) -> bool:
        """Like a lecture's examples, it has at most half of the main file's names, and no other."""
        its, mains = answers[each].keys(), answers[main].keys()
        return its < mains and 2 * len(its) <= len(mains)

    def is_replaced(each: Candidate) -> bool:
        """The main file is a later upload of it."""
        is_earlier = each.version[0] == main.version[0] and each.version < main.version
        return is_earlier and answers[each].keys() <= answers[main].keys()

    def rank(each: Candidate) -> tuple[object, ...]:
        """The most answers, then a notebook, then the one that holds most of them itself."""
        name, number = each.version
        place = len(each.folders), len(name), name, -number
        return -len(answers[each]), each.is_script, -len(own[each]), place

    def imported_by(each: Candidate) -> list[Candidate]:
        return source.reachable([each], uses.__getitem__)[1:]

    leaders = set(filter(leads, candidates))
    helpers = {module for each in leaders for module in imported_by(each)}
    helpers |= {module for each in candidates for module in uses[each]} - leaders
    rivals = [each for each in candidates if each not in helpers] or candidates
    rivals = (
        [each for each in rivals if each in leaders]
        or [each for each in rivals if each.definitions and CODE_NAME.search(each.path)]
        or rivals
    )
    main = min(rivals, key=rank)
    others = [each for each in rivals if not adds_nothing(each)]
    if unsettled := [each for each in others if not (is_fragment(each) or is_replaced(each))]:
        paths = listed(each.path for each in [main, *unsettled])
        raise Unreadable(say("intake.ambiguous", names=paths))
    reached = imported_by(main)
    return main, reached, others + [m for m in reached if own[m].keys() - answers[main].keys()]


def _answers(
    uses: dict[Candidate, list[Candidate]], modules: dict[Candidate, str], names: Collection[str]
) -> dict[Candidate, dict[str, str]]:
    """Each file's answers with their code, through however many imports they reach it."""
    importers = defaultdict(list)
    found = {each: _defined(each, names) for each in uses}
    renamed = {old for each in uses for old, new in each.aliases.items() if new in names}
    for each, used in uses.items():
        found[each] |= _defined(each, renamed)
        for module in used:
            importers[module].append(each)
            # The assignment may ask for a module or a package itself, as in `import mine.words`.
            for name in (modules[module], each.package_with(module)):
                if name in each.imports and name in names:
                    found[each].setdefault(name, "import")
    queue = [(each, name) for each, own in found.items() for name in own]
    for module, name in queue:
        for each in importers[module]:
            taken = each.imports.get(modules[module], ())
            if name in taken or "*" in taken:
                for bound in {name, each.aliases.get(name, name)} - found[each].keys():
                    found[each][bound] = found[module][name]
                    queue.append((each, bound))
    return {each: {name: own[name] for name in names if name in own} for each, own in found.items()}


def _defined(file: Candidate, names: Collection[str]) -> dict[str, str]:
    return {name: text for name, text in file.definitions.items() if name in names}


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
