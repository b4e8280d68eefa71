"""What the loader's `set_up`, `check`, `submit` and command line do."""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from grader.checker import display
from grader.checker.display import CheckerError, Report
from grader.checker.local import LocalProgram, Session, working_in
from grader.checker.submit import hand_in
from grader.checker.threads import use_threads
from grader.errors import InputError
from grader.guest import libraries
from grader.guest.programs import FROM_LACK_OF_INPUT
from grader.intake.packages import is_importable, open_package
from grader.master.model import question_id
from grader.messages import LANGUAGES, pick, say
from grader.notebooks import is_notebook, read_cells, source_text
from grader.source import imports, split_blocks

_CHOSEN_LANGUAGE = re.compile(rf"""set_up\(["']({"|".join(LANGUAGES)})["']\)""".encode())
_LITTER = re.compile(r"(?:^|/)(?:\.|__MACOSX|__pycache__|venv/)")
_OLDEST_PYTEST = 8
_MAX_ERRORS_SHOWN = 10

_session = cache(Session)


def follow(_checker: str, _language: str) -> None:
    _session()
    # In Colab, this is how the assignment's data arrives.
    for name in _spec()["given"]:
        if not (copy := Path(os.path.relpath(name, _spec()["subfolder"] or "."))).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes((_folder() / name).read_bytes())


def check(checker: str, language: str, exercises: Sequence[str]) -> None:
    def report() -> Report:
        session = _session()
        if not session.shell and (script := session.namespace.get("__file__")):
            return _check_in_a_new_process(checker, language, script, exercises)
        program = LocalProgram(session.cells, _spec(), Path.cwd(), session=session)
        found = _run_public_tests(program, language, exercises)
        checks = (check for each in found["exercises"].values() for check in each["checks"])
        if exercises or not _spec()["master"] or all(it["outcome"] == "passed" for it in checks):
            return found
        # Later cells may have changed what a test reads, so run them again as the grader would.
        with session.showing_nothing():
            return _run_public_tests(LocalProgram(session.cells, _spec(), Path.cwd()), language, ())

    _show(report, language)


def submit(_checker: str, language: str, file: Any) -> None:
    def report() -> Report:
        name, data = (Path(file).name, _read(Path(file))) if file else _open_notebook()
        return hand_in(_folder().name, name, data, language)

    _show(report, language)


def main(checker: str, language: str, words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        Path(checker).name,
        usage="python %(prog)s FILE [EXERCISE ...]\n       python %(prog)s submit FILE",
    )
    parser.add_argument("file", type=Path, help="your .ipynb, .py or .zip file, or package folder")
    parser.add_argument("exercises", nargs="*", default=[], help="by default, all of them")
    parser.add_argument("--lang", choices=LANGUAGES, help="by default, that of your starter")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    is_submitting = words[:1] == ["submit"]
    options = parser.parse_intermixed_args(words[is_submitting:])
    if is_submitting and options.exercises:
        parser.error("hand in one file. Put several into a zip")
    language, status = options.lang or language, 0
    try:
        data = b"" if options.file.is_dir() and not is_submitting else _read(options.file)
        # Without backslashes and null bytes, ASCII code shows through JSON and any encoding.
        if not options.lang and (chosen := _CHOSEN_LANGUAGE.search(data.translate(None, b"\\\0"))):
            language = chosen[1].decode()
        if is_submitting:
            report = hand_in(_folder().name, options.file.name, data, language)
        else:
            file, notes = options.file.resolve(), []
            if file.suffix.lower() == ".zip" and file.is_file():
                file = _main_file_in(file)
                data = b"" if file.is_dir() else _read(file)
                notes = [pick(say("checker.from_zip", name=file.name), language)]
            report = _run_public_tests(_program_in(file, data), language, options.exercises)
            report["notes"][:0] = notes
    except CheckerError as problem:
        report, status = {"notes": [pick(problem.why, language)]}, 2
    display.write(json.dumps(report) if options.json else display.as_text(report, language))
    return status


def _show(make_report: Callable[[], Report], language: str) -> None:
    try:
        report = make_report()
    except CheckerError as problem:
        report = {"notes": [pick(problem.why, language)]}
    display.show(report, language, inline=bool(_session().shell))


def _program_in(file: Path, data: bytes) -> LocalProgram:
    """This process is the checker's own, so it is made as like a sandbox as it can be."""
    script, module = "" if is_notebook(data) else file.name, ""
    try:
        if file.is_dir():
            data, module = _script_for(file)
        elif script and not script.lower().endswith((".py", ".py.txt")):
            raise ValueError("not a script")
        cells = [cell for cell in read_cells(data) if cell.kind == "code"]
    except ValueError:
        raise CheckerError(say("checker.not_code", name=file.name)) from None
    os.environ["MPLBACKEND"] = "Agg"  # `plt.show()` would wait for its window to be closed.
    sys.argv, sys.dont_write_bytecode = [file.name], True
    libraries.keep_threads_from_exiting()
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    else:
        use_threads()
    for package in _spec()["packages"]:
        with suppress(ImportError):  # The student may not use it.
            __import__(package)
    return LocalProgram(
        cells, _spec(), file.parent, script=script, module=module, notebook=b"" if script else data
    )


def _main_file_in(archive: Path) -> Path:
    """Unpack a zip, and choose the file with the most answers among those that none imports."""
    folder = Path(tempfile.mkdtemp(dir=_folder().parents[1]))  # It is removed with the checker.
    try:
        with zipfile.ZipFile(archive) as packed:
            names = [name for name in packed.namelist() if not _LITTER.search(name)]
            packed.extractall(folder, names)
        code = {
            file: "\n".join(each.source for each in read_cells(_read(file)) if each.kind == "code")
            for file in sorted([*folder.rglob("*.ipynb"), *folder.rglob("*.py")])
            if file.name != f"check_{_folder().name}.py"
        }
        packages = sorted(folder.rglob("__init__.py"), key=lambda file: len(file.parts))
        modules = [each for text in code.values() for each in imports(text)]
        imported = {part for module in modules for part in module.split(".")}
        asked = {name for each in _spec()["exercise"] for name in each["names"]}

        def rank(file: Path) -> tuple[bool, int, bool]:
            is_notebook = file.suffix == ".ipynb"
            defined = {name for block in split_blocks(code[file]) for name in block.names}
            return is_notebook or file.stem not in imported, len(defined & asked), is_notebook

        outside = [file for file in code if not (packages and packages[0].parent in file.parents)]
        return packages[0].parent if packages and not outside else max(outside, key=rank)
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise CheckerError(say("checker.not_code", name=archive.name)) from None


def _script_for(package: Path) -> tuple[bytes, str]:
    """What stands for a package's main file, and the module that `python -m` runs."""
    if not is_importable(package.name) or not any(package.glob("*.py")):
        raise ValueError("not a package")
    files = {
        each.relative_to(package).as_posix(): source_text(_read(each))
        for each in package.rglob("*.py")
    }
    names = [name for each in _spec()["exercise"] for name in each["names"]]
    script, module = open_package(package.name, files, names)
    return script.encode(), module


def _check_in_a_new_process(
    checker: str, language: str, script: str, exercises: Sequence[str]
) -> Report:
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


def _run_public_tests(program: LocalProgram, language: str, wanted: Sequence[str]) -> Report:
    _require_pytest()
    from grader.checker.masters import run_master_tests
    from grader.checks.hints import NameHints, defined_names
    from grader.checks.precedent import Precedent
    from grader.checks.remote import RemoteSession
    from grader.checks.scoring import TestRunner

    exercises = {each["id"]: each for each in _spec()["exercise"]}
    wanted = [question_id(name) if isinstance(name, str) else "" for name in wanted]
    if not all(name in exercises for name in wanted):
        raise CheckerError(say("checker.no_exercise", names=", ".join(exercises)))
    suite = _collect()
    seconds = _spec()["limits"]["test_seconds"]

    def in_words(test: Any, result: Any) -> dict[str, Any]:
        title, note = pick(test.title, language), pick(result.note or {}, language)
        check = {"title": title, "outcome": result.outcome, "reason": note}
        if result.failure:
            check |= display.failure_in_words(result.failure, program.is_script, language)
        return check

    report: Report = {"exercises": {}}
    with program.running(_folder()):
        # There is no reference here, and nothing to gain by cheating.
        session = RemoteSession(program, Precedent(is_recording=True))
        results = {}
        if master := _spec()["master"]:
            results = run_master_tests(master, session, program, wanted or [*exercises], seconds)
        program.allow(0)
        errors = program.errors[:_MAX_ERRORS_SHOWN]
        defined = defined_names(session, seconds) or {}
        asked = [name for each in exercises.values() for name in each["names"]]
        name_hints = NameHints(defined, asked, program.sources)
        # In the spec's order, as in grading.
        chosen = [name for name in exercises if suite and name in (wanted or exercises)]
        tests = [test for name in chosen for test in suite.tests if test.exercise == name]
        runs = TestRunner(suite, session, seconds).run(tests).items()
        if program.is_tested_whole:
            errors = [*takewhile(lambda each: not FROM_LACK_OF_INPUT.search(each[1]["en"]), errors)]
        report["notes"] = [
            display.at_place(say("checker.lost", why=why), place, program.is_script, language)
            for place, why in errors
        ]
        for name in wanted or exercises:
            exercise = exercises[name]
            found = name_hints.hints(exercise["names"], exercise["defines"], exercise["title"])
            hints = [hint.text for hint in found]
            checks = [in_words(test, run) for test, run in runs if test.exercise == name]
            if result := results.get(name):
                checks = [in_words(each, each) for each in result.checks]
                # A later cell may have deleted a name, which was there in its time.
                hints *= any(each.outcome == "missing" for each in result.checks)
                hints += (hint.text for hint in result.hints)
            if not checks:
                missing = (each for each in exercise["names"] if each not in defined)
                hints += [say("checks.missing", name=each) for each in missing]
                is_manual = exercise["manual"]
                hints.append(say("checker.by_hand") if is_manual else say("checker.only_hidden"))
            report["exercises"][name] = {
                "title": pick(exercise["title"], language),
                "checks": checks,
                "hints": [pick(hint, language) for hint in hints],
            }
    return report


def _require_pytest() -> None:
    """Only checking needs pytest, so nothing that uses it is imported before this."""
    import pytest

    if int(pytest.__version__.partition(".")[0]) < _OLDEST_PYTEST:
        raise CheckerError(say("checker.old_pytest", have=pytest.__version__, need=_OLDEST_PYTEST))


@cache
def _collect() -> Any:
    """The suite, if any. The student's modules are hidden meanwhile, in case names clash."""
    from grader.checks.marked import PUBLIC, MarkedSuite

    folder = _folder()
    if not (folder / PUBLIC).exists():
        return None
    names = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}

    def take_out() -> dict[str, Any]:
        clashing = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in clashing}

    theirs = take_out()
    environment = {name: value for name, value in os.environ.items() if "PYTEST_" not in name}
    try:
        with (
            patch.multiple(
                sys, path=[*sys.path], meta_path=[*sys.meta_path], dont_write_bytecode=True
            ),
            patch.dict(os.environ, environment, clear=True),
            working_in(folder),
        ):
            return MarkedSuite(folder, {each["id"]: each["names"] for each in _spec()["exercise"]})
    except InputError as error:
        raise CheckerError(say("checker.tests_do_not_load", error=str(error))) from None
    finally:
        take_out()
        sys.modules.update(theirs)


def _open_notebook() -> tuple[str, bytes]:
    """The name and the saved content of the file that the student is working in."""
    if colab := sys.modules.get("google.colab"):  # Its notebooks are on no disk that we can see.
        reply = None  # Colab gives this too, if the browser does not answer in time.
        with suppress(colab._message.MessageError):
            reply = colab._message.blocking_request("get_ipynb", request="", timeout_sec=60)
        if not isinstance(reply, dict) or not reply.get("ipynb"):
            raise CheckerError(say("checker.colab_did_not_answer"))
        return "notebook.ipynb", json.dumps(reply["ipynb"]).encode()
    known = [_session().namespace.get(name) for name in ("__vsc_ipynb_file__", "__file__")]
    for name in filter(None, (*known, os.environ.get("JPY_SESSION_NAME"))):
        for file in (Path(name), Path(Path(name).name)):
            if file.is_file():
                return file.name, _read(file)
    raise CheckerError(say("checker.which_file"))


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        raise CheckerError(say("checker.no_file", name=str(file))) from None


@cache
def _folder() -> Path:
    return next(Path(__file__).parents[2].glob("assignments/*"))


@cache
def _spec() -> Any:
    return json.loads((_folder() / "assignment.json").read_bytes())
