"""Have nbclient build the executed notebook from what the sandbox shows.

The sandbox does not speak Jupyter's protocol. Its outputs are checked, cleaned and made into
Jupyter's messages here, on the trusted side, so a result holds nothing that a browser would run.
"""

import base64
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import nh3

from grader.messages import pick
from grader.results import Cell, Incident, Output
from grader.wire.protocol import Shown

CellOutcome: TypeAlias = tuple[Cell, list[Shown], list[Incident]]
_JupyterMessage: TypeAlias = tuple[str, dict[str, Any]]

_IMAGE_SIGNATURES: dict[Literal["png", "jpeg"], bytes] = {
    "png": b"\x89PNG\r\n\x1a\n",
    "jpeg": b"\xff\xd8\xff",
}
_MESSAGE_TYPES = {
    "display": "display_data",
    "result": "execute_result",
    "update": "update_display_data",
}
# What Jupyter is to call a statement that was stopped or left out, and so raised nothing.
_STOPS = {"timeout": "Timeout", "crashed": "Crash", "newer_python": "SyntaxError"}

# No link, picture, class, id or style, and nothing that could close an element of the page.
_TABLE_TAGS = {"table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td"}
_TEXT_TAGS = {"p", "br", "pre", "code", "b", "strong", "i", "em", "sub", "sup"}
_SPAN = re.compile(r"\d\d?")
_CLEANER = nh3.Cleaner(
    tags=_TABLE_TAGS | _TEXT_TAGS,
    attributes={"*": set(), "th": {"colspan", "rowspan"}, "td": {"colspan", "rowspan"}},
    attribute_filter=lambda _tag, _name, value: value if _SPAN.fullmatch(value) else None,
)
# A parser copies such a tag into every later block until it is closed, which can multiply the work.
# They become spans, except for the bare ones that we keep, of which it copies only a few.
_COPIED_TAG = re.compile(
    r"<(?!(?:b|strong|i|em|code)>)(?:[abisu]|big|code|em|font|nobr|small|strike|strong|tt)(?=[\s/>])",
    re.IGNORECASE,
)
_MAX_LETTERS, _MAX_TAGS, _MAX_GROWTH = 100_000, 6000, 4
# An update is copied to every place that shows its display.
_MAX_PLACES = 4


async def execute_cells(outcomes: list[CellOutcome]) -> dict[int, list[Output]]:
    """Each cell's outputs at the end, by its number. A later cell may update an earlier one's."""
    if not outcomes:
        return {}
    from nbclient import NotebookClient  # It is slow to import, and a suite seldom needs it.
    from nbformat import NotebookNode

    nodes = [
        NotebookNode(cell_type="code", source=cell.source, metadata={}, outputs=[])
        for cell, _, _ in outcomes
    ]
    notebook = NotebookNode(cells=nodes, metadata={})
    client: Any = NotebookClient(notebook, record_timing=False, allow_errors=True)
    client.kc = kernel = _KernelClient()
    with _unvalidated():
        for index, (cell, shown, incidents) in enumerate(outcomes):
            kernel.reply(shown, list(_errors(cell, incidents)))
            await client.async_execute_cell(nodes[index], index)
    return {
        cell.number: list(map(_as_stored, node.outputs))
        for (cell, _, _), node in zip(outcomes, nodes, strict=True)
    }


@contextmanager
def _unvalidated() -> Iterator[None]:
    """Checking our own messages against the notebook schema would cost more than most cells."""
    from nbformat.v4 import nbbase

    validate, nbbase.validate = nbbase.validate, lambda *_: None
    try:
        yield
    finally:
        nbbase.validate = validate


def image_kind(data: bytes) -> Literal["png", "jpeg"] | None:
    return next((kind for kind, start in _IMAGE_SIGNATURES.items() if data.startswith(start)), None)


@lru_cache(maxsize=8)  # What the given cells show is the same for everyone.
def clean_html(html: str) -> str:
    """Empty where the plain text is better: the HTML needs script, is huge, or has no words."""
    if len(html) > _MAX_LETTERS or html.count("<") > _MAX_TAGS or "<script" in html.lower():
        return ""
    cleaned = _CLEANER.clean(_COPIED_TAG.sub("<span", html)).strip()
    if len(cleaned) > _MAX_GROWTH * len(html):
        return ""
    if "<pre" not in cleaned:  # Half of the bytes of a DataFrame are indentation.
        cleaned = " ".join(filter(None, (line.strip(" ") for line in cleaned.split("\n"))))
        cleaned = re.sub(r" (?=</?t[rhdbf]|</table)", "", cleaned)
    return cleaned if re.sub(r"<[^>]*>", "", cleaned).strip() else ""


class _KernelClient:
    """As much of a Jupyter kernel client as nbclient needs."""

    def __init__(self) -> None:
        self._places = Counter[str]()
        self.iopub_channel, self.shell_channel = _Messages(), _Messages()

    def reply(self, shown: list[Shown], errors: list[_JupyterMessage]) -> None:
        """Have the messages of a cell that has run ready for nbclient."""
        for each in shown:
            self._places[each.display_id] += each.role != "update"
            if each.role != "update" and self._places[each.display_id] > _MAX_PLACES:
                each.display_id = ""
        for kind, content in (*_messages(shown), *errors):
            self.iopub_channel.put(kind, content)
        self.iopub_channel.put("status", {"execution_state": "idle"})
        reply = {"status": "error", **errors[0][1]} if errors else {"status": "ok"}
        self.shell_channel.put("execute_reply", reply)

    def execute(self, source: str, **_: bool) -> str:
        return "cell"

    def is_alive(self) -> bool:
        return True  # If it were not, running the cell would have raised.


class _Messages(deque[dict[str, Any]]):
    def put(self, kind: str, content: dict[str, Any]) -> None:
        about = {"header": {"msg_type": kind}, "parent_header": {"msg_id": "cell"}}
        self.append({"msg_type": kind, "content": content, **about})

    def get_msg(self, timeout: float | None) -> dict[str, Any]:
        return self.popleft()


def _messages(shown: Iterable[Shown]) -> Iterator[_JupyterMessage]:
    for each in shown:
        if each.kind in ("stdout", "stderr"):
            yield "stream", {"name": each.kind, "text": each.text}
        elif each.kind in ("clear", "clear_later"):
            yield "clear_output", {"wait": each.kind == "clear_later"}
        elif data := _mime_bundle(each):
            content = {"data": data, "metadata": {}, "transient": {"display_id": each.display_id}}
            yield _MESSAGE_TYPES[each.role], content | {"execution_count": 1}


def _mime_bundle(shown: Shown) -> dict[str, str]:
    if shown.kind == "value":
        html = shown.html and clean_html(shown.html)
        return {"text/plain": shown.text} | ({"text/html": html} if html else {})
    if image_kind(shown.image) == shown.kind:
        return {f"image/{shown.kind}": base64.b64encode(shown.image).decode()}
    return {}


def _errors(cell: Cell, incidents: list[Incident]) -> Iterator[_JupyterMessage]:
    """They follow the cell's other outputs, since in Jupyter an error ends its cell."""
    lines = cell.source.split("\n") if incidents else []
    for each in incidents:
        if each.error or each.kind in _STOPS:
            error = each.error or f"{_STOPS[each.kind]}: {pick(each.advice, 'en')}"
            name, _, value = error.partition(": ")
            line = f"----> {each.line} {lines[each.line - cell.first_line][:200]}"
            yield "error", {"ename": name, "evalue": value, "traceback": [line, "", error]}


def _as_stored(output: Any) -> Output:
    if output.output_type == "stream":
        return Output(output.name, output.text)
    if output.output_type == "error":
        return Output("error", output.traceback[-1], line=output.traceback[0])
    is_result = output.output_type == "execute_result"
    for kind in ("png", "jpeg"):
        if image := output.data.get(f"image/{kind}"):
            return Output(kind, image, is_result=is_result)
    return Output("value", output.data["text/plain"], output.data.get("text/html", ""), is_result)
