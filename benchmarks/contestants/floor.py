"""The students' own code and nothing else: plain `exec`, forked from a warm process."""

import gc
import io
import json
import os
from contextlib import redirect_stdout, suppress
from pathlib import Path

import matplotlib
from matplotlib import pyplot

from benchmarks.contestants import Findings, serve

rendered: list[bytes] = []


def show() -> None:
    """Renders as a notebook does."""
    picture = io.BytesIO()
    pyplot.savefig(picture, format="png", bbox_inches="tight")
    pyplot.close("all")
    rendered.append(picture.getvalue())


def run(notebooks: list[Path]) -> Findings:
    findings: Findings = {}
    for path in notebooks:
        if not (pid := os.fork()):
            try:
                _execute(path)
            finally:
                os._exit(len(rendered))
        plots = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        findings[path.stem] = {"lost": None, "has_plot": plots > 0}
    return findings


def _execute(path: Path) -> None:
    names = {"__name__": "__main__"}
    with redirect_stdout(io.StringIO()):
        for cell in json.loads(path.read_bytes())["cells"]:
            if cell["cell_type"] == "code":
                with suppress(Exception):
                    exec("".join(cell["source"]), names)


if __name__ == "__main__":
    matplotlib.use("agg")
    vars(pyplot)["show"] = show
    pyplot.plot([0, 1], label="Loads the fonts, once.")
    pyplot.legend()
    show()
    rendered.clear()
    gc.freeze()
    serve(run)
