"""Follow docs/author.md by its own code blocks."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.support import GRADER, REPOSITORY

BLOCK = re.compile(r"(?P<lead>[^\n]*)\n\n```(?P<kind>\w+)\n(?P<body>.*?)```(?=\n)", re.DOTALL)


def test_the_guide_works_step_by_step(tmp_path):
    environment = os.environ | {"PATH": f"{Path(GRADER).parent}{os.pathsep}{os.environ['PATH']}"}
    folder, output = tmp_path, ""
    for block in BLOCK.finditer((REPOSITORY / "docs/author.md").read_text("utf-8")):
        if block["kind"] == "sh":
            done = subprocess.run(
                ["sh", "-ec", f"{block['body']}pwd"],
                cwd=folder,
                env=environment,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stdout + done.stderr
            output, folder = done.stdout, Path(done.stdout.splitlines()[-1])
        elif block["kind"] == "text":
            assert set(block["body"].splitlines()) - {"..."} <= set(output.splitlines()), output
        else:
            path = folder / re.search(r"`(.+?)`", block["lead"])[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            before = path.read_text("utf-8") + "\n\n" if "Add to" in block["lead"] else ""
            path.write_text(before + block["body"], "utf-8")

    results = json.loads((folder / "build/words/results.json").read_text("utf-8"))
    assert [(each["id"], each["score"]) for each in results["students"]] == [("20260001", 8)]
    assert (folder / "build/words/feedback/20260001.html").is_file()


def test_the_reference_names_every_key_of_the_spec():
    from grader.assignment import SpecSection

    page = (REPOSITORY / "docs/spec.md").read_text("utf-8")
    keys = {key for kind in SpecSection.__subclasses__() for key in kind.__struct_encode_fields__}
    assert {key for key in keys if not re.search(rf"[`\[ ]{key}(`|\]|\.| =)", page)} == set()
