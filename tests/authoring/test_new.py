import pytest

from tests.support import run_here


def test_a_new_assignment_verifies_at_once(tmp_path):
    (tmp_path / "assignments").mkdir()
    (tmp_path / "assignments/seed.txt").write_text("a seed of its own")
    assert run_here("new", "과제-1", cwd=tmp_path).returncode == 0
    done = run_here("verify", "과제-1", "--jobs=1", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "still earn full marks" not in done.stdout
    assert "seed" not in done.stdout


@pytest.mark.parametrize("name", ["../up", "two words", 'a"b', "", "TAKEN"])
def test_a_bad_or_taken_name_is_refused(tmp_path, name):
    (tmp_path / "assignments/taken").mkdir(parents=True)
    done = run_here("new", name, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_outside_a_course_it_says_how_to_make_one(tmp_path):
    assert "grader init" in run_here("new", "first", cwd=tmp_path).stderr
