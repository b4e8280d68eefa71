"""A package that comes with no main file gets one: a script that imports what it defines.

The students' checker ships this file, so it must work on Python 3.10.
"""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grader.source import imports, split_blocks

_NOT_IMPORTED = re.compile(r"(?:^|\.)(?:__main__|conftest|setup|tests?|test_\w*|\w*_test)(?:\.|$)")
_MAIN_GUARD = re.compile(r"""^if[ (]+__name__ *== *["']__main__["']""", re.MULTILINE)


class Package(NamedTuple):
    script: str
    module: str
    """The one that `python -m` is to run."""


def open_package(name: str, files: Mapping[str, str], answers: Sequence[str]) -> Package:
    """`files` holds each module's code, by its path inside the package."""
    dotted = {path: [name, *path.removesuffix(".py").split("/")] for path in sorted(files)}
    modules = {
        ".".join(parts).removesuffix(".__init__"): files[path]
        for path, parts in dotted.items()
        if all(map(is_importable, parts))
    }
    own = [each for each in modules if not _NOT_IMPORTED.search(each.removeprefix(name))]
    exported = imports(modules.get(name, ""))
    named = {each.rpartition(".")[2] for each in exported}
    # A later import wins, so what `__init__.py` offers comes last.
    own.sort(key=lambda each: (each == name, each.rpartition(".")[2] in named))
    homes = {
        defined: module
        for module in [f"{name}.__main__", *own]
        for block in split_blocks(modules.get(module, ""))
        for defined in block.names
    }
    homes |= {each: name for module in exported if module.strip(".") for each in exported[module]}
    entry = _entry_point(name, modules, own)
    # Importing an entry point that has no guard would start the program.
    if entry != name and not _MAIN_GUARD.search(modules[entry]):
        own.remove(entry)
    lines = [f"from {each} import *" for each in own] + [f"import {name}"]
    lines += [f"from {homes[each]} import {each}" for each in answers if each in homes]
    return Package("\n".join(lines), entry)


def is_importable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _entry_point(name: str, modules: Mapping[str, str], own: list[str]) -> str:
    if f"{name}.__main__" in modules:
        return name
    called_main = [each for each in own if each.endswith((".main", ".cli"))]
    guarded = [each for each in own if each != name and _MAIN_GUARD.search(modules[each])]
    return next(iter([*called_main, *guarded]), name)
