"""Which pairs come out on top, and which lines are marked."""

import ast
from random import Random

import pytest

from benchmarks.similarity import Disguiser, class_with_copies
from grader.assignment import load_assignment
from grader.authoring.release import any_release
from grader.similarity import MAX_STATEMENTS, compare
from tests.support import REPOSITORY, notebook, submission

NAMES = ["solve"]
WORK = """\
def solve(rows, limit):
    best = None
    seen = {}
    for index, row in enumerate(rows):
        key = tuple(sorted(row))[:7]
        if key in seen and index - seen[key] < limit:
            continue
        seen[key] = index
        total = spread(row, factor=3) / len(row)
        while total > limit ** 2:
            total -= limit % 13
        if best is None or total < best[0]:
            best = (total, index)
    return best[1] if best else -1


def spread(values, factor):
    low, high = min(values), max(values)
    return (high - low) * factor + values.count(low)
"""


def honest(number, lines=12):
    """Work that shares no statement with any other number's."""
    steps = "".join(f"    x = x * {number} + {1000 + line}\n" for line in range(lines))
    return f"def solve(x):\n{steps}    return x\n"


def among(others, given=None, top=20, **works):
    works |= {f"other{number}": honest(number) for number in range(others)}
    labelled = [(label, submission(label, work)) for label, work in works.items()]
    return compare(labelled, given or {}, NAMES, top)


def listed(found):
    return {pair.labels for pair in found.pairs}


def marked(pair, side):
    return {
        passage.listing.code.split("\n")[number - 1].strip()
        for passage in (passages[side] for passages in pair.passages)
        for span in passage.matching
        for number in span
    }


def test_ten_disguised_copies_are_the_top_ten_pairs_of_300(tmp_path):
    assignment = load_assignment(REPOSITORY, "perceptron")
    names = assignment.spec.names
    files, copies = class_with_copies(tmp_path, 300, names)
    works = [(student, submission(student, its)) for student, its in files.items()]
    assert listed(compare(works, any_release(assignment).files, names, 10)) == copies


HEAD, _, TAIL = WORK.partition("\n\n\n")
DISGUISES = {
    "names": WORK.replace("row", "r").replace("spread", "f").replace("factor", "k").replace("total", "sum"),
    "functions reordered": f"{TAIL}\n{HEAD}",
    "statements reordered": WORK.replace("best = None\n    seen = {}", "seen = {}\n    best = None"),
    "comments": WORK.replace(":\n    low", ":  # (it's\n    '''Doc.\n\nx = 1'''\n    low"),
    "spacing": WORK.replace("    ", "\t").replace(" = ", "=").replace("(row, ", "(\nrow,\n"),
    "joined lines": WORK.replace(":\n            continue", ": continue").replace("None\n    s", "None; s"),
    "annotations": WORK.replace("(rows, limit):", "(rows: list[int], limit: int = 3) -> int:"),
    "spelling": WORK.replace("total -= ", "total = total - ").replace("13", "13.0"),
    "dead code": WORK.replace("    seen = {}\n", "    seen = {}\n    unused = limit + 1\n"),
    "notebook": notebook("%matplotlib inline", TAIL, HEAD),
    "module": {"hw.py": f"from lib.util import *\n{HEAD}".encode(), "lib/util.py": TAIL.encode()},
}  # fmt: skip


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguise_hides_nothing(disguise):
    [pair] = among(10, a=WORK, b=DISGUISES[disguise]).pairs
    assert pair.labels == ("a", "b")
    assert pair.shares[0] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(10))
def test_all_disguises_together_hide_nothing(seed):
    copy = "\n".join(Disguiser(Random(seed), NAMES).disguise([HEAD, TAIL]))
    assert ast.dump(ast.parse(copy)) != ast.dump(ast.parse(WORK))
    [pair] = among(10, a=WORK, b=copy).pairs
    assert pair.shares[0] == pytest.approx(1)


@pytest.mark.parametrize("damage", [("in enumerate(rows):", "in enumerate(rows)"), ("best[1]", "(best[1]"), ("best = None", "best = '''None")])  # fmt: skip
def test_code_that_does_not_parse_is_compared(damage):
    [pair] = among(10, a=WORK, b=WORK.replace(*damage)).pairs
    assert pair.shares[0] > 0.6


def test_a_copied_part_is_marked_on_its_own_lines():
    own = honest(999).replace("solve", "mine")
    [pair] = among(100, a=WORK, b=f"\n\n# Mine.\n{own}\n{HEAD}").pairs
    assert marked(pair, 0) == marked(pair, 1) == set(map(str.strip, HEAD.split("\n")))
    assert max(pair.shares) < 1


def test_a_ring_of_five_is_not_common_code():
    for others in (7, 300):
        found = among(others, **dict.fromkeys("abcde", WORK))
        assert listed(found) == {(a, b) for a in "abcde" for b in "abcde" if a < b}


def test_one_copy_is_found_in_a_class_of_six():
    assert listed(among(4, a=WORK, b=WORK)) == {("a", "b")}


@pytest.mark.parametrize(("alike", "others"), [(6, 0), (20, 20), (100, 200)])
def test_code_common_to_the_class_accuses_nobody(alike, others):
    found = among(others, **{f"same{number}": WORK for number in range(alike)})
    assert (found.pairs, len(found.too_plain)) == ([], alike)


@pytest.mark.parametrize(
    "starter",
    [
        {"hw.py": WORK.encode()},
        {"hw.ipynb": notebook(HEAD, TAIL)},
        {"hw.ipynb": notebook(f"So:\n```python\n{WORK}```").replace(b'"code"', b'"markdown"')},
    ],
)
def test_given_code_is_left_out_even_if_only_two_kept_it(starter):
    assert among(10, starter, a=WORK + honest(98), b=WORK + honest(99)).pairs == []


def test_the_checker_is_left_out_even_if_it_is_from_an_earlier_release():
    release = any_release(load_assignment(REPOSITORY, "perceptron"))
    works = {
        label: {
            "hw.py": release.starters["perceptron_en.py"] + honest(number).encode(),
            release.checker_name: release.checker + WORK.replace("solve", "old").encode(),
        }
        for number, label in enumerate("ab", 98)
    }
    assert listed(among(10, **works)) == {("a", "b")}
    assert among(10, release.files, **works).pairs == []


def test_a_file_that_is_not_imported_is_left_out():
    lecture = WORK.replace("solve", "example").encode()
    a, b = ({"hw.py": honest(number).encode(), "lecture.py": lecture} for number in (98, 99))
    assert among(10, a=a, b=b).pairs == []


def test_unreadable_and_endless_work_is_named():
    found = among(3, pdf={"hw.pdf": b"%PDF-1.4"}, long="x = 1\n" * 3 + honest(9, MAX_STATEMENTS))
    assert (found.compared, found.unreadable, found.too_long) == (4, ["pdf"], ["long"])


def test_a_class_of_none_or_one_has_no_pairs():
    assert among(0).pairs == among(1).pairs == []


def test_any_text_is_read_and_matches_lie_within_it():
    pieces = [*"()[]{}'\"\\#:;=.,\n\n\n\t %!", '"""', "def ", "for ", " in ", "x", "é", "1e", "٣", "+="]  # fmt: skip
    random = Random(0)
    for _ in range(100):
        noise = WORK + "".join(random.choices(pieces, k=200))
        [pair] = among(4, a=noise, b=noise).pairs
        assert pair.shares == pytest.approx((1, 1))
        for passage, _ in pair.passages:
            assert {line for span in passage.matching for line in span} <= set(passage.lines)
            assert passage.lines[-1] <= len(passage.listing.code.split("\n"))
