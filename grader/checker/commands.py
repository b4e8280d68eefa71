"""What the loader's `set_up`, `check`, `submit` and command line do."""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from grader.checker import display
from grader.checker.display import CheckerError, Report
from grader.checker.local import LocalProgram, Session, assignment_folder, spec
from grader.checker.submit import hand_in
from grader.checker.threads import use_threads
from grader.files import files_under
from grader.guest import libraries
from grader.intake.archives import SIGNATURES
from grader.intake.main_file import open_submission
from grader.intake.submission import MAX_LISTED, Submission, Unreadable, Work, check_size, litter_in
from grader.messages import LANGUAGES, pick, say

_CHOSEN_LANGUAGE = re.compile(rf"""set_up\(["']({"|".join(LANGUAGES)})["']\)""".encode())
_NO_ID = "\0"  # No file's name has this in it, as an LMS's names have a student's id.
_OLDEST_PYTEST = 8

_session = cache(Session)


def follow(_checker: str, _language: str) -> None:
    _session()
    # In Colab, this is how the assignment's data arrives.
    for name in spec()["given"]:
        if not (copy := Path(os.path.relpath(name, spec()["subfolder"] or "."))).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes((assignment_folder() / name).read_bytes())


def check(checker: str, language: str, exercises: Sequence[str]) -> None:
    def report() -> Report:
        session = _session()
        if not session.shell and (script := session.namespace.get("__file__")):
            return _check_in_a_new_process(checker, language, script, exercises)
        program = LocalProgram(session.work, Path.cwd(), session)
        found = _run_public_tests(program, language, exercises)
        checks = (check for each in found["exercises"].values() for check in each["checks"])
        if exercises or not spec()["master"] or all(it["outcome"] == "passed" for it in checks):
            return found
        # Later cells may have changed what a test reads, so run them again as the grader would.
        with session.showing_nothing():
            return _run_public_tests(LocalProgram(session.work, Path.cwd()), language, ())

    _show(report, language)


def submit(_checker: str, language: str, file: Any) -> None:
    def report() -> Report:
        name, data = (Path(file).name, _read(Path(file))) if file else _open_notebook()
        return hand_in(assignment_folder().name, name, data, language)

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
            report = hand_in(assignment_folder().name, options.file.name, data, language)
        else:
            report = _check_file(options.file.resolve(), language, options.exercises)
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


def _check_file(file: Path, language: str, exercises: Sequence[str]) -> Report:
    """This process is the checker's own, so it is made as like a sandbox as it can be."""
    work, home = _open(file)
    os.environ["MPLBACKEND"] = "Agg"  # `plt.show()` would wait for its window to be closed.
    sys.argv, sys.dont_write_bytecode = [Path(work.main_file).name], True
    libraries.keep_threads_from_exiting()
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    else:
        use_threads()
    for package in spec()["packages"]:
        with suppress(ImportError):  # The student may not use it.
            __import__(package)
    report = _run_public_tests(LocalProgram(work, home), language, exercises)
    if not work.module:  # A package is taken whole, so there was no choice to explain.
        report["notes"][:0] = [pick(note, language) for note in work.notes]
    return report


def _open(file: Path) -> tuple[Work, Path]:
    """The work as the grader would open it, and the folder that has its other files."""
    paths = [*islice(files_under(file), MAX_LISTED)] if file.is_dir() else [file]
    named = {path.relative_to(file.parent).as_posix(): path for path in paths}
    named = {name: path for name, path in named.items() if not litter_in(name.split("/")[1:])}
    answers = [name for each in spec()["exercise"] for name in each["names"]]
    given = spec()["master"]["cells"] if spec()["master"] else []
    released = {cell["starter"].strip() for cell in given if cell["starter"]}
    try:
        check_size([path.stat().st_size for path in named.values()])
        files = {name: _read(path) for name, path in named.items()}
        work = open_submission(Submission(_NO_ID, files), answers, released)
    except Unreadable as error:
        raise CheckerError(error.why) from None
    if not (file.is_dir() or work.module or files[file.name].startswith(SIGNATURES)):
        return work, file.parent
    unpacked = Path(tempfile.mkdtemp(dir=assignment_folder().parents[1]))  # The loader removes it.
    for name, data in work.files.items():
        (unpacked / name).parent.mkdir(parents=True, exist_ok=True)
        (unpacked / name).write_bytes(data)
    return work, unpacked / work.folder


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
    """Only checking needs pytest, so nothing that uses it is imported before this."""
    import pytest

    if int(pytest.__version__.partition(".")[0]) < _OLDEST_PYTEST:
        raise CheckerError(say("checker.old_pytest", have=pytest.__version__, need=_OLDEST_PYTEST))
    from grader.checker.public_tests import run_public_tests

    return run_public_tests(program, language, wanted)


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
