"""The notebook, or other Python session, that the student is working in."""

import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from grader.checker.cells import read_bytes
from grader.checker.problem import CheckerError
from grader.guest.snapshots import GlobalSnapshots
from grader.messages import say
from grader.results import Cell


class Session:
    """Follows the cells as they run, as the grader will."""

    def __init__(self) -> None:
        self.shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self.namespace: dict[str, Any] = (
            self.shell.user_ns if self.shell else vars(sys.modules["__main__"])
        )
        self.definitions = GlobalSnapshots(self.namespace)
        self._sources: dict[str, str] = {}
        if self.shell:
            self._sources = {each: each for each in self.shell.history_manager.input_hist_raw[:-1]}
            self._record_definitions()
            self.shell.events.register("pre_run_cell", self._record_source)
            self.shell.events.register("post_run_cell", self._record_definitions)

    @property
    def cells(self) -> list[Cell]:
        return [Cell(number, "code", each) for number, each in enumerate(self._sources.values(), 1)]

    def saved(self) -> tuple[str, bytes]:
        """The name and content of the file that is open."""
        if "google.colab" in sys.modules:  # Its notebooks are on no disk that the kernel sees.
            message = sys.modules["google.colab"]._message
            document = message.blocking_request("get_ipynb", request="", timeout_sec=60)["ipynb"]
            return "notebook.ipynb", json.dumps(document).encode()
        known = [self.namespace.get(name) for name in ("__vsc_ipynb_file__", "__file__")]
        for name in filter(None, (*known, os.environ.get("JPY_SESSION_NAME"))):
            for file in (Path(name), Path(Path(name).name)):
                if file.is_file():
                    return file.name, read_bytes(file)
        raise CheckerError(say("checker.which_file"))

    def _record_source(self, cell: Any) -> None:
        """Where the editor names its cells, one that is run again replaces its earlier text."""
        self._sources[getattr(cell, "cell_id", None) or cell.raw_cell] = cell.raw_cell

    def _record_definitions(self, _result: object = None) -> None:
        self.definitions.record([name for name in self.namespace if not name.startswith("_")])
        self.definitions.end_cell()


@cache
def current() -> Session:
    return Session()
