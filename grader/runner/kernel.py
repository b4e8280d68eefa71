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
from grader.wire.protocol import Shown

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


class _Client(NotebookClient):
    def output(
        self, outs: list[Any], msg: Message, display_id: str | None, cell_index: int
    ) -> None:
        """Checking our own messages against the notebook schema would cost more than the cells."""
        outs.append(msg["content"]["output"])


def execute(
    sources: list[str], run_cell: Callable[[int], list[Shown]], loop: asyncio.AbstractEventLoop
) -> list[list[Output]]:
    """Have nbclient run the cells in order, and return the outputs that it leaves in each."""
    cells = [
        NotebookNode(cell_type="code", source=source, metadata={}, outputs=[]) for source in sources
    ]
    client = _Client(NotebookNode(cells=cells, metadata={}), record_timing=False)

    async def run_cells() -> None:
        for index, cell in enumerate(cells):
            client.kc = _KernelClient(lambda index=index: run_cell(index))  # type: ignore[assignment,misc]
            await client.async_execute_cell(cell, index)

    loop.run_until_complete(run_cells())
    return [cell.outputs for cell in cells]


def _message(kind: str, **content: object) -> Message:
    return {
        "msg_type": kind,
        "parent_header": _REQUEST,
        "content": content,
    }


def _as_message(shown: Shown) -> Message | None:
    if shown.kind == "clear":
        return _message("clear_output", wait=False)
    if shown.kind not in _SIGNATURES:
        return _message("display_data", output=Output(shown.kind, shown.text))
    if shown.image.startswith(_SIGNATURES[shown.kind]):
        return _message(
            "display_data", output=Output(shown.kind, base64.b64encode(shown.image).decode())
        )
    return None
