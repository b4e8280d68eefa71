"""Choose the libraries to import ahead for a submission, from its own code and the assignment's.

They are imported outside the sandbox. So staff's code may name any installed library, and a
student's code only those in the table below.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from grader.assignment import Assignment
from grader.files import NotText, files_under
from grader.intake.submission import Work
from grader.notebooks import read_cells, source_text
from grader.sandbox.branches import NO_PRELOADS, Preloads
from grader.sandbox.confine import package_folders
from grader.source import imports

# Libraries that are slow to import and safe to import ahead, with the parts that they load lazily.
_PARTS = {
    "numpy": "random ma polynomial testing",
    "scipy": "cluster fft integrate interpolate io linalg ndimage optimize signal sparse spatial "
    "special stats",
    "pandas": "",
    "matplotlib": "pyplot animation",
    "seaborn": "objects",
    "sklearn": "cluster compose datasets decomposition discriminant_analysis ensemble "
    "feature_extraction feature_selection impute linear_model manifold metrics mixture "
    "model_selection naive_bayes neighbors neural_network pipeline preprocessing svm tree",
    "statsmodels": "api",
    "sympy": "",
    "networkx": "",
    "torch": "",
    "torchvision": "",
}
# Modules that a library loads when code first uses it in some way, which this text gives away.
_ON_FIRST_USE = {
    "pandas": {r"\.(plot|hist|boxplot)\b": "matplotlib.pyplot pandas.plotting._matplotlib"},
    "sympy": {r"simplify|solve|integrate": "sympy.physics.units"},
    "torch": {r"\boptim\b": "torch._dynamo"},
}
_NEVER = {"grader", "otter", "pytest", "__main__"}


class Preloader:
    def __init__(self, assignment: Assignment, private: Iterable[str]) -> None:
        folders = package_folders()
        paths = {path.name.partition(".")[0]: path for each in folders for path in each.glob("*")}
        self._installed = paths.keys() - sys.stdlib_module_names
        self._loaded = {*assignment.spec.packages, *map(_library, assignment.spec.packages)}
        self._data = assignment.data_files()
        secrets = [Path(each) for each in private]
        starters = {path.name: path.read_bytes() for path in assignment.folder.glob("starter.*")}
        files = [*assignment.solutions().values(), starters, self._data]
        code = "\n".join(_code_in(name, data) for each in files for name, data in each.items())
        named = imports(code)
        usable = [
            module
            for module in named
            if _library(module) in paths
            and _NEVER.isdisjoint(module.split("."))
            and _is_public(paths[_library(module)], secrets)
        ]
        shared = self._still_to_import([*usable, *sorted(_known_modules(named, code))])
        self._libraries = set(map(_library, shared))
        self.usual: Preloads = (shared, ())
        """For a submission that imports what the solution does."""

    def choose(self, work: Work) -> Preloads:
        if self._is_overridden([*work.files, *self._data]):
            return NO_PRELOADS
        sources = [cell.source for cell in work.cells if cell.kind == "code"]
        for name, data in (*work.files.items(), *self._data.items()):
            if name.endswith(".py") and name != work.main_file:
                sources.append(_code_in(name, data))
        named = imports(code := "\n".join(sources))
        shared = () if self._libraries.isdisjoint(map(_library, named)) else self.usual[0]
        return shared, self._still_to_import(sorted(_known_modules(named, code) - set(shared)))

    def _still_to_import(self, modules: Iterable[str]) -> tuple[str, ...]:
        installed = (each for each in modules if _library(each) in self._installed)
        return tuple(each for each in dict.fromkeys(installed) if each not in self._loaded)

    def _is_overridden(self, files: Iterable[str]) -> bool:
        """Whether a file could take the place of a library, or change how it starts."""
        for path in map(PurePosixPath, files):
            module = path.parent.name if path.name == "__init__.py" else path.stem
            if path.name == "matplotlibrc" or (path.suffix == ".py" and module in self._installed):
                return True
        return False


def known_modules_of_tests(folder: Path) -> list[str]:
    """For the worker. If a test process were first to import them, they would be imported twice."""
    tests = (path for path in files_under(folder) if "test" in path.name)
    code = "\n".join(source_text(path.read_bytes()) for path in tests if path.suffix == ".py")
    return sorted(_known_modules(imports(code), code))


def _library(module: str) -> str:
    return module.partition(".")[0]


def _is_public(package: Path, secrets: list[Path]) -> bool:
    """Whether it is surely an installed library that every sandbox may read in full."""
    is_installed = package.parent.match("*-packages") and not package.is_symlink()
    is_private = any(
        package.is_relative_to(each) or each.is_relative_to(package) for each in secrets
    )
    return is_installed and not is_private and not (package / "assignments").exists()


def _known_modules(named: Mapping[str, set[str]], code: str) -> set[str]:
    """The table's modules that this code imports, or reaches as attributes."""
    found = _PARTS.keys() & map(_library, named)
    attributes = set(re.findall(r"\.(\w+)", code)) if found else set()
    for library in tuple(found):
        reached = attributes.union(named.get(library, ()))
        found.update(f"{library}.{part}" for part in _PARTS[library].split() if part in reached)
        for sign, modules in _ON_FIRST_USE.get(library, {}).items():
            if re.search(sign, code):
                found.update(modules.split())
    return found


def _code_in(name: str, data: bytes) -> str:
    try:
        if name.endswith(".ipynb"):
            return "\n".join(cell.source for cell in read_cells(data) if cell.kind == "code")
        return source_text(data) if name.endswith(".py") else ""
    except (NotText, ValueError):
        return ""
