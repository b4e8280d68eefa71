import ast

from grader.assignment import load_assignment
from grader.authoring.mutants import mutants_of
from grader.authoring.solutions import Solution
from tests.support import REPOSITORY, make_course, notebook, run_grader

SPEC = """
    title = "Demo"
    [[exercise]]
    id = "total"
    points = 2
    defines = ["total(n)"]
"""
SOLUTION = """
    def total(n):
        result = 0
        while n > 0:
            result += n
            n -= 1
        return result
"""
TESTS = '''
    import pytest
    pytestmark = pytest.mark.exercise("total")

    def test_four(student):
        """Up to four."""
        assert student.total(4) == 10
'''


def verify(course, files):
    given = {"assignment.toml": SPEC, "solution.py": SOLUTION, "test_public.py": TESTS}
    done = run_grader("verify", "demo", "--jobs=1", cwd=make_course(course, given | files))
    failed = [line[7:] for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert done.returncode == bool(failed), done.stderr
    return failed, done.stdout


def test_perceptron_verifies_and_only_right_answers_survive():
    done = run_grader("verify", "perceptron", "--jobs=1")
    assert done.returncode == 0, done.stdout + done.stderr
    survivors = [line.split(": ", 1)[1] for line in done.stdout.splitlines() if ", line " in line]
    assert {each for each in survivors if " > " not in each or ">=" not in each} == {
        "`1.9 * x1 - 0.2 * x2` -> `1.9 * x1 + 0.2 * x2`",  # Other weights for table 3.
        "`0.2` -> `-0.2`",
        "`1` -> `-1`",  # X.shape[-1]
        "`True` -> `False`",  # zip's `strict`
        "`break` dropped",  # Further passes change nothing.
    }


def test_a_wrong_notebook_a_free_point_and_a_leak_each_fail_their_proof(tmp_path):
    free = '''
    def test_no_numpy(submission):
        """No numpy."""
        assert "numpy" not in submission.imports
    '''
    (tmp_path / "solutions/demo").mkdir(parents=True)
    (tmp_path / "solutions/demo/solution.ipynb").write_bytes(notebook("total = lambda n: n"))
    failed, report = verify(tmp_path, {"test_public.py": TESTS + free, "data/old.txt": SOLUTION})
    assert failed == [
        "The solution scores full marks",
        "The untouched handout scores 0",
        "The release holds nothing hidden",
    ]
    assert "solution.ipynb, exercise 'total': test_public.py::test_four" in report
    assert "test_no_numpy passes with no answer" in report
    assert "data/old.txt holds the solution's total" in report


def test_unsound_tests_each_fail_their_proof_though_mutants_loop_for_ever(tmp_path):
    unsound = '''
    import os, pathlib

    def test_unseeded(student):
        """Any number."""
        n = 500 + int.from_bytes(os.urandom(2), "big") // 8
        assert student.total(n) == n * (n + 1) // 2

    def test_file_that_students_lack(student):
        """From a file."""
        assert student.total(2) == int(pathlib.Path(__file__).with_name("three.txt").read_text())

    def test_broken_only_on_a_wrong_answer(student):
        """One."""
        assert student.total(1) is not None, misspelt
    '''
    failed, report = verify(tmp_path, {"test_public.py": TESTS + unsound, "three.txt": "3"})
    assert failed == [
        "The checker agrees with the grader",
        "The tests can grade wrong answers",
        "Two runs agree",
    ]
    assert "test_unseeded treats the same code differently" in report
    assert "solution.py, line 4: `n > 0` -> `n >= 0`" in report


def test_limits_that_the_solution_only_just_meets_fail(tmp_path):
    files = {
        "assignment.toml": SPEC + "[limits]\nmemory_mb = 150",
        "solution.py": SOLUTION + "    cache = bytes(100_000_000)",
    }
    assert verify(tmp_path, files)[0] == ["The limits leave room"]


def test_with_no_solution_it_says_what_to_write(tmp_path):
    done = run_grader("verify", "demo", cwd=make_course(tmp_path, {"assignment.toml": SPEC}))
    assert done.returncode == 2
    assert "solution.py" in done.stderr


def test_every_mutant_of_real_code_parses_and_differs():
    spec = load_assignment(REPOSITORY, "multilayer").spec
    korean = 'def f(값):\n    이름 = "한글"; 값 += -1\n'
    korean += '    return 값 if not 0 < 값 <= 2 else f"{값 + 1}"\n'
    for source in (korean, (REPOSITORY / "grader/source.py").read_text("utf-8")):
        mutants = list(mutants_of(Solution("solution.py", {0: source}), spec))
        trees = {ast.dump(ast.parse(each.solution.cells[0])) for each in mutants}
        assert len(trees) > 10
        assert ast.dump(ast.parse(source)) not in trees


def test_a_solution_outdated_by_an_edited_table_is_told_the_new_verdict(tmp_path):
    table = '[tables.t]\ntitle = "T"\nrows = [[0, 0], [1, 1], [2, 0]]'
    hidden = '''
    import pytest
    from grader.toolkit.table import load_tables

    @pytest.mark.exercise("total")
    def test_claim(student):
        """The claim."""
        assert student.claim == load_tables(__file__)["t"].separable
    '''
    files = {
        "assignment.toml": SPEC + table,
        "solution.py": SOLUTION + "    claim = True",
        "test_hidden.py": hidden,
    }
    failed, report = verify(tmp_path, files)
    assert failed == ["The solution scores full marks"]
    assert "t: No single perceptron" in report
