"""nbclient as it comes, with a new kernel for each notebook. No tests and no pages."""

import json
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from benchmarks.contestants import Findings, serve


def run(notebooks: list[Path]) -> Findings:
    findings: Findings = {}
    for path in notebooks:
        executed = NotebookClient(nbformat.read(path, 4), allow_errors=True).execute()
        findings[path.stem] = {"lost": None, "has_plot": "image/png" in json.dumps(executed)}
    return findings


if __name__ == "__main__":
    serve(run)
