import copy
import json
import random
import re

import nbformat
import pytest

from grader.assignment import load_assignment
from grader.errors import InputError
from grader.master.model import cell_entry, notebook_file
from grader.master.read import read_master
from grader.master.source import MalformedMaster
from tests.masters import NBGRADER, OLD_OTTER, OTTER, block, cell, graded, master_file
from tests.support import make_course


def read(cells, **beside):
    return read_master(master_file(cells), lambda name: beside.get(name.partition(".")[0]))


def released(master):
    cells = (each for each in master.cells if each.starter is not None)
    return notebook_file(cell_entry(each, each.starter) for each in cells).decode()


def scheme(master):
    return {
        each.id: each.points if each.manual else [(it.points, it.hidden) for it in each.tests]
        for each in master.questions
    }


def question(*tests, config=""):
    return block("QUESTION", *block("TESTS", *tests), config=f"name: q\n{config}")


def worth(points):
    return cell("code", f'""" # BEGIN TEST CONFIG\npoints: {points}\n""" # END TEST CONFIG\n1')


@pytest.mark.parametrize("cells", [NBGRADER, OTTER, OLD_OTTER], ids=["nbgrader", "otter", "old"])
def test_nothing_secret_is_public_and_the_reference_has_the_answers(cells):
    master = read(cells)
    assert "secret" not in released(master) + repr(master.public())
    assert b"The secret reason" in master.reference()
    nbformat.validate(json.loads(released(master)))


def test_nbgrader():
    master = read(NBGRADER)
    assert scheme(master) == {
        "mean_test": [(0, False), (3, True)],
        "top-test": [(0, False), (2, True)],
        "why": 1,
        "draw": 2,
    }
    starters = {each.id: each.starter for each in master.cells}
    stub = "# YOUR CODE HERE\nraise NotImplementedError()"
    assert starters["mean"] == "def mean(values):\n    " + stub.replace("\n", "\n    ")
    assert (starters["top"], starters["why"]) == (stub, "YOUR ANSWER HERE")
    assert [each.answers for each in master.questions] == [
        ("mean",),
        ("top",),
        ("why",),
        ("draw", "drawing"),
    ]
    assert [points for _, points in master.questions[-1].rubric] == [1.5, 0.5]


def test_a_courses_own_markers_stub_and_header_are_used():
    config = b"""c = get_config()
c.ClearHiddenTests.begin_test_delimeter = "HIDE"
c.ClearHiddenTests.end_test_delimeter = "SHOW"
c.ClearSolutions.code_stub = {"python": "pass"}
c.IncludeHeaderFooter.header = "header.ipynb"
"""
    cells = [NBGRADER[4], graded("code", "t", "1\n# HIDE\nsecret\n# SHOW", grade=True, points=1)]
    master = read(cells, nbgrader_config=config, header=master_file([cell("code", "NAME = ''")]))
    assert [each.starter for each in master.cells] == ["NAME = ''", "pass", "1"]


@pytest.mark.parametrize(
    "text",
    [
        "# begin hidden tests\nsecret\n# end hidden tests",
        "# BEGIN HIDEN TESTS\nsecret\n# END HIDDEN TESTS",
    ],
)
def test_a_misspelt_marker_gives_nothing_away(text):
    assert "secret" not in released(read([graded("code", "t", text, grade=True, points=1)]))


def test_a_notebook_with_no_points_gets_one_for_each_tested_question():
    cells = [graded("code", name, "assert x", grade=True, points=0) for name in "ab"]
    assert scheme(read(cells)) == {"a": [(1, False)], "b": [(1, False)]}


def test_a_made_up_id_is_shown_as_the_heading_above_it():
    prose = cell("markdown", "# Lab\n## Sums\n```\n# a comment\n```")
    test = graded("code", "cell-0123456789abcdef", "assert x", grade=True, points=1)
    master = read([NBGRADER[3], prose, test])
    assert list(map(master.title_of, master.questions)) == ["mean_test", "(2) Sums"]


def test_otter():
    master = read(OTTER)
    assert scheme(master) == {"q1_a": [(1.5, False), (1.5, True), (2, False)], "q2": 2}
    assert [each.starter for each in master.cells] == [
        "seed = 7",
        "Double it.",
        "def double(x):\n    result, _ = ...\n    return ...",
        'grader.check("q1.a")',
        "Why?",
        "_Type your answer here, replacing this text._",
    ]
    last = master.tests[-1]
    assert (last.code, last.expected, last.failure_message) == (
        "double(-1) == -2",
        "True",
        "Mind the sign",
    )
    assert (master.seed, master.seed_variable) == (42, "seed")


def test_otters_older_format():
    master = read(OLD_OTTER)
    assert (scheme(master), master.seed) == ({"q1": [(1, False), (1, True)], "q2": 1}, 3)
    assert [each.starter for each in master.cells][:3] == [
        "Set `x`.",
        "x = ...",
        'grader.check("q1")',
    ]


def test_fenced_blocks_a_file_of_settings_and_tests_that_are_functions():
    cells = [
        cell("markdown", "```otter\n# ASSIGNMENT CONFIG\nconfig_file: ../all.yml\n```"),
        cell(
            "markdown",
            "Before\n```otter\n# BEGIN QUESTION\nname: q\n```\nAfter\n```otter\n# BEGIN TESTS\n```",
        ),
        cell("code", "def test_x(x):\n    assert x\n\ntest_x(x)  # IGNORE"),
        cell("raw", "# END TESTS"),
        cell("raw", "# END QUESTION"),
    ]
    master = read_master(master_file(cells), {"../all.yml": b"tests: {ok_format: false}"}.get)
    assert [each.starter for each in master.cells] == ["Before", "After", 'grader.check("q")']
    assert [(each.style, each.code) for each in master.tests] == [
        ("function", "def test_x(x):\n    assert x")
    ]


def test_a_solution_in_a_cell_of_its_own_is_withheld():
    cells = [
        cell("markdown", "```\nBEGIN QUESTION\nname: q\n```"),
        *(cell("code", each) for each in ("x = ...", "## Solution ##\nx = 2", "## Test ##\nx")),
        cell("code", "## solution ##\ny = 3"),
    ]
    answers = [(it.starter, it.solution) for it in read(cells).cells if it.role == "answer"]
    assert answers == [("x = ...", "x = 2"), ("...", "y = 3")]


@pytest.mark.parametrize(
    ("config", "own", "expected"),
    [
        ("", [None, None], [0.5, 0.5]),
        ("", [0, None], [0, 1]),
        ("", [2, None], [2, 0]),
        ("points: 4", [1, None, None], [1, 1.5, 1.5]),
        ("points: 4", [1, 1], [1, 1]),
        ("points: [3, 1]", [None, None], [3, 1]),
        ("points: {each: 2}", [None, None], [2, 2]),
    ],
)
def test_otters_rules_for_points(config, own, expected):
    tests = [worth("" if each is None else each) for each in own]
    assert [each.points for each in read(question(*tests, config=config)).tests] == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            [NBGRADER[3], graded("code", "a", "# BEGIN SOLUTION", solution=True)],
            "cell 2: BEGIN SOLUTION is never",
        ),
        ([NBGRADER[3], NBGRADER[3]], "cell 2: an earlier cell has the ID"),
        ([graded("code", "a", "", grade=True, points=-1)], "cell 1: its points are -1"),
        (
            [graded("code", "", "", grade=True, points=1)],
            "cell 1: it is graded, but has no grade_id",
        ),
        (question(worth(1))[:-1], "cell 1: this block is never closed"),
        (question(worth(1))[1:], "cell 1: no `# BEGIN QUESTION`"),
        (question(worth(1), config="points: [1"), "cell 1: its settings are not YAML"),
        (question(worth(3), config="points: 2"), "cell 1: its tests have 3 points"),
        (question(cell("code", "x ==")), "cell 3: this test is not Python"),
        (question(cell("markdown", "x")), "cell 3: only code cells"),
        ([cell("code", "x = 1")], "no graded nbgrader cell and no Otter question"),
    ],
)
def test_a_malformed_master_names_the_cell(cells, message):
    with pytest.raises(MalformedMaster, match=re.escape(message)):
        read(cells)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp949"])
def test_the_encoding_and_the_line_ends_make_no_difference(encoding):
    text = master_file(NBGRADER).decode().replace("\\n", "\\r\\n").replace("\n", "\r\n")
    assert read_master(text.encode(encoding), {}.get) == read(NBGRADER)


def test_the_spec_takes_its_exercises_from_the_master_and_may_add_to_them(tmp_path):
    def load(more):
        spec = f'title = "T"\n[notebook]\nmaster = "hw.ipynb"\ngiven = ["*"]\n{more}'
        files = {"assignment.toml": spec, "hw.ipynb": master_file(OTTER).decode(), "a/b.csv": "1"}
        return load_assignment(make_course(tmp_path, files), "demo")

    assignment = load('[[exercise]]\nid = "q2"\nextra_credit = true')
    assert [(each.id, each.names) for each in assignment.spec.exercises] == [
        ("q1_a", ["double"]),
        ("q2", []),
    ]
    assert (assignment.spec.max_score, list(assignment.data_files())) == (5, ["a/b.csv"])
    with pytest.raises(InputError, match="no question 'q9'"):
        load('[[exercise]]\nid = "q9"')
    with pytest.raises(InputError, match="the notebook decides `points`"):
        load('[[exercise]]\nid = "q2"\npoints = 9')


ODD_VALUES = [None, True, -1, 1e999, "", "x", "\ud800", [], [None], {}, {"a": []}]
ODD_LINES = [
    *(f"# {edge} {name}" for edge in ("BEGIN", "END") for name in ("SOLUTION", "HIDDEN TESTS", "IGNORE", "TESTS")),
    *(f"{key}: {value}" for key in ("name", "points", "seed", "generate", "files", "tests", "manual") for value in ("[]", "{}", "[~]", "{each: x}", ".nan", "2027-13-45", "*a", "!!python/none x")),
    *("```", "```otter", '""" # BEGIN TEST CONFIG', "### AUTOTEST", "\0", "(" * 300),
]  # fmt: skip


def damage(cells, generator):
    entry = generator.choice(cells)
    match generator.randrange(5):
        case 0:
            cells.remove(entry)
        case 1:
            cells.insert(generator.randrange(len(cells)), copy.deepcopy(entry))
        case 2:
            inner = isinstance(entry["metadata"], dict) and entry["metadata"].get("nbgrader")
            target = inner if isinstance(inner, dict) and generator.random() < 0.7 else entry
            target[generator.choice([*target, "id"])] = generator.choice(ODD_VALUES)
        case kind:
            lines = str(entry["source"]).split("\n")
            at = generator.randrange(len(lines) + 1)
            lines[at : at + (kind == 3)] = [generator.choice(ODD_LINES)]
            entry["source"] = "\n".join(lines)


def test_a_damaged_master_is_read_soundly_or_refused_in_one_line(runs=600):
    generator, outcomes = random.Random(16), set()
    for _ in range(runs):
        cells = copy.deepcopy(generator.choice([NBGRADER, OTTER, OLD_OTTER]))
        for _ in range(generator.randint(1, 3)):
            damage(cells, generator)
        try:
            master = read_master(json.dumps({"cells": cells}).encode(), {}.get)
        except MalformedMaster as error:
            assert "\n" not in str(error)
            outcomes.add("refused")
            continue
        outcomes.add("read")
        ids = [each["id"] for each in json.loads(master.reference())["cells"]]
        assert len(set(ids)) == len(ids) and all(re.fullmatch(r"[\w-]{1,64}", each) for each in ids)
        assert {each.place for each in master.tests} <= {each.id for each in master.cells}
        assert sum(each.points for each in master.questions) > 0
        for each in (it for it in master.questions if not it.manual):
            assert sum(test.points for test in each.tests) == pytest.approx(each.points, abs=1e-4)
    assert outcomes == {"read", "refused"}
