from grader.assignment import load_assignment
from tests.checker.test_checker import assert_agreement_on_the_sample_class
from tests.support import REPOSITORY, grade_all, run_grader


def test_the_sample_class_loses_points_only_where_it_is_wrong_and_the_checker_agrees(tmp_path):
    files = (
        load_assignment(REPOSITORY, "multilayer").solution_folder.joinpath("sample_class").iterdir()
    )
    handed_in = {path.stem: path.read_bytes() for path in files}
    no_call = handed_in["sample01"].replace(b"__call__", b"forward")
    results = grade_all(REPOSITORY, "multilayer", handed_in | {"no call": no_call})
    layer = (result := results.pop("no call")).exercises["layer"]
    assert result.attention == []
    assert all("`__call__`" in check.failure.reason["en"] for check in layer.checks)
    found = {
        student: {
            name: [hint.key for hint in exercise.hints]
            for name, exercise in result.exercises.items()
            if exercise.score < exercise.max_score and not exercise.written
        }
        for student, result in results.items()
    }
    assert found == {
        "sample01": {},
        "sample02": {"layer": ["diagnose_no_step"]},
        "sample03": {
            "layer": ["diagnose_fires_at_zero"],
            "half_adder": ["diagnose_weights_unused"],
            "why_step": [],
        },
        "sample04": {"half_adder": ["diagnose_swapped"]},
    }
    assert results["sample02"].exercises["why_step"].written.startswith("Yes")
    assert_agreement_on_the_sample_class("multilayer", tmp_path, results)


def test_it_verifies():
    done = run_grader("verify", "multilayer", "--jobs=1")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_grader_does_not_name_it():
    files = (path for path in (REPOSITORY / "grader").rglob("*") if path.is_file())
    assert [path for path in files if b"multilayer" in path.read_bytes()] == []
