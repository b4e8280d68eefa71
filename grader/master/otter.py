"""Read an Otter master: blocks of cells make questions, and comments mark lines of a solution.

Today's format marks each block with a cell at both ends. That of Otter 3 and before has a fenced
`BEGIN QUESTION` in the question's text, then one answer, then cells that start with `# TEST`.
"""

import ast
import json
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from grader.master.model import CellTest, Master, Question, question_id
from grader.master.source import Beside, CellList, SourceCell, as_mapping, read_yaml, unused
from grader.notebooks import source_text

_BOUNDARY = re.compile(r"(?i)#\s+(begin|end)\s+(question|prompt|solution|tests)")
_CONFIG = re.compile(r"(?i)#\s+assignment\s+config")
_IGNORED = re.compile(r"(?i)##\s*ignore\s*##|#\s*ignore")
_FENCED = re.compile(r"(?ms)^[ \t]*```otter[ \t]*\n(.*?)^[ \t]*```[ \t]*$")
_OLD_FENCED = re.compile(
    r"(?ms)^[ \t]*```[ \t]*\n[ \t]*BEGIN (QUESTION|ASSIGNMENT)[ \t]*\n(.*?)^[ \t]*```[ \t]*$"
)
_OLD_TEST = re.compile(r'(?i)##?\s*(hidden\s*)?test\b|"""\s*#\s*BEGIN\s*TEST\s*CONFIG')
_OLD_SOLUTION = re.compile(r"(?im)^(<strong>|\*\*)solution:?(</strong>|\*\*)")
_SOLUTION_CELL = re.compile(r"(?i)##\s*solution\s*##.*\n?")
_ANSWER_HERE = "_Type your answer here, replacing this text._"
_SOLUTION_LINE = re.compile(r"# ?SOLUTION")
_TARGET = re.compile(r"\s*\w[\w., ]*(\[.*?\]\s*)?=(?!=)")
_LEFT_OUT = ("# SOLUTION NO PROMPT", "# BEGIN PROMPT", "# END PROMPT", "# SEED")
# The release sets `grader` up itself, and students need not have Otter.
_OTTERS_SET_UP = re.compile(r"(?m)^(import otter|grader *= *otter\.Notebook\(.*\))[ \t]*(#.*)?$\n?")
_TEST_CONFIG = re.compile(
    r"(?is)[^\n]*#\s*BEGIN\s*TEST\s*CONFIG[^\n]*(.*?)\n[^\n]*#\s*END\s*TEST\s*CONFIG[^\n]*\n?"
)
_NOT_CARRIED = {
    "plugins": "plugins do not run",
    "points_possible": "scores are not scaled to points_possible",
    "score_threshold": "score_threshold is not applied",
    "requirements": "install the packages of its requirements yourself",
    "environment": "install the packages of its environment yourself",
}


@dataclass
class QuestionBlock:
    start: SourceCell
    config: dict[str, Any]
    cells: list[tuple[str, SourceCell]] = field(default_factory=list)
    """Each with the innermost block that it is in: question, prompt, solution or tests."""


@dataclass
class Outline:
    config: dict[str, Any] = field(default_factory=dict)
    config_cell: SourceCell = field(default_factory=lambda: SourceCell(1, "raw", ""))
    parts: list[SourceCell | QuestionBlock] = field(default_factory=list)
    is_old: bool = False


def is_otter(cells: list[SourceCell]) -> bool:
    return any(map(_boundary, _unfenced(cells))) or any(map(_old_settings, cells))


def read_otter(cells: list[SourceCell], beside: Beside) -> Master:
    kept = [cell for cell in _unfenced(cells) if not _IGNORED.match(cell.text)]
    outline = _outline(kept) if any(map(_boundary, kept)) else _old_outline(_with_stubs(kept))
    config, notes = outline.config, []
    if name := config.get("config_file"):
        if (data := beside(str(name))) is None:
            notes.append(f"its config_file {name} was not found, so those settings are not used")
        config = _merged(read_yaml(source_text(data or b""), outline.config_cell), config)
    generate, seeds = as_mapping(config.get("generate")), as_mapping(config.get("seed"))
    notes += [note for key, note in _NOT_CARRIED.items() if config.get(key) or generate.get(key)]

    reader = OtterReader(config, is_old=outline.is_old)
    for part in outline.parts:
        reader.read_question(part) if isinstance(part, QuestionBlock) else reader.read_cell(part)
    seed = seeds.get("autograder_value") if seeds.get("variable") else generate.get("seed")
    variable = str(seeds.get("variable") or generate.get("seed_variable") or "")
    if not isinstance(seed, int | None) or not (variable or "_").isidentifier():
        raise outline.config_cell.mistake("a seed must be a whole number, and its variable a name")
    return Master(
        "otter",
        tuple(reader.cells.cells),
        tuple(reader.questions),
        seed,
        variable if seed is not None else "",
        _paths(config.get("files")) + _paths(config.get("student_files")),
        _paths(config.get("autograder_files")) + _paths(generate.get("files")),
        (*notes, *reader.notes),
        unsaved=tuple(reader.unsaved),
    )


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = (key for key, each in over.items() if isinstance(each, dict))
    return base | over | {key: as_mapping(base.get(key)) | over[key] for key in both}


def _paths(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()


def _unfenced(cells: list[SourceCell]) -> Iterator[SourceCell]:
    """Colab has no raw cells, so a fenced `otter` block in Markdown stands for one."""
    for cell in cells:
        pieces = _FENCED.split(cell.text) if cell.kind == "markdown" else []
        if len(pieces) < 2:
            yield cell
            continue
        for index, piece in enumerate(pieces):
            if text := piece.strip("\n") if piece.strip() else "":
                yield replace(cell, kind="raw" if index % 2 else "markdown", text=text, id="")


def _boundary(cell: SourceCell) -> tuple[str, ...]:
    found = _BOUNDARY.match(cell.text.lstrip()) if cell.kind == "raw" else None
    return (found[1].upper(), found[2].lower()) if found else ()


def _outline(cells: list[SourceCell]) -> Outline:
    outline = Outline()
    opened: list[tuple[str, SourceCell]] = []
    for cell in cells:
        edge, block = _boundary(cell) or ("", "")
        inner = opened[-1][0] if opened else ""
        if cell.kind == "raw" and _CONFIG.match(cell.text.lstrip()):
            outline.config, outline.config_cell = outline.config | read_yaml(cell.text, cell), cell
        elif edge == "END" and block == inner:
            opened.pop()
        elif edge == "BEGIN" and inner == ("" if block == "question" else "question"):
            opened.append((block, cell))
            if block == "question":
                outline.parts.append(QuestionBlock(cell, read_yaml(cell.text, cell)))
        elif edge and opened and (edge == "BEGIN" or block in dict(opened)):
            raise _never_closed(*opened[-1])
        elif edge:
            lacking = block if edge == "END" else "question"
            raise cell.mistake(f"no `# BEGIN {lacking.upper()}` comes before it. Add that raw cell")
        elif opened and isinstance(question := outline.parts[-1], QuestionBlock):
            question.cells.append((inner, cell))
        else:
            outline.parts.append(cell)
    if opened:
        raise _never_closed(*opened[-1])
    return outline


def _never_closed(block: str, cell: SourceCell) -> ValueError:
    return cell.mistake(f"this block is never closed. Add a raw cell with `# END {block.upper()}`")


def _old_settings(cell: SourceCell) -> re.Match[str] | None:
    return _OLD_FENCED.search(cell.text) if cell.kind == "markdown" else None


def _with_stubs(cells: list[SourceCell]) -> list[SourceCell]:
    """In Otter's first format, a cell that starts with `## solution ##` solves the one above."""
    joined: list[SourceCell] = []
    for cell in cells:
        if cell.kind != "code" or not (marker := _SOLUTION_CELL.match(cell.text)):
            joined.append(cell)
            continue
        has_stub = joined and joined[-1].kind == "code" and not _OLD_TEST.match(joined[-1].text)
        above = joined.pop() if has_stub else replace(cell, text="...")
        joined.append(replace(above, text=cell.text[marker.end() :], stub=above.stub or above.text))
    return joined


def _old_outline(cells: list[SourceCell]) -> Outline:
    outline = Outline(is_old=True)
    question: QuestionBlock | None = None  # The last one, which later tests belong to.
    awaits_answer = False
    for cell in cells:
        settings = _old_settings(cell)
        is_solution = cell.kind == "markdown" and _OLD_SOLUTION.search(cell.text)
        if settings and settings[1] == "ASSIGNMENT":
            outline.config, outline.config_cell = read_yaml(settings[2], cell), cell
        elif settings:
            question, awaits_answer = QuestionBlock(cell, read_yaml(settings[2], cell)), True
            outline.parts.append(question)
            if text := cell.text.replace(settings[0], "").strip():
                question.cells.append(("question", replace(cell, text=text)))
        elif cell.kind == "code" and _OLD_TEST.match(cell.text):
            if not question:
                raise cell.mistake("this test comes before any question. Move it below one")
            # Otter would refuse cells between an answer and its tests, but their sense is plain.
            while isinstance(between := outline.parts[-1], SourceCell):
                at = sum(each.number < between.number for _, each in question.cells)
                question.cells.insert(at, ("question", between))
                outline.parts.pop()
            question.cells.append(("tests", cell))
            awaits_answer = False
        elif question and awaits_answer:
            awaits_answer = cell.kind != "code" and not is_solution
            prose = "prompt" if question.config.get("manual") else "question"
            question.cells.append((prose if awaits_answer else "solution", cell))
        elif is_solution:
            unmarked = {"name": f"cell-{cell.number}", "manual": True, "points": 0}
            outline.parts.append(QuestionBlock(cell, unmarked, [("solution", cell)]))
            question = None
        else:
            outline.parts.append(cell)
    return outline


class OtterReader:
    def __init__(self, config: dict[str, Any], *, is_old: bool) -> None:
        self._is_old = is_old
        self._are_functions = as_mapping(config.get("tests")).get("ok_format") is False
        self._seeds = as_mapping(config.get("seed"))
        self.cells = CellList()
        self.questions: list[Question] = []
        self.notes: list[str] = []
        self.unsaved: list[str] = []
        self._question_ids: set[str] = set()

    def read_cell(self, cell: SourceCell, *, is_answer: bool = False) -> list[str]:
        """Returns its id if it is an answer. A solution is withheld even outside its block."""
        text = _without(cell, _without(cell, cell.text, "IGNORE"), "PLUGIN")
        text = _OTTERS_SET_UP.sub("", text) if cell.kind == "code" else text
        starter = _starter(cell, text) if cell.kind == "code" or self._is_old else text
        is_answer |= (starter != text and "SOLUTION" in text) or cell.stub is not None
        starter = starter if cell.stub is None else cell.stub
        variable, value = self._seeds.get("variable"), self._seeds.get("student_value")
        if variable and isinstance(value, int) and cell.kind == "code":
            assignment = rf"(?m)^([ \t]*{re.escape(str(variable))}) *=(?!=).*"
            starter = re.sub(assignment, rf"\1 = {value}", starter)
        name = self.cells.add(cell, "answer" if is_answer else "given", text, starter)
        return [name] if is_answer else []

    def read_question(self, block: QuestionBlock) -> None:
        start, config = block.start, block.config
        if not (name := str(config.get("name") or "").encode(errors="ignore").decode()):
            raise start.mistake("this question has no name. Add a line such as `name: q1`")
        answers = self._read_answers(block)
        test_cells = [cell for at, cell in block.cells if at == "tests" and cell.text.strip()]
        points = config.get("points")
        if not (test_cells or config.get("manual") or (points and answers)):
            return
        question = Question(unused(question_id(name), self._question_ids), 0, answers)
        if question.id != question_id(name):
            self.notes.append(f"cell {start.number}: an earlier question is {name} too")
            name = question.id
        tested = self._add_tested(question, name, block, test_cells) if test_cells else 0
        if test_cells and not config.get("manual"):
            return
        if not config.get("manual"):
            self.notes.append(f"cell {start.number}: {name} has no tests, so it is marked by hand")
        if test_cells:
            question = replace(question, id=unused(f"{question.id}-manual", self._question_ids))
        is_for_each_test = test_cells and isinstance(points, list | dict)
        total = 1 if points is None else tested if is_for_each_test else points
        left = max(round(start.points(total) - tested, 5), 0)
        self.questions.append(replace(question, points=left, manual=True))

    def _read_answers(self, block: QuestionBlock) -> tuple[str, ...]:
        """Adds the cells. A solution in Markdown goes into the cell in which students write."""
        written = [each for at, each in block.cells if at == "solution" and _is_withheld(each)]
        prompts = [each for at, each in block.cells if at == "prompt" and each.kind == "markdown"]
        has_prompt = any(at == "prompt" for at, _ in block.cells)
        is_asked = prompts or (block.config.get("manual") and not has_prompt)
        home = prompts[-1] if prompts else written[0] if written else None
        answers: list[str] = []
        for at, cell in block.cells:
            if cell is home and written and is_asked:
                pictures = dict(ChainMap(*(each.attachments for each in (cell, *written))))
                both = replace(cell, attachments=pictures, id=cell.id if prompts else "")
                solution = "\n\n".join(each.text for each in written)
                starter = cell.text if prompts else _ANSWER_HERE
                answers.append(self.cells.add(both, "answer", solution, starter))
            elif at != "tests" and not (at == "solution" and _is_withheld(cell)):
                answers += self.read_cell(cell, is_answer=at != "question")
        return tuple(answers)

    def _add_tested(
        self, question: Question, name: str, block: QuestionBlock, cells: list[SourceCell]
    ) -> float:
        """Returns its points."""
        configs, tests = zip(*map(self._read_test, cells), strict=True)
        has_cell = block.config.get("check_cell", True) and not all(each.hidden for each in tests)
        call = f"grader.check({json.dumps(name, ensure_ascii=False)})"
        check = SourceCell(cells[0].number, "code", call, f"check-{question.id}")
        place = self.cells.add(check, "test", call, call if has_cell else None, locked=True)
        stated = (each.get("points") for each in configs)
        own = [None if it is None else at.points(it) for at, it in zip(cells, stated, strict=True)]
        shares = _shares(block, own)
        placed = tuple(
            replace(test, id=f"{question.id}-{index + 1}", place=place, points=shares[index])
            for index, test in enumerate(tests)
        )
        self.unsaved += (
            test.id
            for test, cell in zip(placed, cells, strict=True)
            if test.style == "doctest" and not cell.was_run and _may_show(test.code)
        )
        points, is_whole = round(sum(shares), 5), bool(block.config.get("all_or_nothing"))
        self.questions.append(
            replace(question, points=points, tests=placed, all_or_nothing=is_whole)
        )
        return points

    def _read_test(self, cell: SourceCell) -> tuple[dict[str, Any], CellTest]:
        if cell.kind != "code":
            raise cell.mistake("only code cells can be tests. Move it out of the tests block")
        config, code, first = {}, cell.text, cell.text.partition("\n")[0].strip()
        if found := _TEST_CONFIG.match(code):
            config, code = read_yaml(found[1], cell), code[found.end() :]
        elif re.search(r"(?i)BEGIN\s*TEST\s*CONFIG", first):
            raise cell.mistake('its settings are never closed. Add `""" # END TEST CONFIG`')
        elif re.fullmatch(r"(?i)#+\s*(hidden)?\s*(tests?)?\s*#*", first):
            code = code.partition("\n")[2]
        is_hidden = first.startswith("#") and re.search(r"(?i)\bhidden\b", first)
        try:
            tree = ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise cell.mistake(f"this test is not Python ({error}). Correct it") from None
        test = CellTest("", "", cell.number, "doctest", code.strip("\n"), 0, False, cell.output)
        if self._are_functions:
            if not tree.body or not isinstance(function := tree.body[0], ast.FunctionDef):
                raise cell.mistake("with `ok_format: false`, a test must begin with `def`")
            code = "\n".join(code.split("\n")[: function.end_lineno]).strip("\n")
            test = replace(test, style="function", code=code, expected="")
        return config, replace(
            test,
            hidden=bool(config.get("hidden", is_hidden)),
            success_message=str(config.get("success_message") or ""),
            failure_message=str(config.get("failure_message") or ""),
        )


def _may_show(code: str) -> bool:
    return any(isinstance(each, ast.Expr) for each in ast.walk(ast.parse(code)))


def _shares(block: QuestionBlock, own: list[float | None]) -> list[float]:
    """Each test's points. Those that state none share what is left of the question's."""
    start, total = block.start, block.config.get("points")
    if isinstance(total, list):
        if len(total) != len(own):
            raise start.mistake(f"it lists {len(total)} points for {len(own)} tests. Match them")
        own, total = [None if each is None else start.points(each) for each in total], None
    elif isinstance(total, dict):
        total = start.points(total.get("each", 1)) * len(own)
    stated = sum(filter(None, own))
    left = (0 if stated else 1) if total is None else round(start.points(total) - stated, 9)
    if left < 0:
        raise start.mistake(f"its tests have {stated:g} points, which is more than {total}")
    return [left / own.count(None) if each is None else each for each in own]


def _is_withheld(cell: SourceCell) -> bool:
    """Whether students get nothing of this cell of a solution block."""
    tags = cell.metadata.get("tags")
    return cell.kind != "code" and not (isinstance(tags, list) and "otter_include" in tags)


def _without(cell: SourceCell, text: str, region: str) -> str:
    """Less the lines that end with `# IGNORE`, and those in a region of this name."""
    kept, is_inside = [], False
    for line in text.split("\n"):
        if re.match(rf"(?i)\s*#\s*BEGIN\s*{region}", line) or f"# BEGIN {region}" in line:
            is_inside = True
        elif line.rstrip().endswith(f"# END {region}"):
            is_inside = False
        elif not is_inside and not line.rstrip().endswith("# IGNORE"):
            kept.append(line)
    if is_inside:
        raise cell.mistake(f"# BEGIN {region} is never closed. Add # END {region}")
    return "\n".join(kept)


def _starter(cell: SourceCell, text: str) -> str:
    kept, is_inside = [], False
    for line in text.split("\n"):
        indent = line[: len(line) - len(line.lstrip())]
        if begin := re.match(r"\s*#+ ?BEGIN SOLUTION( NO PROMPT)?", line):
            if is_inside:
                raise cell.mistake("# BEGIN SOLUTION comes twice. Add # END SOLUTION between")
            is_inside = True
            kept += [] if begin[1] else [f"{indent}..."]
        elif re.search(r"# ?END SOLUTION[ \t#]*$", line):
            if not is_inside:
                raise cell.mistake("# END SOLUTION closes nothing. Add # BEGIN SOLUTION above it")
            is_inside = False
        elif is_inside or line.rstrip().endswith(_LEFT_OUT):
            continue
        elif marker := _SOLUTION_LINE.search(line):
            target = _TARGET.match(line[: marker.start()])
            kept.append(f"{target[0]} ..." if target else f"{indent}...")
        else:
            kept.append(line)
    if is_inside:
        raise cell.mistake("# BEGIN SOLUTION is never closed. Add # END SOLUTION")
    return "\n".join(kept)
