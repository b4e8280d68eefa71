"""A mistake in assignment.toml is answered with what to write."""

import msgspec
import pytest

from grader import assignment as spec
from grader.assignment import EXAMPLES, load_assignment
from grader.errors import InputError
from tests.support import make_course

SPEC = 'title = "t"\n[[exercise]]\nid = "f"\npoints = 6\n'


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (SPEC.replace("points", "Point"), "Write points = 5"),
        (SPEC.replace("points = 6", ""), "Write points = 5"),
        (SPEC.replace("[[exercise]]", "[exercise]"), "Write [[exercise]] above"),
        (SPEC + 'defines = "f"', 'Write defines = ["'),
        (SPEC + 'packages = ["numpy"]', "Move it above the first [section]"),
        ("memory_mb = 5\n" + SPEC, "Move it under [limits]"),
        (SPEC + '[deadline]\nat = "2027-03-15 23:59"', "with no quotes"),
        (SPEC + "[tables.a]\nrows = []", "Write rows = [["),
        (SPEC + "[limits]\ncpu = 1", "The keys there are: statement_seconds, "),
        (SPEC.replace('"t"', '{ kr = "t" }'), "{ ko = "),
    ],
)
def test_the_message_says_what_to_write(tmp_path, text, cure):
    with pytest.raises(InputError) as error:
        load_assignment(make_course(tmp_path, {"assignment.toml": text}), "demo")
    assert cure in str(error.value)


def test_every_key_has_an_example():
    sections = (spec.Spec, spec.Exercise, spec.Limits, spec.Deadline, spec.TableSpec)
    for section, examples in zip(sections, EXAMPLES.values(), strict=True):
        assert {each.encode_name for each in msgspec.structs.fields(section)} == set(examples)
