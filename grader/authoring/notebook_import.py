"""Make an assignment of a master notebook: that file as it is, what it needs, and a spec.

A whole nbgrader course is many of those, with their due dates and its students.
"""

import csv
import io
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from glob import escape
from pathlib import Path, PurePosixPath
from posixpath import join, normpath
from typing import Any
from urllib.parse import unquote

from grader.assignment import SPEC_FILE
from grader.authoring.importing import Converted, packages_used, toml_lines
from grader.authoring.leaks import master_leaks
from grader.authoring.scaffold import DRAFT_LINE, DRAFT_NOTE
from grader.errors import InputError
from grader.files import files_under, matches
from grader.master.model import Master, question_id
from grader.master.nbgrader import CONFIG_FILE, read_settings
from grader.master.read import load_master
from grader.master.source import as_mapping
from grader.source import imports, without_comments

_SPEC = """\
{settings}{draft}
[notebook]
{notebook}
[limits]
statement_seconds = 30  # nbgrader gives each cell that long, and has no other limit.
test_seconds = 30
submission_seconds = 300
memory_mb = 2048
disk_mb = {megabytes}
"""
_MOST_MEGABYTES = 500
_MOST_LISTED = 8
# An nbgrader course keeps its settings this many folders above a notebook.
_LEVELS_TO_THE_COURSE = 3
_QUOTED = re.compile(r"""(?=["']([^"'\n]{1,200})["'])""")
_WORD = re.compile(r"[\w./-]+")
_OUTSIDE = re.compile(r"(\.\./){1,3}\w(?!.*\.\./).*")
_JOINT = re.compile(r"""/?["']\)? *[,/+] *f?["']/?""")
_PATH_IN_PARTS = re.compile(rf"""["'](?:\.\./)*\.\.(?:{_JOINT.pattern}[\w.{{}}*-]+)+""")
_FILLED_IN = re.compile(r"\{[^{}]*\}|%\d*[sd]|\?")
_STUDENT_COLUMNS = ("id", "first_name", "last_name", "email")


def read_notebook(source: Path, deadline: str = "") -> Converted:
    """`deadline` is the spec's section of that name."""
    if source.suffix != ".ipynb":
        raise InputError(f"{source} is no notebook. Name an .ipynb file, or a folder of tests.")
    folder, settings = Path(normpath(source.absolute().parent)), {}

    def beside(name: str) -> bytes | None:
        homes = (folder, *list(folder.parents)[:_LEVELS_TO_THE_COURSE])
        if file := next((home / name for home in homes if (home / name).is_file()), None):
            settings[file.name] = file.read_bytes()
        return settings[file.name] if file else None

    master = load_master(source, str(source), beside)
    files = FilesBeside(folder, master, reserved={source.name, SPEC_FILE, *settings})
    code = [*_code(master), *files.modules(files.taken)]
    made = re.findall(r"(?m)^%%(?:write)?file +(?:-a +)?(\S+)", "\n".join(code))
    installed, missing = packages_used(code, [*files.taken, *files.solved, *made, "otter"])
    prose = [each.starter or "" for each in master.cells if each.kind == "markdown"]
    keys = {"title": _title(prose) or source.stem, "language": _language("".join(prose))}
    packages = sorted({each.partition(".")[0] for each in installed})
    section = {"master": files.path_for(source.name), "given": [*map(files.path_for, files.given)]}
    spec = _SPEC.format(
        settings=toml_lines({**keys, "packages": packages}),
        draft=DRAFT_LINE,
        notebook=toml_lines(section),
        megabytes=100 + sum(map(len, files.taken.values())) // 1_000_000,
    )
    copied = settings | files.taken | {source.name: source.read_bytes()}
    written = {files.path_for(name): data for name, data in copied.items()}
    written[SPEC_FILE] = (spec + deadline).encode()
    notes = [f"Note: {each}." for each in (*master.notes, *files.notes)]
    return Converted(written, files.solved, [*notes, DRAFT_NOTE], missing)


class FilesBeside:
    """The files that a master needs, by their paths from it, and which of them students get."""

    def __init__(self, folder: Path, master: Master, reserved: set[str]) -> None:
        self._folder = folder
        self.taken: dict[str, bytes] = {}
        self.notes: list[str] = []
        self._left = [name for name in self._listing() if name not in reserved]
        for_students = [_tidy(name) for name in master.files]
        for_tests = [_tidy(name) for name in master.test_files if name not in master.files]
        code = _with_whole_paths(without_comments("\n".join(_code(master))))
        outside = {*filter(_OUTSIDE.fullmatch, [*_patterns(code), *for_students, *for_tests])}
        self._left += self._listing_outside(outside, code)
        wanted = {*for_students, *for_tests, *outside} - reserved
        absent = [it for it in wanted if not any(matches(name, [it]) for name in self._left)]
        self._note("it names these, which were not found:", absent)

        for_tests = self._take(for_tests)
        public = master.public()
        cells = [each for each in (*master.cells, *public.cells) if each.starter is not None]
        given = self._take_named(
            [*(it.solution for it in cells), *(it.code for it in public.tests)]
        )
        given += self._take(for_students)
        for_tests += self._take_named([test.code for test in master.tests])
        if master.dialect == "nbgrader" and folder.parent.name == "source":
            # nbgrader releases the whole folder. Its other notebooks are assignments of their own.
            given += self._take([name for name in self._left if not name.endswith(".ipynb")])

        leaks = master_leaks(master, {name: self.taken[name] for name in given})
        self.given = sorted(set(given) - leaks.keys())
        self.notes += (f"students do not get {name}: it holds {it}" for name, it in leaks.items())
        # A module that holds an answer is one that students write for themselves.
        modules = (name for name in leaks if name.endswith(".py") and not name.startswith("../"))
        self.solved = {name: self.taken.pop(name) for name in modules if "solution" in leaks[name]}
        self._note("only the tests get", for_tests)
        left = (it for it in self._left if not (it.endswith(".ipynb") or it.startswith("../")))
        tops = {"".join(name.partition("/")[:2]) for name in left}
        self._note("it never names these, so they were left behind:", tops)

    def path_for(self, name: str) -> str:
        """In the assignment, which keeps as many of the master's folders as its files need."""
        depth = max((each.count("../") for each in self.taken), default=0)
        above = self._folder.parts[len(self._folder.parts) - depth :]
        return normpath(join(*(each.lstrip(".") for each in above), name))

    def modules(self, names: Iterable[str]) -> list[str]:
        return [self.taken[it].decode(errors="replace") for it in names if it.endswith(".py")]

    def _listing(self) -> Iterator[str]:
        """Without environments, and without the course itself if it lies in this folder."""
        for top in sorted(self._folder.iterdir()):
            is_ours = any(top.glob(f"*/{SPEC_FILE}")) or (top / "pyvenv.cfg").exists()
            if not (top.name.startswith((".", "__pycache__")) or is_ours):
                paths = [top] if top.is_file() else files_under(top)
                yield from (path.relative_to(self._folder).as_posix() for path in paths)

    def _listing_outside(self, patterns: set[str], code: str) -> list[str]:
        """What the patterns name, and the imported modules that lie in the folder above."""
        patterns = patterns | (_imported_from("../", code) if "sys.path" in code else set())
        found: set[str] = set()
        for pattern in patterns:
            for path in self._folder.glob(escape(pattern).replace("[*]", "*")):
                name, top = path.relative_to(self._folder), Path(normpath(path))
                if not (self._folder.is_relative_to(top) or top.is_relative_to(self._folder)):
                    files = [top] if top.is_file() else files_under(top)
                    found.update(normpath(name / each.relative_to(top)) for each in files)
        return sorted(found)

    def _take_named(self, texts: list[str]) -> list[str]:
        """Those that the texts name, and those that the modules among them name in turn."""
        text = _with_whole_paths("\n".join(texts))
        words = {_tidy(each.rstrip(".")) for each in _WORD.findall(unquote(text)) if "." in each}
        patterns = _patterns(text)
        wild = [it for it in patterns if "*" in it and re.search(r"\.\w+$|^[\w.][^ ]*/", it)]
        exact = patterns | words | _imported_from("", text) | _imported_from("../", text)

        def is_named(name: str) -> bool:
            path = PurePosixPath(name)
            if path.suffix == ".ipynb":  # A link to another notebook is no reason to give it away.
                return bool(re.search(rf"%run +\W*{re.escape(name)}", text))
            is_spelt_out = " " in name and name in unquote(text)
            is_exact = not exact.isdisjoint(map(str, (path, *path.parents)))
            return is_spelt_out or is_exact or matches(name, wild)

        found = self._take(list(filter(is_named, self._left)))
        code = self.modules(found)
        return found + (self._take_named(code) if code else [])

    def _take(self, patterns: list[str]) -> list[str]:
        exact = set(patterns)
        folders = exact.difference(self._left)
        found = [name for name in self._left if name in exact or matches(name, folders)]
        size = sum((self._folder / name).stat().st_size for name in found)
        if size + sum(map(len, self.taken.values())) > _MOST_MEGABYTES * 1_000_000:
            raise InputError(
                f"The files that it needs come to more than {_MOST_MEGABYTES} MB, and every "
                f"student's run would copy them. Use less data in {self._folder}."
            )
        self.taken |= {name: (self._folder / name).read_bytes() for name in found}
        self._left = [name for name in self._left if name not in self.taken]
        return found

    def _note(self, words: str, names: Collection[str]) -> None:
        more = len(names) - _MOST_LISTED
        if names:
            shown = ", ".join(sorted(names)[:_MOST_LISTED]) + f" and {more} more" * (more > 0)
            self.notes.append(f"{words} {shown}")


def _with_whole_paths(code: str) -> str:
    """With `"..", "data"` and `Path("..") / "data"` written as one string."""
    return _PATH_IN_PARTS.sub(lambda found: _JOINT.sub("/", found[0]), code)


def _patterns(text: str) -> set[str]:
    """The strings that could be paths, with `*` for whatever the code fills in."""
    quoted = (_FILLED_IN.sub("*", _tidy(each)) for each in _QUOTED.findall(text))
    return {each for each in quoted if re.search(r"\w\w", each) and each.count("*") < 4}


def _imported_from(folder: str, code: str) -> set[str]:
    """The paths that its modules and packages would have there."""
    tops = filter(None, (name.lstrip(".").partition(".")[0] for name in imports(code)))
    return {f"{folder}{top}{end}" for top in tops for end in ("", ".py")}


def _tidy(path: str) -> str:
    return path.removeprefix("./").rstrip("/")


def _code(master: Master) -> list[str]:
    cells = (each.solution for each in master.cells if each.kind == "code")
    return [*cells, *(test.code for test in master.tests)]


def _title(prose: list[str]) -> str:
    heading = re.search(r"(?m)^# +([^<\n]+)", "\n".join(prose[:3]))
    return heading[1].strip(" #*_")[:100] if heading else ""


def _language(prose: str) -> str:
    return "ko" if len(re.findall("[가-힣]", prose)) > len(prose) / 10 else "en"


class NbgraderCourse:
    def __init__(self, root: Path) -> None:
        self._root, config = root, root / CONFIG_FILE
        self._settings = read_settings(config.read_bytes() if config.is_file() else None)
        source = root / str(self._settings.get("CourseDirectory.source_directory", "source"))
        self.notebooks = sorted(source.glob("[!.]*/[!.]*.ipynb"))
        if not self.notebooks:
            raise InputError(
                f"{root} is no nbgrader course, since it has no source/ASSIGNMENT/NOTEBOOK.ipynb. "
                "For a folder of pytest tests, say which files students write with --student."
            )
        self._due = {str(row.get("name")): row.get("duedate") for row in self._rows("assignment")}
        self._students = [row for row in self._rows("student") if row.get("id")]

    def name_for(self, notebook: Path) -> str:
        """An assignment here is one notebook, so one that had several becomes several."""
        is_alone = sum(each.parent == notebook.parent for each in self.notebooks) == 1
        return question_id(notebook.parent.name + ("" if is_alone else f"-{notebook.stem}"))

    def deadline_for(self, notebook: Path) -> str:
        """As a section of the spec. nbgrader keeps its times in UTC."""
        if not (text := self._due.get(notebook.parent.name)):
            return ""
        try:
            due = datetime.fromisoformat(str(text).removesuffix("UTC").strip())
        except ValueError:
            raise InputError(f"{notebook}: its due date is {text!r}. Give it in UTC.") from None
        due = due.astimezone(UTC) if due.tzinfo else due
        return f'\n[deadline]\nat = {due:%Y-%m-%dT%H:%M:%S}\ntimezone = "UTC"\n'

    def roster(self) -> bytes | None:
        """Its students, as CSV."""
        rows = ([row.get(key) or "" for key in _STUDENT_COLUMNS] for row in self._students)
        text = io.StringIO()
        csv.writer(text).writerows([[it.replace("_", " ") for it in _STUDENT_COLUMNS], *rows])
        return text.getvalue().encode() if self._students else None

    def _rows(self, table: str) -> list[dict[str, Any]]:
        """From its gradebook. Before version 0.7, they could be listed in its settings."""
        listed = self._settings.get(f"CourseDirectory.db_{table}s")
        rows = list(map(as_mapping, listed)) if isinstance(listed, list) else []
        if not (file := self._root / "gradebook.db").is_file():
            return rows
        try:
            address = f"{file.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True)) as database:
                database.row_factory = sqlite3.Row
                return [*map(dict, database.execute(f"SELECT * FROM {table}"))] or rows
        except sqlite3.Error as error:
            raise InputError(
                f"{file} is not nbgrader's gradebook ({error}). Move it away to import without it."
            ) from None
