"""Notebooks and scripts as cells."""

import re
from typing import Any

from nbformat import reader, v3, v4
from nbformat.v4.convert import upgrade_cell

from grader.blocks import split_blocks
from grader.intake import limits
from grader.intake.formats import source_text, tidy
from grader.intake.names import listed
from grader.intake.submission import Unreadable
from grader.messages import Text, say
from grader.results import Cell

JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
PASTED_IMAGE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{1000,}")


def script_cells(source: str) -> list[Cell]:
    return [
        Cell(number, "code", text, first_line)
        for number, (first_line, text) in enumerate(split_blocks(source), 1)
    ]


def notebook_cells(path: str, data: bytes, max_values: int) -> list[Cell]:
    text = source_text(data)
    if _has_too_many_values(text, max_values):
        raise Unreadable(say("intake.too_much_output", name=listed([path])))
    try:
        cells = _read(reader.parse_json(text, strict=False))
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise Unreadable(_diagnosis(path, text)) from None
    return [
        Cell(number, "code", tidy(cell.source))
        if cell.cell_type == "code"
        else Cell(number, "markdown", PASTED_IMAGE.sub("", tidy(cell.source)))
        for number, cell in enumerate(cells, 1)
        if cell.cell_type in ("code", "markdown")
    ]


def check_count(cells: list[Any]) -> None:
    if len(cells) > limits.MAX_CELLS:
        raise Unreadable(say("intake.too_many_cells", limit=limits.MAX_CELLS))


def _read(document: Any) -> Any:
    """nbformat gets only each cell's type and source, so no flaw elsewhere can trip it."""
    if "cells" in document:
        check_count(document["cells"])
        bare = [_bare(cell) for cell in document["cells"]]
        return v4.to_notebook_json({"metadata": {}, "cells": bare}).cells
    cells = [cell for sheet in document["worksheets"] for cell in sheet["cells"]]
    check_count(cells)
    old = v3.to_notebook_json({"worksheets": [{"cells": [_bare(cell) for cell in cells]}]})
    return [upgrade_cell(cell) for cell in old.worksheets[0].cells]


def _bare(cell: Any) -> dict[str, Any]:
    cell = cell if isinstance(cell, dict) else {}
    source = cell.get("source") or cell.get("input")
    lines = source if isinstance(source, list) else [source]
    lines = [line for line in lines if isinstance(line, str)]
    kind = str(cell.get("cell_type") or "code").lower()
    return {"cell_type": kind, "source": lines, "input": lines, "metadata": {}, "outputs": []}


def _has_too_many_values(text: str, limit: int) -> bool:
    """Parsed, `[[],[],…]` takes twenty times its size."""

    def too_many(json: str) -> bool:
        return sum(map(json.count, ",[{")) > limit

    return too_many(text) and too_many(JSON_STRING.sub("", text, limit))


def _diagnosis(path: str, text: str) -> Text:
    name = listed([path])
    if "\n<<<<<<< " in text:
        return say("intake.merge_conflict", name=name)
    if text.count("{") > text.count("}") or not text.rstrip().endswith("}"):
        return say("intake.truncated", name=name)
    return say("intake.damaged_notebook", name=name)
