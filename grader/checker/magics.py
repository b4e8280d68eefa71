"""IPython's magics and shell lines, for a checker that has neither IPython nor a sandbox.

A shell line that is run again could harm the student's computer, and Windows lacks most of the
commands. So no shell is started. The usual commands for files are done here in Python, and only
inside the checker's scratch folder.
"""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
        r"^([ \t]*)%timeit +(?:-(?:[nrp] *\d+|[qotc]+) +)*(.+)",
        lambda magic: f"{magic[1]}exec({f'def f(): {magic[2]}'!r} '\\nf()', globals(), {{}})",
    ),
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
_VARIABLE = re.compile(r"\{(\w+)\}|\$(\w+)")
_INSTALL = re.compile(r"\b(?:pip3?|conda|mamba|uv|apt|apt-get)\b.* (?:install|uninstall|update)\b")


def as_python(source: str) -> str:
    """The calls that it puts in reach the runner by the name `_magic`."""
    source = source.lstrip("\n")
    for pattern, plain in _CALLS:
        source = re.sub(pattern, plain, source, flags=re.MULTILINE)
    return source


def with_variables(line: str, namespace: dict[str, Any]) -> str:
    """IPython fills in `{name}` and `$name`."""
    return _VARIABLE.sub(lambda found: str(namespace.get(found[1] or found[2], found[0])), line)


class NotRun(Exception):
    """The command is not one of those below, or it reaches outside the scratch folder."""


class FileCommands:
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
            raise NotRun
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
            raise NotRun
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
                raise NotRun
        return ""

    def _listing(self, path: Path) -> list[str]:
        if path.is_dir():
            return sorted(each.name for each in path.glob("[!.]*"))
        return [path.relative_to(self._folder).as_posix()] if path.exists() else []

    def _untar(self, name: str, target: str) -> None:
        try:
            shutil.unpack_archive(self.path(name), self.path(target), "tar", filter="data")
        except TypeError:  # This Python is too old to keep the members inside the folder.
            raise NotRun from None

    def _paths(self, words: list[str]) -> Iterator[Path]:
        for word in words:
            path = self.path(word)
            matches = sorted(path.parent.glob(path.name)) if "*" in path.name else [path]
            yield from (self.path(str(each)) for each in matches)


def _commands(script: str) -> Iterator[tuple[list[str], bool]]:
    """The words of each, and whether `&&` follows it. Installs are left out, as in the grader."""
    for line in script.replace("\\\n", " ").splitlines():
        reader = shlex.shlex(line, posix=True, punctuation_chars=True)
        reader.whitespace_split = True
        try:
            words = [*reader, ";"]
        except ValueError:
            raise NotRun from None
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
