"""Whatever is done to a notebook's cells, each test gets a place and no answer is left out."""

import json
import random

import pytest

from grader.intake.details import cell_details
from grader.intake.main_file import open_submission
from grader.intake.submission import Submission
from grader.master.read import read_master
from grader.runner.places import Arranger
from grader.runner.written import WrittenAnswers
from tests.master.test_grading import NBGRADER, OTTER
from tests.masters import cell, master_file

ODD = [None, 7, "", [], {}, ["x"], {"a": None}, {"nbgrader": {"grade_id": []}}, {"tags": 3}]
TEXTS = ['"""', "assert (", "x = [", "![a](attachment:a)", "<img src=>", "\\", "del x", "%%bash"]


def arranged(master, cells):
    work = open_submission(Submission("s", {"lab.ipynb": master_file(cells)}), [])
    return Arranger(master).arrange(work, cell_details(work))


@pytest.mark.parametrize("cells", [NBGRADER, OTTER], ids=["nbgrader", "otter"])
@pytest.mark.parametrize("seed", range(3))
def test_any_damage(cells, seed):
    master, chance = read_master(master_file(cells), lambda _: None), random.Random(seed)
    for _ in range(15):
        copy = json.loads(master.reference())["cells"]
        for _ in range(chance.randrange(12)):
            at, to = chance.randrange(len(copy)), chance.randrange(len(copy))
            match chance.randrange(5):
                case 0:
                    copy.insert(to, copy.pop(at))
                case 1:
                    copy.insert(to, dict(copy[at]))
                case 2:
                    copy[at] = cell(chance.choice(["code", "markdown"]), chance.choice(TEXTS))
                case 3:
                    copy[at][chance.choice(["id", "metadata", "attachments"])] = chance.choice(ODD)
                case 4:
                    copy[at]["source"] = "".join([*copy[at]["source"], "\n", *copy[to]["source"]])
        arrangement = arranged(master, [*copy, cell("code", "own_work = 1")])
        assert arrangement.places.keys() == {test.place for test in master.tests}
        assert all(0 <= each <= len(arrangement.cells) for each in arrangement.places.values())
        assert any(each.source == "own_work = 1" for each in arrangement.cells)
        answers = WrittenAnswers(master, arrangement, arrangement.shown(arrangement.cells))
        numbers = {each.number for each in arrangement.work.cells}
        assert all(set(answers.code_of(each)) <= numbers for each in master.questions)


def test_ids_that_only_count_the_cells_are_not_trusted():
    numbered = [{**each, "id": str(at)} for at, each in enumerate(NBGRADER)]
    master = read_master(master_file(numbered), lambda _: None)
    copy = [cell("code", "assert own_check"), *json.loads(master.reference())["cells"]]
    copy = [{**each, "id": str(at), "metadata": {}} for at, each in enumerate(copy)]
    copy[4]["source"] = "def squares(n):\n    return []\nassert not squares(1)"
    assert arranged(master, copy).cells[4].source == copy[4]["source"]
