"""How the files of a suite refer to each other. Nothing here runs them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from posixpath import basename, dirname, join, splitext
from sys import stdlib_module_names

from grader.errors import InputError
from grader.notebooks import source_text
from grader.source import imports, split_blocks

SETTINGS = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
"""The files from which pytest takes its settings, in its order."""
_HAS_TESTS = re.compile(r"(?m)^[ \t]*(?:async +)?def +test|^class +\w+\(.*TestCase")


class SuiteFiles:
    """The tests with all that lies beside them, and the reference solution, by path."""

    def __init__(self, suite: Mapping[str, bytes], reference: Mapping[str, bytes]) -> None:
        self.suite, self.reference = suite, reference
        files = {**suite, **reference}
        self.text = cache(lambda path: source_text(files[path]))
        # A large package would otherwise take minutes.
        self._definitions, self._imported_by = cache(self._defined_in), cache(self._imports_of)
        self.modules = [path for path in suite if path.endswith(".py")]
        self.answers = [path for path in reference if path.endswith(".py")]
        self.data = [path for path in suite if not path.endswith(".py") and path not in SETTINGS]
        self._roots: dict[str, dict[str, str]] = defaultdict(dict)
        """For each name such as `a/b`, the files that have it, and the folders to import from."""
        for path in (*self.answers, *self.modules):
            steps = path.removesuffix(".py").removesuffix("/__init__").split("/")
            for at in range(len(steps)):
                self._roots["/".join(steps[at:])][path] = join(*steps[:at], "")

    def texts(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: self.text(path) for path in paths}

    def has_tests(self, path: str) -> bool:
        return bool(_HAS_TESTS.search(self.text(path)))

    def needed_by(self, tests: Iterable[str]) -> set[str]:
        """These files of tests, and the suite's modules that load with them."""
        own = {path for path in tests if path in self.suite}
        own.update(self.set_up_for(own))
        return own | self.reached_from(self.texts(own))

    def names_the_student(self, tests: str) -> bool:
        """Whether that file, or one that it needs, has the name of a student's module in it."""
        names = (Path(each.removesuffix("/__init__.py")).stem for each in self.reference)
        pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)")
        return any(pattern.search(self.text(path)) for path in self.needed_by([tests]))

    def is_another_solution(self, path: str) -> bool:
        """Whether it has the name of a student's module, or most of one's definitions."""
        if basename(path) == "conftest.py" or self.has_tests(path):
            return False
        its = self._definitions(path)
        return any(
            2 * len(its & (names := self._definitions(each) - {"main"})) > len(names)
            or basename(each) == basename(path) != "__init__.py"
            for each in self.answers
        )

    def _defined_in(self, path: str) -> set[str]:
        blocks = split_blocks(self.text(path))
        code = (each for each in blocks if re.search(r"(?m)^(async +def|def|class) ", each.text))
        return {name for each in code for name in each.names if not name.startswith("_")}

    def reached_from(self, code: Mapping[str, str]) -> set[str]:
        """The suite's modules that this code imports, directly or through each other."""
        found: set[str] = set()
        queue = list(code.items())
        for path, text in queue:
            for module in self._imported_by(path, text) - found - self.reference.keys():
                found.add(module)
                queue.append((module, code.get(module, self.text(module))))
        return found

    def _imports_of(self, path: str, text: str) -> set[str]:
        found = set()
        listing = "".join(re.findall(r"pytest_plugins *=[^\])]*", text))
        plugins = dict.fromkeys(re.findall(r"""["']([\w.]+)["']""", listing), ())
        for module, names in (imports(without_prompts(text)) | plugins).items():
            steps = module.strip(".").split(".")
            wanted = [steps[: at + 1] for at in range(len(steps))] + [[*steps, n] for n in names]
            for each in ("/".join(filter(None, steps)) for steps in wanted):
                found |= self._files_of(each, path)
        return found

    def _files_of(self, module: str, importer: str) -> set[str]:
        """The one nearest above the importer, or else any, since tests change `sys.path`."""
        roots = self._roots.get(module, {})
        if above := [path for path, root in roots.items() if importer.startswith(root)]:
            return {max(above, key=lambda path: len(roots[path]))}
        is_elsewhere = module.partition("/")[0] in stdlib_module_names
        return set() if is_elsewhere else (roots.keys() & self.reference.keys() or set(roots))

    def set_up_for(self, tests: Iterable[str]) -> list[str]:
        """The conftest.py and __init__.py files that pytest loads on its way to these."""
        folders = {join(dirname(each), "") for each in tests}
        return [
            path
            for path in self.modules
            if basename(path) in ("conftest.py", "__init__.py")
            and any(each.startswith(join(dirname(path), "")) for each in folders)
        ]


def pytest_settings(folder: Path) -> dict[str, str]:
    """Each as a pytest.ini would have it."""
    from _pytest.config.findpaths import load_config_dict_from_file  # Slow to import.
    from pytest import UsageError, fail

    for path in filter(Path.is_file, (folder / name for name in SETTINGS)):
        try:
            if (found := load_config_dict_from_file(path)) is not None:
                return {key: _as_lines(each.value) for key, each in found.items()}
        except (UsageError, fail.Exception, ValueError) as error:
            raise InputError(f"pytest cannot read {path.name}: {error}") from None
    return {}


def _as_lines(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def words_in(texts: Iterable[str]) -> set[str]:
    """Also `module.name` for each name that is taken from a module, by a dot or an import."""
    text = "\n".join(texts)
    taken = imports(without_prompts(text))
    pairs = {f"{module.rpartition('.')[2]}.{name}" for module in taken for name in taken[module]}
    return {*re.findall(r"\w+", text), *re.findall(r"\b(?=(\w+\.\w+))", text), *pairs}


def strings_in(code: Mapping[str, str]) -> str:
    """The text in which this code could name a file: its strings, or all of a text file."""
    return "\n".join(
        _strings(text) if path.endswith(".py") else text for path, text in code.items()
    )


def _strings(source: str) -> str:
    with suppress(SyntaxError, ValueError):
        values = (each.value for each in ast.walk(ast.parse(source)) if type(each) is ast.Constant)
        return "\n".join(each for each in values if isinstance(each, str))
    return source


def names_file(strings: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(basename(path))}(?![\w-])", strings))


def may_name_file(strings: str, path: str) -> bool:
    """Code may also put a path together from the file's stem, its folder or its extension."""
    stem, extension = splitext(basename(path))
    parts = [re.escape(each) for each in (stem, basename(dirname(path))) if each]
    pattern = rf"(?m)(?:^|[/\\])(?:{'|'.join(parts)})(?:$|[/\\])"
    pattern += rf"|(?:^|[*}}]){re.escape(extension)}$" if extension else ""
    return names_file(strings, path) or bool(re.search(pattern, strings))


def without_prompts(text: str) -> str:
    """So that a doctest's imports can be read."""
    return re.sub(r"(?m)^[ \t]*>>> ", "", text)
