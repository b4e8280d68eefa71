import ast

import pytest

from grader.assignment import load_assignment
from grader.authoring.mutants import Solution, mutants_of
from tests.support import REPOSITORY, grade_all, make_course, notebook, run_here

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
HANDOUT = """
    ```python given
    STEP = 1
    ```
    ```python answer total
    def total(n):
        result = START
        ...
    ```
"""


def verify(course, files):
    given = {"assignment.toml": SPEC, "solution.py": SOLUTION, "test_public.py": TESTS}
    done = run_here("verify", "demo", "--jobs=1", cwd=make_course(course, given | files))
    failed = [line[7:] for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert done.returncode == bool(failed), done.stderr
    return failed, done.stdout


def test_perceptron_verifies_and_only_right_answers_survive():
    done = run_here("verify", "perceptron", "--jobs=1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no seed of its own" in done.stdout
    mutants, _, hints = done.stdout.partition("Hints for sample students (20)")
    reversed_update = hints.partition("diagnose_update_reversed: The update goes the wrong way.")[2]
    assert "sample13.ipynb (in 'learning')" in reversed_update.partition("diagnose_")[0]
    assert "    solution.py, line " in hints
    survivors = [line.split(": ", 1)[1] for line in mutants.splitlines() if ", line " in line]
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
    done = run_here("verify", "demo", cwd=make_course(tmp_path, {"assignment.toml": SPEC}))
    assert done.returncode == 2
    assert "solution.py" in done.stderr


def test_every_mutant_of_real_code_parses_and_differs():
    spec = load_assignment(REPOSITORY, "multilayer").spec
    korean = 'def f(값):\n    이름 = "한글"; 값 += -1\n'
    korean += '    return 값 if not 0 < 값 <= 2 else f"{값 + 1}"\n'
    for source in (korean, (REPOSITORY / "grader/source.py").read_text("utf-8")):
        mutants = mutants_of([Solution("solution.py", {"solution.py": source.encode()})], spec)[0]
        trees = {ast.dump(ast.parse(each.submission().files["solution.py"])) for each in mutants}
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


BLIND, FOOLED = "Each exercise's tests catch a mutant", "A stub that equals everything loses points"
# By exercise: its answer, its only assertion, and the proofs that it must fail.
EXERCISES = {
    "exists": ("def exists(n): return n * n", "student.exists", {BLIND, FOOLED}),
    "truthy": ("def truthy(n): return n * n", "student.truthy(2)", {FOOLED}),
    "not_none": ("def not_none(n): return n + 1", "student.not_none(2) is not None", {FOOLED}),
    # The stub fails any comparison that it takes part in, so it fools none of these three.
    "unequal": ("def unequal(n): return n + 1", "student.unequal(2) != 77", {BLIND}),
    "varies": ("def varies(n): return n + 1", "student.varies(1) != student.varies(2)", set()),
    "steady": (
        "def steady(n): return n + 1",
        "student.steady(1) == student.steady(1)",
        {BLIND},
    ),
    "each": ("def each(): return [2]", "all(n == 2 for n in student.each())", {FOOLED}),
    "Box": (
        "class Box:\n    def __init__(self): self.size = 2",
        "isinstance(student.Box(), student.Box) and student.Box().size",
        {FOOLED},
    ),
    "claim": ("claim = True", "student.claim", {FOOLED}),
    "city": ("city = 'Seoul'", "student.city is not None", {FOOLED}),
    "typed": ("typed = 42", "isinstance(student.typed, int)", {BLIND}),
    "there": ("there = 42", "'there' in student", {BLIND, FOOLED}),
    # Only `outer` notices a mistake in `inner`, and `leans` only notices one in `outer`.
    "inner": ("def inner(n): return n + 1", "callable(student.inner)", {BLIND, FOOLED}),
    "outer": ("def outer(n): return inner(n) * 3", "student.outer(2) == 9", set()),
    "leans": (
        "def leans(n): return outer(n) - 1",
        "student.outer(1) == 6 and student.leans",
        {BLIND, FOOLED},
    ),
    # These have no mutants, or only harmless ones.
    "word": ("word = 'yes'", "student.word == 'yes'", set()),
    "name": ("name = 'any'", "isinstance(student.name, str)", set()),
    "Oops": ("class Oops(Exception): pass", "issubclass(student.Oops, Exception)", set()),
    "size": ("size = abs(-3)", "student.size == 3", set()),
    "even": ("even = 4", "student.even in range(-10, 10, 2)", set()),
    "far": ("far = lambda n: abs(-n)", "student.far(2) == 2", set()),
    "nothing": ("def nothing(): return None", "student.nothing() is None", set()),
}


def course_of(exercises, *, defines=True):
    spec, tests = 'title = "Demo"\n', "import pytest\n"
    for name, (_, assertion, *_) in exercises.items():
        spec += f'[[exercise]]\nid = "{name}"\npoints = 1\n' + f'defines = ["{name}"]\n' * defines
        tests += f'@pytest.mark.exercise("{name}")\n'
        tests += f"def test_{name}(student, submission): assert {assertion}\n"
    solution = "\n".join(answer for answer, *_ in exercises.values())
    return {"assignment.toml": spec, "test_public.py": tests, "solution.py": solution}


def failures_by_exercise(report):
    failures, claim = {}, ""
    for line in report.splitlines():
        if line.startswith("FAILED"):
            claim = line[7:]
        elif line.startswith(" " * 9 + "exercise"):
            failures.setdefault(line.split("'")[1], set()).add(claim)
    return failures


def test_each_blind_exercise_is_named_and_no_sound_one(tmp_path):
    failed, report = verify(tmp_path, course_of(EXERCISES))
    assert failed == [BLIND, FOOLED]
    assert failures_by_exercise(report) == {
        name: proofs for name, (*_, proofs) in EXERCISES.items() if proofs
    }


def test_exercises_that_list_no_names_are_judged_too(tmp_path):
    exercises = {name: EXERCISES[name] for name in ("exists", "word", "Oops", "far")}
    exercises["program"] = ("print('hello')", "submission.output == 'hello\\n'")
    _, report = verify(tmp_path, course_of(exercises, defines=False))
    assert failures_by_exercise(report) == {"exists": {BLIND, FOOLED}}


def test_the_sample_of_mutants_starves_no_exercise(tmp_path, monkeypatch):
    monkeypatch.setattr("grader.authoring.verify.MAX_MUTANTS", 10)
    exercises = {
        "many": (f"many = {list(range(1, 12))}", "student.many == list(range(1, 12))"),
        "one": ("def one(word): return word.upper()", "student.one('a') == 'A'"),
        "other": ("def other(word): return word", "student.other"),
        "last": ("def last(word): return word", "student.last"),
    }
    _, report = verify(tmp_path, course_of(exercises))
    assert "(a sample of 14)" in report
    assert failures_by_exercise(report) == {"other": {BLIND, FOOLED}, "last": {BLIND, FOOLED}}


@pytest.fixture
def with_helpers(tmp_path):
    beside = {
        "solution.py": f"""
            import sums

            START = 0

            def total(n):
                return START + sums.up_to(n)

            try:
                open({str(tmp_path / "mark")!r}, "w").close()
            except OSError:
                pass
        """,
        "sums.py": "from kit.halves import half\ndef up_to(n):\n    return half(n * (n + 1))",
        "kit/__init__.py": "",
        "kit/halves.py": "def half(n):\n    return n // 2",
        "draft.py": "def total(n):\n    return 0 * n",
    }
    return {f"../../solutions/demo/{name}": text for name, text in beside.items()}


def test_a_solution_runs_with_its_helpers_and_only_in_the_sandbox(tmp_path, with_helpers):
    # The checker needs more than a statement's time, which must not count against it.
    spec = SPEC + "[limits]\nstatement_seconds = 0.15"
    handout = HANDOUT.replace("= 1", "= 1; START = 0")
    files = {"assignment.toml": spec, "../seed.txt": " ", "handout.en.md": handout}
    failed, report = verify(tmp_path, with_helpers | files)
    assert failed == []
    assert "kit/halves.py, line 2: `n // 2` -> `n / 2`" in report
    assert not (tmp_path / "mark").exists()
    assert "no seed of its own" in report


def test_grading_asks_the_solution_with_its_helpers_whether_a_test_is_sound(tmp_path, with_helpers):
    tests = TESTS.replace("total(4) == 10", "total(4) + 1 == 11")
    make_course(tmp_path, {"assignment.toml": SPEC, "test_public.py": tests} | with_helpers)
    result = grade_all(tmp_path, "demo", {"a": "def total(n):\n    print(n)"})["a"]
    assert (result.status, result.score) == ("graded", 0)


def test_a_scaffold_that_uses_a_name_which_only_the_solution_has_fails(tmp_path):
    solution = "STEP = 1\nSTART = 0\ntotal = lambda n: sum(range(START, n + 1, STEP))"
    failed, report = verify(tmp_path, {"handout.en.md": HANDOUT, "solution.py": solution})
    assert failed == ["The solution scores full marks inside the starter too"]
    assert "START" in report
