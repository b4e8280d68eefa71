"""Run cells in the checker, which has neither IPython nor a sandbox.

A shell line that is run again could harm the student's computer, and Windows lacks most of the
commands. So no shell is started. The usual commands for files are done here in Python, and only
inside the checker's scratch folder.
"""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from grader.checker.alarm import Alarm, is_fatal
from grader.guest.cells import TIMEIT_OPTIONS, CellRunner, summary_of
from grader.guest.snapshots import GlobalSnapshots
from grader.guest.statements import NewerSyntax
from grader.messages import Text, joined, say, verbatim
from grader.runner.advice import meaning
from grader.runner.budget import Step, TimeBudget

# IPython's own syntax as plain Python, as far as a student's answers can depend on it.
_CALLS: list[tuple[str, Any]] = [
    (r"\A(?=(?:mkdir|cd|cp|mv|rm|cat|ls) [^=(\n]*\s*\Z)", "%"),  # Alone in a cell, they need none.
    (
        r"\A\s*%%(?:write)?file +(-a +|--append +)?(.+)\n((?s:.*))",
        lambda magic: f"_magic.write_file(*{magic.groups()!r})",
    ),
    (r"\A\s*%%(?:bash|sh)\b.*\n((?s:.*))", lambda magic: f"_magic.system({magic[1]!r}, False)"),
    (r"\A\s*%%capture\b.*", ""),
    (r"\A\s*%%(?s:.*)", ""),
    (r"^([ \t]*(?:[\w, ]+= *)?)%time +", r"\1"),
    (
        rf"^([ \t]*(?:\w+ *= *)?)%timeit +{TIMEIT_OPTIONS}(.+)",
        lambda magic: f"{magic[1]}_magic.time_once({magic[2]!r}, locals())",
    ),
    (r"^%autoreload\b(.*)", lambda magic: f"_magic.autoreload({magic[1]!r})"),
    (r"^%aimport +(?=\w)", "import "),
    (r"^([ \t]*)%run +(-i +)?(.+)", lambda magic: f"{magic[1]}_magic.run_file{magic.groups()[1:]}"),
    (r"^([ \t]*)%cd +(?:-q +)?(.+)", lambda magic: f"{magic[1]}_magic.go_to({magic[2]!r})"),
    (
        r"^([ \t]*)%(?:set_)?env +(\w+)[= ] *(.*)",
        lambda magic: f"{magic[1]}__import__('os').environ[{magic[2]!r}] = {magic[3]!r}",
    ),
    (
        r"^([ \t]*(?:\w+ *= *)?)(?:!(?!=)|%(?=(?:mkdir|cp|mv|rm|cat|ls)\b))((?:.*\\\n)*.*)",
        lambda magic: f"{magic[1]}_magic.system({magic[2]!r})" + "\n" * magic[2].count("\n"),
    ),
    (r"^([ \t]*\w+ *= *)%.*", r"\1[]"),
    (r"^([ \t]*)(?:%[a-z].*|\?.*|[\w.]+\?\??|(?:pip|conda) +\w.*)$", r"\1pass"),
]
_VARIABLE = re.compile(r"\{([^{}]+)\}|\$(\w+)")
_ABOUT_ERRORS = re.compile(r" 2> ?(?:/dev/null|&1)|^set -e\w*$", re.MULTILINE)
_INSTALL = re.compile(r"\b(?:pip3?|conda|mamba|uv|apt|apt-get)\b.* (?:install|uninstall|update)\b")


def as_python(source: str) -> str:
    """The calls that it puts in reach the runner by the name `_magic`."""
    source = source.lstrip("\n")
    for pattern, plain in _CALLS:
        source = re.sub(pattern, plain, source, flags=re.MULTILINE)
    return source


class LocalRunner(CellRunner):
    """The translated magics reach it by the name `_magic`."""

    translate, is_fatal = staticmethod(as_python), staticmethod(is_fatal)

    def __init__(
        self,
        namespace: dict[str, Any],
        snapshots: GlobalSnapshots,
        folder: Path,
        is_script: bool,
        alarm: Alarm,
        budget: TimeBudget,
        left_out: dict[Step, Text],
    ) -> None:
        super().__init__(namespace, snapshots, folder, is_script)
        self._alarm, self._budget, self._left_out = alarm, budget, left_out
        self._is_charged, self.place = True, ""
        self.step: Step = (0, 0)
        self.errors: list[tuple[int, int, Text]] = []
        namespace.update(_magic=self, get_ipython=lambda: self)

    def start_cell(self, number: int) -> bool:
        """Parsing the cell is its step 0, which can take too long like any other."""
        self.end_statement()
        self._number, self._line, self.step = number, 1, (number, -1)
        return self.may_run()

    def end_statement(self) -> None:
        if not self._is_charged:
            self._budget.charge(self.step, self._alarm.used)
            self._is_charged = True

    def may_run(self) -> bool:
        self._alarm.tick()  # The last statement may have passed its limit since the last tick.
        self.end_statement()
        self.step = (self._number, self.step[1] + 1)
        self.place = (self._helper or f"{self._number}:{self._line}") if self.step[1] else ""
        self._alarm.allow(self._budget.allowance(self.step, self.place))
        why = self._left_out.get(self.step)
        if not (why or self._budget.allows(self.step)):
            why = say("checker.out_of_time")
        if why:
            self._note(self._line, why)
        self._is_charged = bool(why)
        return not why

    def report(self, kind: str, error: BaseException, line: int) -> None:
        if kind == "unused":
            why = say("runner.unused", name=error)
        elif isinstance(error, NewerSyntax):
            why = say("checker.newer_python", needed=error.msg)
        elif isinstance(error, _NotRun):
            why = say("checker.shell")
        else:
            words = ": ".join(filter(None, summary_of(error)))
            explained = meaning(words, is_syntax=kind == "syntax")
            why = joined([verbatim(f"`{words}`"), *filter(None, [explained])])
        self._note(line, why)

    def run_line_magic(self, name: str, line: str) -> None:
        """A script that was exported from a notebook calls this, and the next two."""
        self.run_rest_of_cell(f"%{name} {line}")

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        self.run_rest_of_cell(f"%%{name} {line}\n{cell}")

    def system(self, script: str, has_variables: bool = True) -> list[str]:
        """Returns the lines that it printed, for `files = !ls`."""
        script = _with_variables(script, self._main.namespace) if has_variables else script
        try:
            return _FileCommands(self._folder).run(script).splitlines()
        except _NotRun as error:
            self.report("error", error, self._line)
            return []
        finally:
            importlib.invalidate_caches()

    def time_once(self, statement: str, local_names: dict[str, Any]) -> SimpleNamespace:
        took = timeit.timeit(statement, number=1, globals=self._main.namespace | local_names)
        return SimpleNamespace(average=took, best=took, worst=took, stdev=0.0, timings=[took])

    def go_to(self, folder: str) -> None:
        folder = _with_variables(folder, self._main.namespace).strip(" \"'")
        os.chdir(_FileCommands(self._folder).path(folder))
        sys.path_importer_cache.clear()

    def write_file(self, appends: str | None, name: str, text: str) -> None:
        path = _FileCommands(self._folder).path(name.strip(" \"'"))
        with path.open("a" if appends else "w", encoding="utf-8") as file:
            file.write(text.removesuffix("\n") + "\n")
        importlib.invalidate_caches()

    def run_file(self, is_interactive: str | None, command: str) -> None:
        argv = shlex.split(_with_variables(command, self._main.namespace), comments=True)
        file = Path(f"{argv[0].removesuffix('.py')}.py").resolve()
        own = {"__name__": "__main__", "__file__": str(file)}
        names = self._main.namespace if is_interactive else dict(own)
        with patch.multiple(sys, path=[str(file.parent), *sys.path], argv=argv):
            self.run_helper(str(file), names)
        self._main.namespace.update({name: names[name] for name in names if name not in own})

    def _note(self, line: int, why: Text) -> None:
        if self._helper:
            why = say("runner.in_helper", place=self._helper, advice=why)
        self.errors.append((self._number, line, why))


def _with_variables(line: str, namespace: dict[str, Any]) -> str:
    """IPython fills in `{expression}` and `$name`."""

    def value_of(found: re.Match[str]) -> str:
        try:
            return str(eval(found[1] or found[2], namespace))
        except Exception:
            return found[0]

    return _VARIABLE.sub(value_of, line)


class _NotRun(Exception):
    """The command is not one of those below, or it reaches outside the scratch folder."""


class _FileCommands:
    """One shell line, or one `%%bash` cell."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, Path.cwd()

    def run(self, script: str) -> str:
        """Returns what it printed. As in a shell, a command that fails raises nothing."""
        printed = ""
        for words, is_chained in _commands(script):
            try:
                printed += self._redirected(words)
            except (OSError, ValueError, IndexError):
                if is_chained:
                    break
        return printed

    def path(self, word: str) -> Path:
        path = (self._folder / word).resolve()
        if word.startswith("~") or "$" in word or not path.is_relative_to(self._scratch):
            raise _NotRun
        return path

    def _redirected(self, words: list[str]) -> str:
        match words:
            case [*command, ">", "/dev/null"]:
                self._run(command)
            case [*command, ">" | ">>" as arrow, name]:
                text = self._run(command)
                with self.path(name).open("a" if arrow == ">>" else "w", encoding="utf-8") as file:
                    file.write(text)
            case _:
                return self._run(words)
        return ""

    def _run(self, words: list[str]) -> str:
        if any(set(word) <= set("|&<>()") or "`" in word for word in words if word):
            raise _NotRun
        options = "".join(word for word in words if word.startswith("-"))
        match [word for word in words if not word.startswith("-")]:
            case ["echo", *_] if not options:
                return " ".join(words[1:]) + "\n"
            case ["cat", *names]:
                return "".join(path.read_text("utf-8") for path in self._paths(names))
            case ["ls", *names] if not options:
                paths = self._paths(names or ["."])
                return "".join(f"{name}\n" for path in paths for name in self._listing(path))
            case ["python" | "python3", script, *arguments] if not options:
                return _printed_by([sys.executable, self.path(script), *arguments], self._folder)
            case ["cd", name]:
                self._folder = self.path(name)
            case ["mkdir", *names]:
                for path in self._paths(names):
                    path.mkdir(parents="p" in options, exist_ok=True)
            case ["touch", *names]:
                for path in self._paths(names):
                    path.touch()
            case ["rm", *names]:
                for path in self._paths(names):
                    (shutil.rmtree if "r" in options and path.is_dir() else Path.unlink)(path)
            case ["cp" | "mv" as command, *names, target]:
                for path in self._paths(names):
                    (shutil.move if command == "mv" else _copy)(path, self.path(target))
            case ["unzip", name, *target] if len(target) == ("d" in options):
                archive = self.path(name.removesuffix(".zip") + ".zip")
                shutil.unpack_archive(archive, self.path("".join(target)))
            case ["tar", name, *target] if "x" in options and len(target) == ("C" in options):
                self._untar(name, "".join(target))
            case _:
                raise _NotRun
        return ""

    def _listing(self, path: Path) -> list[str]:
        if path.is_dir():
            return sorted(each.name for each in path.glob("[!.]*"))
        return [path.relative_to(self._folder).as_posix()] if path.exists() else []

    def _untar(self, name: str, target: str) -> None:
        try:
            shutil.unpack_archive(self.path(name), self.path(target), "tar", filter="data")
        except TypeError:  # This Python is too old to keep the members inside the folder.
            raise _NotRun from None

    def _paths(self, words: list[str]) -> Iterator[Path]:
        for word in words:
            path = self.path(word)
            matches = sorted(path.parent.glob(path.name)) if "*" in path.name else [path]
            yield from (self.path(str(each)) for each in matches)


def _commands(script: str) -> Iterator[tuple[list[str], bool]]:
    """The words of each, and whether `&&` follows it. Installs are left out, as in the grader."""
    for line in _ABOUT_ERRORS.sub("", script).replace("\\\n", " ").splitlines():
        reader = shlex.shlex(line, posix=True, punctuation_chars=True)
        reader.whitespace_split = True
        try:
            words = [*reader, ";"]
        except ValueError:
            raise _NotRun from None
        command: list[str] = []
        for word in words:
            if word not in (";", "&&"):
                command.append(word)
                continue
            if command and not _INSTALL.search(" ".join(command)):
                yield command, word == "&&"
            command = []


def _copy(source: Path, target: Path) -> None:
    target = target / source.name if target.is_dir() else target
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


def _printed_by(command: list[Any], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, input=b"", capture_output=True, check=False)
    return done.stdout.decode(errors="replace")
