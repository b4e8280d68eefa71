"""Gather what the public tests need, and pack it into the student's one checker file."""

import ast
import base64
import io
import json
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from grader.assignment import Assignment
from grader.errors import InputError
from grader.files import PACKAGE
from grader.messages import catalogue

_LOADER = PACKAGE / "checker" / "loader.py"
_PUBLIC_FILES = ("test_public.py", "conftest.py")
# numpy and pandas are imported only for the values of tests that already use them.
_STUDENTS_HAVE = {*sys.stdlib_module_names, "grader", "pytest", "_pytest", "numpy", "pandas"}
# Python 3.10 has no possessive quantifiers. They guard the grader against hostile input.
_POSSESSIVE = re.compile(r"(?<=[\])][*+])\+")


def bundled_files(assignment: Assignment, tables_shown: set[str]) -> dict[str, bytes]:
    """By path in the bundle. A table goes in if a handout shows it or public code names it."""
    own, ours = _reached(assignment)
    files = {path.relative_to(assignment.folder).as_posix(): path.read_bytes() for path in own}
    named = set(re.findall(r"[\w-]+", b"\n".join(files.values()).decode(errors="replace")))
    files["assignment.toml"] = _public_spec(assignment, tables_shown | named).encode()
    files |= assignment.data_files()
    library = {
        path.relative_to(PACKAGE).as_posix(): _POSSESSIVE.sub("", path.read_text("utf-8"))
        for path in (*ours, PACKAGE / "checks" / "pytest.ini")
    }
    library |= _messages(b"".join(files.values()).decode("latin-1") + "".join(library.values()))
    return {
        **{f"assignments/{assignment.name}/{name}": data for name, data in files.items()},
        **{f"grader/{name}": text.encode() for name, text in library.items()},
    }


def checker_file(files: dict[str, bytes], name: str, language: str) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path, data in sorted(files.items()):
            packed.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED, 9)
    needs = catalogue("checker")["needs"]
    words = json.dumps({language: needs[language], **needs}, ensure_ascii=False, indent=4)
    text = base64.encodebytes(archive.getvalue()).decode()
    source = _LOADER.read_text("utf-8").replace("THIS_FILE", name)
    source = source.replace('_NEEDS = {"en": "{package}"}', f"_NEEDS = {words}")
    return source.replace('_BUNDLE = ""', f'_BUNDLE = """\n{text}"""').encode()


def _reached(assignment: Assignment) -> tuple[set[Path], set[Path]]:
    """The assignment's modules that public tests import, and then the grader's."""
    own = {path for name in _PUBLIC_FILES if (path := assignment.folder / name).is_file()}
    ours = set(_LOADER.parent.glob("*.py")) - {_LOADER}
    pending = [*own, *ours]
    for path in pending:
        root = assignment.folder if path in own else PACKAGE.parent
        tree = _parse(path, assignment)
        # What the grader's modules import only when asked, a public test may not ask for.
        for name in _imported(ast.walk(tree) if path in own else tree.body, path.relative_to(root)):
            is_ours = name.partition(".")[0] == "grader"
            if is_ours or path in own:
                found = set(_files_of(name, PACKAGE.parent if is_ours else root))
                pending += found - own - ours
                (ours if is_ours else own).update(found)
        if path in ours:
            _refuse_staff_packages(tree, path.relative_to(root), assignment)
    return own, ours


def _parse(path: Path, assignment: Assignment) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(
            f"assignments/{assignment.name}/{path.name}: {error}. Correct it, so that it loads."
        ) from None


def _imported(nodes: Iterable[ast.AST], file: Path) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = [*file.parts[: -node.level], *filter(None, [node.module])]
            yield from (".".join([*package, each.name]) for each in node.names)


def _files_of(name: str, root: Path) -> Iterator[Path]:
    for part in name.split("."):
        root /= part
        yield from filter(Path.is_file, (root / "__init__.py", root.with_name(f"{part}.py")))


def _refuse_staff_packages(tree: ast.Module, file: Path, assignment: Assignment) -> None:
    allowed = _STUDENTS_HAVE | {each.partition(".")[0] for each in assignment.spec.packages}
    allowed.add("charset_normalizer")  # grader.files imports it only for text that is not UTF-8.
    for package in {name.partition(".")[0] for name in _imported(ast.walk(tree), file)} - allowed:
        raise InputError(
            f"assignments/{assignment.name}: its public tests import {file.as_posix()}, directly "
            f"or not, and students do not have {package}. Move that test to test_hidden.py."
        )


def _messages(code: str) -> dict[str, str]:
    """Only those that the code can say."""
    areas: dict[str, dict[str, Any]] = {}
    for area, name in sorted(set(re.findall(r"""\bsay\(\s*["'](\w+)\.(\w+)["']""", code))):
        areas.setdefault(area, {})[name] = catalogue(area)[name]
    return {f"messages/{area}.toml": _as_toml(texts) for area, texts in areas.items()}


def _public_spec(assignment: Assignment, tables: set[str]) -> str:
    spec = assignment.spec
    exercises = [
        {
            name: getattr(each, name)
            for name in ("id", "title", "points", "names", "defines", "manual")
        }
        for each in spec.exercises
    ]
    public = {
        "title": spec.title,
        "packages": spec.packages,
        "limits": spec.limits,
        "exercise": exercises,
        "tables": {name: table for name, table in spec.tables.items() if name in tables},
    }
    return _as_toml(msgspec.to_builtins(public))


def _as_toml(document: dict[str, Any]) -> str:
    def pairs(table: dict[str, Any]) -> Iterator[str]:
        return (f"{inline(key)} = {inline(value)}" for key, value in table.items())

    def inline(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(pairs(value))}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(inline, value))}]"
        return json.dumps(value, ensure_ascii=False)

    return "\n".join(pairs(document)) + "\n"
