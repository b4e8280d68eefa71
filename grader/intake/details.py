"""What a notebook says of its cells beside their text: ids, and pictures pasted into Markdown."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from grader.intake.submission import Work
from grader.notebooks import source_text


@dataclass
class CellDetails:
    labels: list[str]
    """`grade:` and nbgrader's name for it, `id:` and its id, and `otter_ignore` if so marked."""
    source: str
    """With the pictures that are written into it, which the cell itself leaves out."""
    attachments: dict[str, Any]


def cell_details(work: Work) -> dict[int, CellDetails]:
    """By the cell's number. Editors write all sorts of things here, and none of it is needed."""
    if not work.is_script:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            entries = json.loads(source_text(work.notebook), strict=False)["cells"]
            return {number: _details(each) for number, each in enumerate(entries, 1)}
    return {}


def _details(entry: object) -> CellDetails:
    names = {
        "grade": [_within(entry, "metadata", "nbgrader", "grade_id")],
        "id": [_within(entry, "id"), _within(entry, "metadata", "id")],  # Colab's is in metadata.
    }
    labels = [f"{kind}:{each}" for kind in names for each in names[kind] if isinstance(each, str)]
    tags = _within(entry, "metadata", "tags")
    is_tagged = isinstance(tags, list) and "otter_ignore" in tags
    if is_tagged or _within(entry, "metadata", "otter", "ignore"):
        labels.append("otter_ignore")
    source, attachments = _within(entry, "source"), _within(entry, "attachments")
    lines = source if isinstance(source, list) else [source]
    text = "".join(each for each in lines if isinstance(each, str))
    return CellDetails(labels, text, attachments if isinstance(attachments, dict) else {})


def _within(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
