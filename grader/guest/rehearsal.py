"""Use each library once before the fork, so that no sandbox pays for lazy imports and empty caches.

A rehearsal leaves nothing that student code would notice: no setting, figure or thread.
"""

import io
import sys
from collections.abc import Callable
from typing import Any

from grader.guest.ipython import Shell

_TABLE = "day,word,x,y\n2000-01-01,a,1.5,1\n2000-01-02,b,2.5,0"


class Rehearsal:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._to_come: dict[str, Callable[[Any], None]] = {
            "pandas": self._pandas,
            "matplotlib.pyplot": self._pyplot,
            "seaborn": self._seaborn,
            "sklearn": self._sklearn,
            "torch": self._torch,
            "torch._dynamo": self._torch_optimizers,
            "sympy": self._sympy,
        }

    def catch_up(self) -> None:
        """Rehearse the libraries that have been imported since the last call."""
        for name in [name for name in self._to_come if name in sys.modules]:
            self._to_come.pop(name)(sys.modules[name])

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

    def _seaborn(self, seaborn: Any) -> None:
        seaborn.scatterplot(_table(), x="x", y="y", hue="word")
        self._shell.console.show_figures()

    def _sklearn(self, sklearn: Any) -> None:
        if "pandas" in sys.modules:
            table, model = _table(), sklearn.base.BaseEstimator()
            sklearn.utils.validation.check_X_y(table[["x"]], table["y"], estimator=model)

    def _torch(self, torch: Any) -> None:
        # No backward pass, after which torch may refuse to do one in a fork.
        self._shell.show(torch.nn.Linear(2, 2)(torch.ones(1, 2)).relu().mean())
        torch.manual_seed(0)

    def _torch_optimizers(self, _dynamo: Any) -> None:
        torch = sys.modules["torch"]
        weight = torch.ones(1, requires_grad=True)
        weight.grad = torch.ones(1)
        torch.optim.Adam([weight]).step()

    def _sympy(self, sympy: Any) -> None:
        x = sympy.Symbol("x")
        self._shell.show(sympy.simplify(sympy.solve(x**2 - 2, x)[0] + x))


def _table() -> Any:
    return sys.modules["pandas"].read_csv(io.StringIO(_TABLE))
