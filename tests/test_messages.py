"""Every message exists in every language, and the catalogue and the code agree."""

import ast
import re
from string import Formatter

import jinja2
import pytest

from grader.messages import LANGUAGES, catalogue
from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "grader"
MESSAGES = {
    f"{path.stem}.{name}": text
    for path in (PACKAGE / "messages").glob("*.toml")
    for name, text in catalogue(path.stem).items()
}
TEMPLATES = list(PACKAGE.rglob("*.html"))


def fields(words):
    return {name for _, name, _, _ in Formatter().parse(words) if name is not None}


def calls_in_code(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "say":
            key = node.args[0]
            for choice in (key.body, key.orelse) if isinstance(key, ast.IfExp) else (key,):
                if isinstance(choice, ast.Constant):
                    yield choice.value, {keyword.arg for keyword in node.keywords}


def calls_in_template(path):
    for node in jinja2.Environment().parse(path.read_text("utf-8")).find_all(jinja2.nodes.Call):
        if getattr(node.node, "name", "") == "say" and isinstance(node.args[0], jinja2.nodes.Const):
            given = {keyword.key for keyword in node.kwargs}
            yield node.args[0].value, given | ({None} if node.dyn_kwargs else set())


@pytest.fixture(scope="module")
def calls():
    """Each key with the names of the values given for it. None stands for `**values`."""
    found = [call for path in PACKAGE.rglob("*.py") for call in calls_in_code(path)]
    return found + [call for path in TEMPLATES for call in calls_in_template(path)]


def test_every_message_is_in_every_language():
    lacking = [
        key
        for key, text in MESSAGES.items()
        if set(text) != set(LANGUAGES) or not all(map(str.strip, text.values()))
    ]
    assert lacking == []


def test_translations_have_the_same_fields():
    assert [key for key, text in MESSAGES.items() if fields(text["ko"]) != fields(text["en"])] == []


def test_no_sentence_is_left_untranslated():
    copied = [
        key
        for key, text in MESSAGES.items()
        if re.search(r"[a-z]+ [a-z]+ [a-z]+", text["ko"]) and not re.search("[가-힣]", text["ko"])
    ]
    assert copied == []


def test_every_key_that_is_used_exists(calls):
    assert len(calls) > 100
    assert {key for key, _ in calls} - set(MESSAGES) == set()


def test_every_field_is_given_a_value(calls):
    unfilled = [
        key for key, given in calls if None not in given and fields(MESSAGES[key]["en"]) - given
    ]
    assert unfilled == []


def test_every_key_is_used():
    sources = "".join(path.read_text("utf-8") for path in [*PACKAGE.rglob("*.py"), *TEMPLATES])
    said = re.findall(r"""(?=["'](\w+\.\w+)["'])""", sources)
    looked_up = map(".".join, re.findall(r'catalogue\("(\w+)"\)\["(\w+)"\]', sources))
    assert {key.removesuffix("_in_browser") for key in MESSAGES} - {*said, *looked_up} == set()


def test_a_message_that_sends_staff_to_a_command_has_a_twin_for_the_browser():
    commands = re.compile("`grader (?!doctor)")
    twins = [f"{key}_in_browser" for key, text in MESSAGES.items() if commands.search(text["en"])]
    assert twins == [key for key in MESSAGES if key.endswith("_in_browser")]
