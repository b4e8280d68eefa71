"""What the loader's `check`, `submit` and command line do."""

import argparse
import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from grader.checker import display, notebook, submitting
from grader.checker.cells import read_bytes, read_cells
from grader.checker.problem import CheckerError
from grader.checker.program import LocalProgram
from grader.guest import pools, seeding
from grader.messages import LANGUAGES, pick, say

_CHOSEN_LANGUAGE = re.compile(rf"""set_up\(["']({"|".join(LANGUAGES)})["']\)""")


def follow(_checker: str, _language: str) -> None:
    notebook.current()
    # In Colab, this is how the assignment's data arrives.
    for file in filter(Path.is_file, _folder().glob("data/**/*")):
        if not (copy := file.relative_to(_folder())).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes())


def check(checker: str, language: str, exercises: Sequence[str]) -> None:
    def report() -> display.Report:
        session = notebook.current()
        if not session.shell and (script := session.namespace.get("__file__")):
            return _check_apart(checker, language, script, exercises)
        program = LocalProgram(session.cells, _spec()["limits"], Path.cwd(), session=session)
        return _check(program, language, exercises)

    _show(report, language)


def submit(_checker: str, language: str, file: Any) -> None:
    def report() -> display.Report:
        return _submit(*(_named(Path(file)) if file else notebook.current().saved()), language)

    _show(report, language)


def main(checker: str, language: str, words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        Path(checker).name,
        usage="python %(prog)s FILE [EXERCISE ...]\n       python %(prog)s submit FILE",
    )
    parser.add_argument("file", type=Path, help="your .ipynb or .py file")
    parser.add_argument("exercises", nargs="*", default=[], help="by default, all of them")
    parser.add_argument("--lang", choices=LANGUAGES, help="by default, that of your starter")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    is_submitting = words[:1] == ["submit"]
    options = parser.parse_intermixed_args(words[is_submitting:])
    if is_submitting and options.exercises:
        parser.error("hand in one file. Put several into a zip")
    language = options.lang or language

    def report() -> display.Report:
        nonlocal language
        name, data = _named(options.file)
        if not options.lang and (chosen := _CHOSEN_LANGUAGE.search(_unescaped(data))):
            language = chosen[1]
        if is_submitting:
            return _submit(name, data, language)
        return _check_file(options.file.resolve(), language, options.exercises)

    try:
        found, status = report(), 0
    except CheckerError as problem:
        found, status = {"notes": [pick(problem.why, language)]}, 2
    display.write(json.dumps(found) if options.json else display.as_text(found, language))
    return status


def _show(report: Callable[[], display.Report], language: str) -> None:
    try:
        found = report()
    except CheckerError as problem:
        found = {"notes": [pick(problem.why, language)]}
    display.show(found, language, inline=bool(notebook.current().shell))


def _check(program: LocalProgram, language: str, exercises: Sequence[str]) -> display.Report:
    from grader.checker.checking import run_public_tests

    return run_public_tests(_folder(), _spec(), program, language, exercises)


def _check_file(file: Path, language: str, exercises: Sequence[str]) -> display.Report:
    """This process is the checker's own, so it is made as like the grader's as it can be."""
    cells, is_script = read_cells(file)
    os.environ["MPLBACKEND"] = "Agg"  # `plt.show()` would wait for its window to be closed.
    sys.argv, sys.dont_write_bytecode = [file.name], True
    pools.use_threads()
    seeding.install()
    for package in _spec()["packages"]:
        with suppress(ImportError):  # The student may not use it.
            __import__(package)
    program = LocalProgram(
        cells, _spec()["limits"], file.parent, script=file if is_script else None
    )
    return _check(program, language, exercises)


def _check_apart(
    checker: str, language: str, script: str, exercises: Sequence[str]
) -> display.Report:
    """A running script has no cells to follow, so it is run again, block by block."""
    done = subprocess.run(
        [sys.executable, checker, "--json", "--lang", language, script, *map(str, exercises)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=False,
    )
    try:
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (ValueError, IndexError):
        raise CheckerError(say("checker.did_not_finish")) from None


def _submit(name: str, data: bytes, language: str) -> display.Report:
    return submitting.submit(_folder().name, name, data, language, tell=display.write)


def _named(file: Path) -> tuple[str, bytes]:
    return file.name, read_bytes(file)


def _unescaped(data: bytes) -> str:
    """Enough to find ASCII code in a notebook's JSON, or in any encoding."""
    return data.translate(None, b"\\\0").decode("latin-1")


def _folder() -> Path:
    return next(Path(__file__).parents[2].glob("assignments/*"))


def _spec() -> dict[str, Any]:
    return tomllib.loads((_folder() / "assignment.toml").read_text("utf-8"))
