"""The first cell of a release, which loads the checker. Grading knows it as one of staff's."""

import json
import re

from grader.master.model import Master
from grader.messages import Text, pick, say
from grader.source import without_strings_and_comments

# A single statement, so that tests of a student's source can find it and leave it out.
_SET_UP = """\
# {title}
try:
    import os
    import sys

{colab}    from {module} import set_up

    check, submit = set_up("{language}")
except ImportError:
    check = submit = lambda *_, **__: None
    if "GRADER_SANDBOX" not in os.environ:
        print({no_checker})"""
_COLAB = """\
    if "google.colab" in sys.modules and not os.path.exists("{module}.py"):
        print({upload})
        sys.modules["google.colab"].files.upload()
"""
# Otter's masters speak of `grader.check` in their text, and some call it in their own cells.
_GRADER_OBJECT = """


class grader:
    check, check_all, submit = check, check, submit
    export = staticmethod(lambda *_, **__: check())"""


def checker_module(assignment: str) -> str:
    return "check_" + re.sub(r"\W", "_", assignment)


def set_up_code(checker: str, language: str, *, for_colab: bool) -> str:
    def literal(text: Text) -> str:
        return json.dumps(pick(text, language), ensure_ascii=False)

    upload = literal(say("release.upload", checker=f"{checker}.py"))
    code = _SET_UP.format(
        title=pick(say("release.set_up"), language),
        colab=_COLAB.format(module=checker, upload=upload) if for_colab else "",
        module=checker,
        language=language,
        no_checker=literal(say("release.no_checker", checker=f"{checker}.py")),
    )
    return code if for_colab else code.replace("import sys\n", "")


def master_set_up(master: Master, checker: str, language: str) -> str:
    needs_object = takes_our_names(master) or master.dialect == "otter"
    return set_up_code(checker, language, for_colab=True) + _GRADER_OBJECT * needs_object


def takes_our_names(master: Master) -> bool:
    """Whether the notebook wants the name `check` or `submit` for something of its own."""
    code = "\n".join(cell.solution for cell in master.cells if cell.kind == "code")
    return bool(re.search(r"(?<![\w.])(check|submit)\b", without_strings_and_comments(code)))
