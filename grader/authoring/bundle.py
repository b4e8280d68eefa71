"""Gather what the public tests need, and pack it into the student's one checker file."""

import ast
import base64
import io
import json
import re
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import msgspec

from grader.assignment import Assignment
from grader.errors import InputError
from grader.files import PACKAGE
from grader.messages import catalogue
from grader.notebooks import source_text
from grader.source import imports

# The grader's files that students get. They ship as written, so they must run on Python 3.10
# with only pytest. Some import numpy or pandas, but only for tests that already use them.
_SHIPPED = [
    PACKAGE / folder / name
    for folder, names in {
        ".": "__init__.py errors.py exhibits.py files.py notebooks.py results.py source.py",
        "checker": "alarm.py cells.py commands.py display.py local.py public_tests.py submit.py "
        "threads.py",
        "checks": "__init__.py failures.py fixtures.py hints.py pytest.ini remote.py scoring.py "
        "calls.py claims.py guards.py lending.py marked.py precedent.py rewrite.py "
        "accounts.py describing.py runs.py suite.py surroundings.py "
        "cell_globals.py cell_tests.py notebook.py",
        "guest": "agent.py cells.py dead_code.py libraries.py needs.py programs.py "
        "capture.py modules.py observations.py snapshots.py stand_ins.py statements.py tracing.py",
        "guest/startup": "sitecustomize.py",
        "intake": "archives.py details.py formats.py main_file.py submission.py",
        "master": "model.py names.py",
        "messages": "__init__.py boundary.toml checker.toml checks.toml runner.toml toolkit.toml "
        "differences.toml errors.toml intake.toml notebook.toml",
        "runner": "advice.py budget.py matching.py places.py",
        "toolkit": "answers.py assertions.py table.py training.py",
        "wire": "frames.py kinds.py libraries.py ndarrays.py signatures.py standard.py "
        "symbolic.py tensors.py links.py peer.py proxies.py tree.py values.py",
    }.items()
    for name in names.split()
]
_PUBLIC_FIELDS = ("id", "title", "points", "names", "defines", "manual")


def bundled_files(assignment: Assignment, tables_shown: set[str]) -> dict[str, bytes]:
    """By path in the bundle. A table goes in if a handout shows it or public code names it."""
    spec, data_files, master = assignment.spec, assignment.data_files(), assignment.master
    files = {} if master else _public_code(assignment)
    tables = tables_shown.union(re.findall(r"[\w-]+", source_text(b"\n".join(files.values()))))
    public_spec = {
        "title": spec.title,
        "packages": spec.packages,
        "limits": spec.limits,
        "exercise": [
            {name: getattr(each, name) for name in _PUBLIC_FIELDS} for each in spec.exercises
        ],
        "tables": {name: table for name, table in spec.tables.items() if name in tables},
        "given": list(data_files),
        "subfolder": assignment.subfolder,
        "master": master and master.public(),
    }
    text = json.dumps(msgspec.to_builtins(public_spec), ensure_ascii=False)
    files |= {"assignment.json": text.encode(), **data_files}
    ours = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in _SHIPPED}
    return ours | {f"assignments/{assignment.name}/{name}": data for name, data in files.items()}


def checker_file(files: dict[str, bytes], name: str, language: str) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path, data in sorted([*files.items(), *_charset_normalizer()]):
            packed.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED, 9)
    needs = catalogue("checker")["needs"]
    words = json.dumps({language: needs[language], **needs}, ensure_ascii=False, indent=4)
    text = base64.encodebytes(archive.getvalue()).decode()
    source = (PACKAGE / "checker" / "loader.py").read_text("utf-8").replace("THIS_FILE", name)
    source = source.replace('_NEEDS = {"en": "{package}"}', f"_NEEDS = {words}")
    return source.replace('_BUNDLE = ""', f'_BUNDLE = """\n{text}"""').encode()


def _charset_normalizer() -> Iterator[tuple[str, bytes]]:
    """Its Python files and its licence, so that students need not install it."""
    for file in distribution("charset-normalizer").files or ():
        if file.match("charset_normalizer/*.py") or file.name == "LICENSE":
            yield f"charset_normalizer/{file.name}", file.read_binary()


def _public_code(assignment: Assignment) -> dict[str, bytes]:
    """The public tests, and the assignment's modules that they import, by relative path."""
    folder, shown = assignment.folder, f"assignments/{assignment.name}"
    paths = [*_files_of("test_public", folder), *_files_of("conftest", folder)]
    for path in paths:
        try:
            ast.parse(path.read_bytes())
        except (SyntaxError, ValueError) as error:
            raise InputError(
                f"{shown}/{path.name}: {error}. Correct it, so that it loads."
            ) from None
        for module, names in imports(source_text(path.read_bytes())).items():
            dots = len(module) - len(module.lstrip("."))
            is_ours = module.partition(".")[0] == "grader"
            root = PACKAGE.parent if is_ours else path.parents[dots - 1] if dots else folder
            found = {file for name in ("", *names) for file in _files_of(f"{module}.{name}", root)}
            if not is_ours:
                paths += found.difference(paths)
            elif lacking := sorted(found.difference(_SHIPPED)):
                raise InputError(
                    f"{shown}/{path.name} imports {lacking[0].relative_to(root).as_posix()}, "
                    "which students do not have. Move that test to test_hidden.py."
                )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _files_of(module: str, root: Path) -> Iterator[Path]:
    """Those that importing it would run."""
    for part in filter(None, module.split(".")):
        root /= part
        yield from filter(Path.is_file, (root / "__init__.py", root.with_name(f"{part}.py")))
