"""The executed notebook, for staff to open in Jupyter.

Nothing in it is active, even once the notebook is trusted. Outputs were cleaned as they left the
sandbox, and markdown is disarmed here.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec

from grader.results import Cell, Output, Result

# The start of a tag, of a picture from elsewhere, or of a link that is not to a web page.
_ACTIVE_MARKDOWN = re.compile(r"<(?=[A-Za-z/!?])|!(?=\[)|\](?=[(:](?! ?https?://))|\\(?=href)")
_METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}


def executed_notebook(result: Result) -> bytes:
    """In nbformat 4.5. It is not validated, which would take longer than the student's pages."""
    counts = count(1)
    cells = [
        {"id": f"cell-{cell.number}", "cell_type": cell.kind, "metadata": {}}
        | (_code(cell, counts) if cell.kind == "code" else _markdown(cell))
        for cell in result.cells
    ]
    notebook = {"cells": cells, "metadata": _METADATA, "nbformat": 4, "nbformat_minor": 5}
    return msgspec.json.encode(notebook)


def _markdown(cell: Cell) -> dict[str, Any]:
    """A space after its first character makes markup into text, and does a formula no harm."""
    return {"source": _ACTIVE_MARKDOWN.sub(r"\g<0> ", cell.source)}


def _code(cell: Cell, counts: Iterator[int]) -> dict[str, Any]:
    number = next(counts) if cell.source.strip() else None
    outputs = [_output(each, number) for each in cell.outputs]
    return {"source": cell.source, "execution_count": number, "outputs": outputs}


def _output(output: Output, number: int | None) -> dict[str, Any]:
    if output.kind in ("stdout", "stderr"):
        return {"output_type": "stream", "name": output.kind, "text": output.content}
    if output.kind == "error":
        name, _, value = output.content.partition(": ")
        traceback = [output.line, "", output.content]
        return {"output_type": "error", "ename": name, "evalue": value, "traceback": traceback}
    data = {"text/plain" if output.kind == "value" else f"image/{output.kind}": output.content}
    if output.html:
        # The classes keep Jupyter from reading a table's dollar signs as mathematics.
        data["text/html"] = f'<div class="tex2jax_ignore mathjax_ignore">{output.html}</div>'
    shown = {"output_type": "display_data", "data": data, "metadata": {}}
    as_result = {"output_type": "execute_result", "execution_count": number}
    return shown | as_result if output.is_result else shown
