from grader.assignment import load_assignment
from tests.support import REPOSITORY, grade_all, run_grader


def test_the_sample_class_loses_points_only_where_it_is_wrong():
    files = (
        load_assignment(REPOSITORY, "multilayer").solution_folder.joinpath("sample_class").iterdir()
    )
    results = grade_all(REPOSITORY, "multilayer", {path.stem: path.read_bytes() for path in files})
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


def test_it_verifies():
    done = run_grader("verify", "multilayer", "--jobs=1")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_grader_does_not_name_it():
    files = (path for path in (REPOSITORY / "grader").rglob("*") if path.is_file())
    assert [path for path in files if b"multilayer" in path.read_bytes()] == []
