"""Use each library once before the fork, so that no sandbox pays for lazy imports and empty caches.

A rehearsal leaves nothing that student code would notice: no setting, figure or thread.
"""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from grader.guest.ipython import Shell

_TABLE = "day,word,x,y\n2000-01-01,a,1.5,1\n2000-01-02,b,2.5,0"


class Rehearsal:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._to_come: dict[tuple[str, ...], Callable[..., None]] = {
            ("pandas",): self._pandas,
            ("matplotlib.pyplot",): self._pyplot,
            ("seaborn", "pandas"): self._seaborn,
            ("sklearn", "pandas"): self._sklearn,
            ("torch",): self._torch,
            ("torch", "torch._dynamo"): self._torch_optimizers,
            ("sympy", "sympy.physics.units"): self._sympy,  # torch imports sympy, but not that.
        }

    def catch_up(self) -> None:
        """Rehearse the libraries that have been imported since the last call."""
        for names in [each for each in self._to_come if sys.modules.keys() >= set(each)]:
            with suppress(Exception):  # With another version of a library, only time is lost.
                self._to_come.pop(names)(*(sys.modules[name] for name in names))

    def _pandas(self, pandas: Any) -> None:
        table = pandas.read_csv(io.StringIO(_TABLE), parse_dates=["day"])
        self._shell.show(table)
        self._shell.show(table.describe())
        self._shell.show(table.dropna().groupby("word")["x"].mean().sort_values())
        table.merge(table, on="word").to_dict()

    def _pyplot(self, pyplot: Any) -> None:
        pyplot.scatter([0, 1], [0, 1], c=[0, 1], label="점")
        pyplot.plot([0, 1], [1, 0], "r--", label="line")
        pyplot.title("가 title")
        pyplot.legend()
        self._shell.console.show_figures()

    def _seaborn(self, seaborn: Any, pandas: Any) -> None:
        table = pandas.read_csv(io.StringIO(_TABLE))
        seaborn.scatterplot(data=table, x="x", y="y", hue="word")
        self._shell.console.show_figures()

    def _sklearn(self, sklearn: Any, pandas: Any) -> None:
        table = pandas.read_csv(io.StringIO(_TABLE))
        sklearn.utils.validation.check_X_y(table[["x"]], table["y"])

    def _torch(self, torch: Any) -> None:
        # No backward pass, after which torch may refuse to do one in a fork.
        self._shell.show(torch.nn.Linear(2, 2)(torch.ones(1, 2)).relu().mean())
        torch.manual_seed(0)

    def _torch_optimizers(self, torch: Any, _dynamo: Any) -> None:
        weight = torch.ones(1, requires_grad=True)
        weight.grad = torch.ones(1)
        torch.optim.Adam([weight]).step()

    def _sympy(self, sympy: Any, _units: Any) -> None:
        x = sympy.Symbol("x")
        self._shell.show(sympy.simplify(sympy.solve(x**2 - 2, x)[0] + x))
