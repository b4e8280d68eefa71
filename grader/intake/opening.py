"""Opening one submission. Whatever its bytes, the end is Work or Unreadable."""

from collections.abc import Sequence
from posixpath import dirname, join

from grader.intake import limits
from grader.intake.archives import Unpacked
from grader.intake.cells import check_count, notebook_cells, script_cells
from grader.intake.choosing import Candidate, choose_main, import_name
from grader.intake.formats import as_utf8, kind_of, refusal, source_text, tidy
from grader.intake.names import CODE_NAME, SHOWN, listed
from grader.intake.submission import Submission, Unreadable, Work
from grader.messages import Text, joined, say
from grader.results import Cell


def open_submission(submission: Submission, names: Sequence[str]) -> Work:
    """`names` are those that the assignment asks for. They help to tell the main file."""
    if submission.refusal:
        raise Unreadable(submission.refusal)
    unpacked = Unpacked(links=list(submission.links))
    handed_in = [(path, data) for path, data in submission.files.items() if unpacked.wanted(path)]
    limits.check_size([len(data) for _, data in handed_in])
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

    main, helpers, rivals = choose_main(candidates, names, submission.id)
    work = Work(main.path, main.is_script, _cells(main), files, dirname(main.path))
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
    room = limits.MAX_CODE
    kinds = {path: kind_of(path, data) for path, data in files.items()}
    max_values = limits.MAX_JSON_VALUES // max(1, [*kinds.values()].count("notebook"))
    for path, data in files.items():
        try:
            candidate = _candidate(path, data, kinds[path], max_values)
        except Unreadable as error:
            refused[path] = error.why
            continue
        candidates.append(candidate)
        room -= len(candidate.code)
        if room < 0 or len(candidates) > limits.MAX_CODE_FILES:
            raise _too_much_code()
    return candidates, {path: why for path, why in refused.items() if "__init__" not in path}


def _candidate(path: str, data: bytes, kind: str, max_values: int) -> Candidate:
    if kind == "notebook":
        cells = notebook_cells(path, data, max_values)
        code = "\n".join(cell.source for cell in cells if cell.kind == "code")
        return Candidate(path, code, cells)
    if kind != "script":
        raise Unreadable(refusal(path, kind))
    if len(data) > 3 * limits.MAX_CODE:  # No need to decode it to know.
        raise _too_much_code()
    return Candidate(path, tidy(source_text(data)))


def _cells(main: Candidate) -> list[Cell]:
    cells = script_cells(main.code) if main.cells is None else main.cells
    check_count(cells)
    room = limits.MAX_CODE
    for cell in cells:
        if cell.kind == "markdown":  # It is only shown, so an excess need cost no marks.
            cell.source = cell.source if len(cell.source) <= room else cell.source[:200] + "…"
            room -= len(cell.source)
    return cells


def _prepare_modules(
    work: Work, candidates: list[Candidate], helpers: list[Candidate], student: str
) -> None:
    """Make scripts importable: in UTF-8, and under the name by which they are imported."""
    for each in candidates:
        if each.is_script and each.path in work.files and CODE_NAME.search(each.path):
            work.files[each.path] = as_utf8(each.code)
    for each in helpers:
        if each.is_script and not each.path.endswith("__init__.py"):
            path = join(dirname(each.path), import_name(each, student) + ".py")
            if not any(f"{other}/".startswith(f"{path}/") for other in work.files):
                work.files[path] = as_utf8(each.code)


def _too_much_code() -> Unreadable:
    return Unreadable(
        say("intake.too_much_code", limit=limits.MAX_CODE, files=limits.MAX_CODE_FILES)
    )
