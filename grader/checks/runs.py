"""What a test learns from `submission.run`, and what the student is shown of that run."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import NoReturn

from grader.checks.describing import encodable, shared_start
from grader.checks.failures import Failed
from grader.exhibits import Grid
from grader.guest.programs import MAX_STREAM_BYTES, MainFile
from grader.messages import Text, say
from grader.results import Excerpt
from grader.wire.tree import Stopped

_EXCERPT_LINES, _EXCERPT_LETTERS = 20, 600
_FILES_SHOWN = 3
_ROWS_ABOVE, _ROWS = 2, 8
_ROW_LETTERS = 60


class ProgramRun(str):
    """A finished run. It is also the text of its standard output."""

    stdout: str
    stderr: str
    returncode: int
    files: dict[str, bytes]
    """Those that the program made or changed."""
    transcript: list[Excerpt]

    @classmethod
    def from_answer(cls, answer: object, given: list[Excerpt]) -> "ProgramRun":
        """Student code may have answered in the Agent's place."""
        match answer:
            case bytes(printed), bytes(warned), int(status), dict(files) if 0 <= status < 256:
                if any((type(name), type(data)) != (str, bytes) for name, data in files.items()):
                    raise Stopped("crash")
            case _:
                raise Stopped("crash")
        stdout, stderr = (_as_text(each[:MAX_STREAM_BYTES]) for each in (printed, warned))
        run = cls(stdout)
        run.stdout, run.stderr, run.returncode, run.files = stdout, stderr, status, files
        run.transcript = [*given, *_excerpt(say("checks.run_stdout"), stdout)]
        run.transcript += _excerpt(say("checks.run_stderr"), stderr)
        run.transcript += _excerpt(say("checks.run_status"), str(status or ""))
        return run

    def read(self, name: str) -> str:
        """The text of a file that the program wrote. If it did not, the test fails."""
        return _as_text(self._written(name)).replace("\r\n", "\n")

    def expect(
        self,
        stdout: str | None = None,
        *,
        stderr: str | None = None,
        returncode: int | None = 0,
        files: Mapping[str, str | bytes] | None = None,
    ) -> None:
        """Fail at the first difference, and show it. What is None is not compared."""
        if returncode not in (None, self.returncode):
            self._fail(say("checks.run_wrong_status", got=self.returncode, expected=returncode))
        if stdout is not None:
            self._compare(say("checks.run_stdout"), stdout, self.stdout)
        if stderr is not None:
            self._compare(say("checks.run_stderr"), stderr, self.stderr)
        for name, content in (files or {}).items():
            if isinstance(content, str):
                self._compare(say("checks.run_file", name=name), content, self.read(name))
            elif (written := self._written(name)) != content:
                same = shared_start(written, content)
                self._fail(say("checks.run_wrong_byte", name=name, byte=same + 1))

    def _written(self, name: str) -> bytes:
        if (data := self.files.get(str(PurePosixPath(name)))) is None:
            self._fail(say("checks.run_no_file", name=name))
        return data

    def _compare(self, what: Text, expected: str, got: str) -> None:
        """Blanks at the end of a line, or of the whole text, do not count."""
        wanted, found = _lines(expected), _lines(got)
        if wanted == found:
            return
        first = shared_start(wanted, found)
        start = max(first - _ROWS_ABOVE, 0)
        shown = list(zip_longest(wanted[start : start + _ROWS], found[start : start + _ROWS]))
        grid = Grid(
            [say("checks.run_line"), say("checks.run_expected"), say("checks.run_got")],
            [[str(line), *_quoted(*pair)] for line, pair in enumerate(shown, start + 1)],
            [row for row, (one, other) in enumerate(shown) if one != other],
        )
        self._fail(say("checks.run_differs", what=what, line=first + 1), grid)

    def _fail(self, reason: Text, grid: Grid | None = None) -> NoReturn:
        raise Failed(reason, grid, self.transcript)


def transcript_of(
    main: MainFile, module: str, arguments: Sequence[str], typed: bytes, files: Mapping[str, bytes]
) -> list[Excerpt]:
    """What a student needs in order to repeat the run."""
    start = ["-m", module] if module else [main.name]
    command = shlex.join(["python" if module or main.is_script else "ipython", *start, *arguments])
    given = _excerpt(say("checks.run_command"), command)
    given += _excerpt(say("checks.run_stdin"), _as_text(typed))
    for name, data in list(files.items())[:_FILES_SHOWN]:
        given += _excerpt(say("checks.run_given", name=name), _as_text(data) or " ")
    return given


def _excerpt(label: Text, text: str) -> list[Excerpt]:
    """None for no text. Long text keeps its start, and its end, where a traceback says most."""
    lines, half = text.removesuffix("\n").split("\n"), _EXCERPT_LINES // 2
    if len(lines) > _EXCERPT_LINES:
        lines[half:-half] = ["…"]
    kept, half = "\n".join(lines), _EXCERPT_LETTERS // 2
    if len(kept) > _EXCERPT_LETTERS:
        kept = f"{kept[:half]} … {kept[-half:]}"
    return [Excerpt(label, encodable(kept))] if text else []


def _as_text(data: bytes) -> str:
    return data.decode(errors="replace")


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")] if text.strip() else []


def _quoted(expected: str | None, got: str | None) -> list[Text | str]:
    """In quotes, so that blanks show. Long lines are cut to the part in which they differ."""
    same = shared_start(expected or "", got or "")
    start = same - _ROW_LETTERS // 3 if expected != got and same > _ROW_LETTERS // 2 else 0
    end = start + _ROW_LETTERS
    return [
        say("checks.run_no_line")
        if line is None
        else f"{'…' if start else ''}{line[start:end]!r}{'…' if line[end:] else ''}"
        for line in (expected, got)
    ]
