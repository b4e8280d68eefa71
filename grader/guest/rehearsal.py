"""Use each library once before the fork, so that no sandbox pays for lazy imports and empty caches.

A rehearsal leaves nothing that student code would notice: no setting, figure or thread.
"""

import io
import sys
from collections.abc import Callable
from typing import Any

from grader.guest.ipython import Shell


class Rehearsal:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._to_come: dict[str, Callable[[Any], None]] = {
            "pandas": self._pandas,
            "matplotlib.pyplot": self._pyplot,
        }

    def catch_up(self) -> None:
        """Rehearse the libraries that have been imported since the last call."""
        for name in [name for name in self._to_come if name in sys.modules]:
            self._to_come.pop(name)(sys.modules[name])

    def _pandas(self, pandas: Any) -> None:
        self._shell.show(pandas.read_csv(io.StringIO("number,word\n1.5,a")))

    def _pyplot(self, pyplot: Any) -> None:
        pyplot.scatter([0, 1], [0, 1], c=[0, 1], label="점")
        pyplot.plot([0, 1], [1, 0], "r--", label="line")
        pyplot.title("가 title")
        pyplot.legend()
        self._shell.console.show_figures()
