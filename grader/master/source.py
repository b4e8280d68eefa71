"""A master's file as its author saved it, and what the two readers share."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from zlib import crc32

from grader.master.model import CellKind, MasterCell, Role
from grader.notebooks import cell_text, source_text

Beside: TypeAlias = Callable[[str], bytes | None]
"""Finds a file of settings by its path from the master."""

_CELL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MOST_POINTS = 1e6
# Editors keep much else there, some of it from the author's own run.
_RELEASED_METADATA = ("tags", "jupyter", "slideshow", "cellView", "hide_input")


class MalformedMaster(ValueError):
    """The message is one line, with the cause and the cure."""


@dataclass(frozen=True)
class SourceCell:
    number: int
    kind: CellKind
    text: str
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    attachments: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    """The text that it showed when the author last ran it."""
    was_run: bool = False
    stub: str | None = None
    """What students get in its place, if the master has that in a cell of its own."""

    def mistake(self, message: str) -> MalformedMaster:
        return MalformedMaster(f"cell {self.number}: {' '.join(message.split())}")

    def points(self, value: object) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(str(value))
        except ValueError:
            number = math.nan
        if not 0 <= number <= _MOST_POINTS:
            raise self.mistake(f"its points are {value!r:.40}. Give a number from 0 up")
        return number


class CellList:
    """Collects a master's cells, and gives each an id that edits to other cells do not change."""

    def __init__(self) -> None:
        self.cells: list[MasterCell] = []
        self._ids: set[str] = set()

    def add(
        self,
        source: SourceCell,
        role: Role,
        solution: str,
        starter: str | None,
        *,
        grade_id: str = "",
        locked: bool = False,
    ) -> str:
        """Returns its id."""
        by_text = f"{role}-{crc32((starter or '').encode()):08x}"
        wanted = next(each for each in (source.id, grade_id, by_text) if _CELL_ID.fullmatch(each))
        name = unused(wanted if wanted not in self._ids else wanted[:56], self._ids)
        cell = (name, source.number, source.kind, role, solution, starter)
        kept = {key: each for key, each in source.metadata.items() if key in _RELEASED_METADATA}
        self.cells.append(MasterCell(*cell, grade_id, locked, source.attachments, kept))
        return name


def unused(name: str, taken: set[str]) -> str:
    """The name, with a number after it if need be. It is then taken."""
    found, count = name, 1
    while found in taken:
        found = f"{name}-{(count := count + 1)}"
    taken.add(found)
    return found


def as_mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def read_yaml(text: str, cell: SourceCell) -> dict[str, Any]:
    import yaml  # Only a course with an Otter master pays for this.

    try:
        value = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        problem = getattr(error, "problem", error)
        raise cell.mistake(f"its settings are not YAML ({problem}). Correct them") from None
    if not isinstance(value, dict | None):
        raise cell.mistake("its settings must be lines of `key: value`. Correct them")
    return as_mapping(value)


def source_cells(data: bytes) -> list[SourceCell]:
    try:
        notebook = as_mapping(json.loads(source_text(data), strict=False))
    except (ValueError, RecursionError) as error:
        raise MalformedMaster(f"it is not a whole notebook ({error}). Save it again") from None
    if not isinstance(entries := notebook.get("cells"), list):
        raise MalformedMaster("it is no notebook of format 4. Open it in Jupyter and save it again")
    kernel = as_mapping(as_mapping(notebook.get("metadata")).get("kernelspec"))
    if "python" not in (language := str(kernel.get("language") or "python")).lower():
        raise MalformedMaster(f"it is written in {language!r:.40}. Only Python can be graded")
    return [_source_cell(number, as_mapping(each)) for number, each in enumerate(entries, 1)]


def _source_cell(number: int, entry: dict[str, Any]) -> SourceCell:
    if (kind := entry.get("cell_type")) not in ("code", "markdown", "raw"):
        raise MalformedMaster(f"cell {number}: it is not code, Markdown or raw. Make it anew")
    outputs = entry.get("outputs")
    shown = (
        cell_text(each.get("text")) + cell_text(as_mapping(each.get("data")).get("text/plain"))
        for each in map(as_mapping, outputs if isinstance(outputs, list) else [])
        if each.get("name") != "stderr"
    )
    attachments = as_mapping(entry.get("attachments"))
    text, metadata = cell_text(entry.get("source")), as_mapping(entry.get("metadata"))
    run = ("".join(shown), bool(outputs or entry.get("execution_count")))
    return SourceCell(number, kind, text, cell_text(entry.get("id")), metadata, attachments, *run)
