"""Tests whose expected values come from the reference solution.

These are nbgrader's `### AUTOTEST x` lines, and Otter's tests that were saved with no output.
The reference runs in a sandbox, as a notebook that prints those values. This happens whenever the
tests are loaded, so that nothing has to be made again after the master is edited.
"""

import json
import re
from dataclasses import replace
from hashlib import sha1
from itertools import count
from typing import Any

from grader.master.model import CellTest, Master, new_entry, notebook_file
from grader.master.source import Beside, SourceCell, as_mapping, read_yaml
from grader.notebooks import source_text

_LINE = re.compile(r"(?m)^[ \t]*#(?P<before>.*?)AUTOTEST(?P<snippets>.*)")
_NUMBERED = re.compile(r"(?m)^### (?P<hashed>HASHED )?AUTOTEST\[(?P<key>[\d.]+)\] (?P<snippets>.*)")
_MARK = "autotest values: "
_BY_DEFAULT = [
    {"test": "type({{snippet}})", "fail": "{{snippet}} has the wrong type"},
    {"test": "{{snippet}}", "fail": "{{snippet}} has the wrong value"},
]
_RECORDER = """
def _record_autotest(key, snippets, config={config!r}):
    import json, re
    from IPython.lib.pretty import pretty

    def fill(template, snippet):
        return re.sub(r"{{{{ *snippet *}}}}", lambda _: snippet, str(template))

    exec(config["setup"], globals())
    found = []
    for snippet in filter(None, map(str.strip, snippets.split(";"))):
        kind = pretty(eval(fill(config["dispatch"], snippet), globals())).strip("'\\"")
        for each in config["templates"].get(kind) or config["templates"]["default"]:
            code = fill(config["normalize"], fill(each["test"], snippet))
            found.append([code, str(eval(code, globals())), fill(each["fail"], snippet)])
    print("\\n{mark}" + json.dumps([key, found]))

def _record_output(key, code):
    import ast, contextlib, io, json, sys
    from unittest.mock import patch

    names, shown = dict(globals()), io.StringIO()
    with contextlib.redirect_stdout(shown), patch.object(sys, "displayhook", sys.__displayhook__):
        exec(compile(ast.Interactive(ast.parse(code).body), "test", "single"), names)
    print("\\n{mark}" + json.dumps([key, shown.getvalue()]))
"""


def numbered(cell: SourceCell) -> str:
    """Its text with a key in each autotest, since one line may come twice with different values."""
    numbers = count(1)

    def with_key(line: re.Match[str]) -> str:
        hashed = "HASHED " * ("HASHED" in line["before"])
        return f"### {hashed}AUTOTEST[{cell.number}.{next(numbers)}] {line['snippets'].strip()}"

    return _LINE.sub(with_key, cell.text)


def read_config(beside: Beside, cell: SourceCell) -> dict[str, Any]:
    """What we use of autotests.yml. Its ways to hash and to compare would change no verdict."""
    by_kernel = read_yaml(source_text(beside("autotests.yml") or b""), cell)
    given = as_mapping(by_kernel.get("python3") or by_kernel.get("python"))
    usual = {"setup": "", "dispatch": "type({{snippet}})", "normalize": "str({{snippet}})"}
    templates = {"default": _BY_DEFAULT} | as_mapping(given.get("templates"))
    return {key: str(given.get(key) or usual[key]) for key in usual} | {"templates": templates}


def probe(master: Master) -> bytes:
    """The reference with its test cells, which print the value of each autotest."""
    whole = {test.place: test.code for test in master.tests if test.style == "cell"}
    unsaved = [test for test in master.tests if test.id in master.unsaved]
    sources = [_RECORDER.format(config=master.autotests, mark=_MARK)]
    for cell in (each for each in master.cells if each.kind == "code"):
        calls = (f"_record_output({it.id!r}, {it.code!r})" for it in unsaved if it.place == cell.id)
        code = whole.get(cell.id, "\n".join(calls) if cell.role == "test" else cell.solution)
        sources.append(
            _NUMBERED.sub(lambda it: f"_record_autotest({it['key']!r}, {it['snippets']!r})", code)
        )
    return notebook_file(new_entry(f"cell-{n}", "code", each) for n, each in enumerate(sources))


def with_values(master: Master, printed: str) -> Master:
    """`printed` is the probe's output. Raises ValueError for an autotest that gave no value."""
    lines = (each for each in printed.split("\n") if each.startswith(_MARK))
    values = dict(json.loads(each.removeprefix(_MARK)) for each in lines)

    def asserts(line: re.Match[str]) -> str:
        if line["key"] not in values:
            raise ValueError(
                f"cell {line['key'].partition('.')[0]}: the reference solution gives no value for "
                f"the autotest of `{line['snippets']}`. Run the notebook to see why"
            )
        code = [master.autotests["setup"], "import hashlib" * bool(line["hashed"])]
        for expression, value, message in values[line["key"]]:
            expression = expression if expression.startswith("str(") else f"str({expression})"
            if line["hashed"]:
                expression = f"hashlib.sha1(({expression} + {line['key']!r}).encode()).hexdigest()"
                value = sha1((value + line["key"]).encode()).hexdigest()
            code.append(f"assert {expression} == {value!r}, {message!r}")
        return "\n".join(filter(None, code))

    def filled(text: str) -> str:
        return _NUMBERED.sub(asserts, text)

    def completed(test: CellTest) -> CellTest:
        if test.id not in master.unsaved:
            return replace(test, code=filled(test.code))
        # No author wants False, so a wrong solution must not make it the right output.
        shown = re.sub(r"\A(np\.)?False_?\n\Z", "True", values.get(test.id, "True"))
        return replace(test, expected=shown)

    cells = (
        replace(each, solution=filled(each.solution), starter=each.starter and filled(each.starter))
        for each in master.cells
    )
    return replace(master.with_tests(completed), cells=tuple(cells), autotests={}, unsaved=())
