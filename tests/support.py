"""What tests share: running the real command, and making notebooks."""

import json
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
GRADER = str(Path(sys.executable).with_name("grader"))


def run_grader(*arguments, cwd=REPOSITORY, **options):
    return subprocess.run(
        [GRADER, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
        **options,
    )


def notebook(*sources):
    cells = [
        {
            "cell_type": "code",
            "metadata": {},
            "execution_count": None,
            "outputs": [],
            "source": each,
        }
        for each in sources
    ]
    document = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    return json.dumps(document, ensure_ascii=False).encode()
