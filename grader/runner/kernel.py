"""As much of a Jupyter kernel client as nbclient needs, over a sandbox's channel.

The sandbox does not speak Jupyter's protocol. The messages that nbclient sees are made here, on the
trusted side, from bounded parts.
"""

import asyncio
import base64
from collections import deque
from collections.abc import Callable
from typing import Any

from nbclient import NotebookClient
from nbformat import NotebookNode

from grader.results import Output
from grader.sandbox.protocol import Shown

Message = dict[str, Any]

_SIGNATURES = {"png": b"\x89PNG\r\n\x1a\n", "jpeg": b"\xff\xd8\xff"}
_REQUEST = {"msg_id": "cell"}


class _Queue(deque[Message]):
    def get_msg(self, timeout: float | None) -> Message:
        return self.popleft()


class _KernelClient:
    def __init__(self, run_cell: Callable[[], list[Shown]]) -> None:
        self._run_cell = run_cell
        self.iopub_channel = _Queue()
        self.shell_channel = _Queue()

    def execute(self, source: str, **_: bool) -> str:
        self.iopub_channel.extend(filter(None, map(_as_message, self._run_cell())))
        self.iopub_channel.append(_message("status", execution_state="idle"))
        self.shell_channel.append(_message("execute_reply", status="ok"))
        return _REQUEST["msg_id"]

    def is_alive(self) -> bool:
        return True  # Or `execute` would have raised.


def execute(
    sources: list[str], run_cell: Callable[[int], list[Shown]], loop: asyncio.AbstractEventLoop
) -> list[list[Output]]:
    """Have nbclient run the cells in order, and return the outputs that it leaves in each."""
    cells = [
        NotebookNode(cell_type="code", source=source, metadata={}, outputs=[]) for source in sources
    ]
    client = NotebookClient(NotebookNode(cells=cells, metadata={}), record_timing=False)

    async def run_cells() -> None:
        for index, cell in enumerate(cells):
            client.kc = _KernelClient(lambda index=index: run_cell(index))  # type: ignore[assignment,misc]
            await client.async_execute_cell(cell, index)

    loop.run_until_complete(run_cells())
    return [list(map(_as_output, cell.outputs)) for cell in cells]


def _message(kind: str, **content: object) -> Message:
    return {
        "msg_type": kind,
        "header": {"msg_type": kind},
        "parent_header": _REQUEST,
        "content": content,
    }


def _as_message(shown: Shown) -> Message | None:
    if shown.kind == "clear":
        return _message("clear_output", wait=False)
    if shown.kind in ("stdout", "stderr"):
        return _message("stream", name=shown.kind, text=shown.text)
    if shown.kind == "value":
        return _message("display_data", data={"text/plain": shown.text}, metadata={})
    if not shown.image.startswith(_SIGNATURES[shown.kind]):
        return None
    data = {f"image/{shown.kind}": base64.b64encode(shown.image).decode()}
    return _message("display_data", data=data, metadata={})


def _as_output(output: NotebookNode) -> Output:
    if output.output_type == "stream":
        return Output(output.name, output.text)
    ((media_type, content),) = output.data.items()
    kind: Any = "value" if media_type == "text/plain" else media_type.removeprefix("image/")
    return Output(kind, content)
