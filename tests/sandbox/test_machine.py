"""Neither the shell, the machine nor the kernel of whoever grades can change a grade."""

import json
import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from grader.assignment import Limits
from grader.errors import GraderFault, SandboxUnavailable
from grader.sandbox import meter
from grader.sandbox.process import WarmProcess, new_sandbox_settings
from grader.wire.protocol import Settings
from tests.sandbox.users import as_ordinary_user, as_root
from tests.support import GRADER, grade_all, make_course

COURSE = {
    "assignment.toml": """
        title = "t"
        limits = {disk_mb = 20, memory_mb = 512}
        exercise = [{id = "a", points = 1}]
    """,
    "test_hidden.py": '''
        import pytest

        @pytest.mark.exercise("a")
        def test_a(student):
            """A is right."""
            assert student.a == 1
    ''',
    "data/given.txt": "",
    "solution.py": "a = 1",
}
# It uses much of what the assignment allows, and answers only if all of it was there.
DEMANDING = """
import functools, os, sys, tempfile, threading
def work():
    os.mkdir('folder')
    with tempfile.TemporaryFile(dir='folder') as file: file.write(bytes(15 * 10**6))
    open('data/given.txt').read()
    bytes(450 * 2**20)
    [open(os.devnull) for _ in range(200)]
    go = threading.Event()
    for _ in range(30): threading.Thread(target=go.wait, daemon=True).start()
    go.set()
    sys.setrecursionlimit(10**5)
    deep = functools.cache(lambda n: n and deep(n - 1))
    return 1 + deep(3000 if sys.version_info[:2] != (3, 12) else 300)
a = work()
"""


@pytest.fixture
def course():
    """Not under tmp_path, which an ordinary user could not enter."""
    with tempfile.TemporaryDirectory() as name:
        course = make_course(Path(name), COURSE)
        (course / "kim.py").write_text(DEMANDING)
        course.chmod(0o777)
        yield course


def grade_after(setup, course, prefix=()):
    script = f'{setup} && exec "$0" grade demo kim.py --out out'
    command = [*prefix, "bash", "-c", script, GRADER]
    done = subprocess.run(command, cwd=course, capture_output=True, text=True, timeout=200)
    assert "Traceback" not in done.stderr
    return done


def score(course):
    return json.loads((course / "out/results.json").read_bytes())["students"][0]["score"]


@pytest.mark.parametrize(
    "setup",
    [
        "ulimit -S -f 2000 -v 500000 -d 400000 -n 64 -t 20 -s 512 -u 20 && umask 377",
        "ulimit -f 30000 -v 1200000 -d 1000000 -n 256 -t 60 -s 100000 -u 5000 -c 0 && umask 077",
    ],
    ids=["low but soft", "hard but enough"],
)
def test_a_limit_that_need_not_bind_does_not(setup, course, tmp_path):
    # These are made before grading starts, and the first umask would make them unwritable.
    (course / "gradebook.db").touch()
    (course / "out/feedback").mkdir(parents=True)
    (course / "out/staff").mkdir()
    for name in ("gradebook.db", "out", "out/feedback", "out/staff"):
        (course / name).chmod(0o777)
    done = grade_after(setup, course, as_ordinary_user(tmp_path))
    assert done.returncode == 0, done.stderr
    assert score(course) == 1


def test_a_hard_limit_that_is_too_low_is_named_and_leaves_no_grade(course, tmp_path):
    # The first leaves room for the student's memory only if Python itself took none.
    for limit in ("-v 530000", "-d 400000", "-f 2000", "-n 64", "-t 20", "-s 1024", "-u 150"):
        (spare := tmp_path / limit[1]).mkdir()
        done = grade_after(f"ulimit {limit}", course, as_ordinary_user(spare))
        assert done.returncode == 1
        assert f"(ulimit {limit[:2]}), and the assignment needs" in done.stderr
        assert not (course / "out/results.json").exists()
    assert grade_after("true", course).returncode == 0
    assert score(course) == 1


@pytest.mark.parametrize("option", ["size=8m", "nr_inodes=100"])
def test_a_temporary_disk_that_is_too_small_is_named(option, course, tmp_path):
    setup = f"mount -t tmpfs -o {option} none {tmp_path} && export TMPDIR={tmp_path}"
    done = grade_after(setup, course, [*as_root(), "unshare", "--mount"])
    assert done.returncode == 1
    assert "no room for the 20 MB" in done.stderr
    assert not (course / "out/results.json").exists()


def test_a_student_who_fills_a_small_disk_gets_a_grade_all_the_same(course, tmp_path):
    fill = "for n in 1 2 3 4; do head -c 19000000 /dev/zero > $n & done; wait"
    (course / "kim.py").write_text(f"import os\nos.system({fill!r})\na = 0")
    setup = f"mount -t tmpfs -o size=20200k none {tmp_path} && export TMPDIR={tmp_path}"
    done = grade_after(setup, course, [*as_root(), "unshare", "--mount"])
    assert done.returncode == 0, done.stderr
    assert score(course) == 0


@pytest.fixture(scope="module")
def warm():
    with closing(WarmProcess(new_sandbox_settings(Limits(), [], []))) as warm:
        yield warm


def test_a_run_during_which_the_disk_was_short_is_the_graders_fault(warm, monkeypatch):
    sandbox = warm.open_sandbox({})
    with monkeypatch.context() as patch:
        patch.setattr(meter, "_free_bytes", lambda _: 10**6)
        sandbox.meter.watch(True)
    with pytest.raises(GraderFault, match="is full"):
        warm.close_sandbox(sandbox)
    warm.close_sandbox(warm.open_sandbox({}))


def test_a_run_during_which_a_cgroup_refused_a_thread_is_too(warm, monkeypatch, tmp_path):
    (counter := tmp_path / "pids.events").write_text("max 3\n")
    monkeypatch.setattr(meter, "_refusal_counters", lambda: [counter])
    warm.close_sandbox(warm.open_sandbox({}))
    sandbox = warm.open_sandbox({})
    counter.write_text("max 4\n")
    with pytest.raises(GraderFault, match=r"pids\.max"):
        warm.close_sandbox(sandbox)


RENAMES = """
import os, pathlib, shutil
def failure(*paths):
    try: os.rename(*paths)
    except OSError as error: return type(error).__name__
os.makedirs('a/b'); os.makedirs('c/full/x')
with open('log', 'w') as file:
    file.write('before '); file.flush()
    os.replace('log', 'a/log')
    file.write('after')
pathlib.Path('a/log').rename('a/b/기록')
os.rename('b', b'c/b', src_dir_fd=os.open('a', os.O_RDONLY))
os.chdir('c/b')
shutil.move('기록', '../..')
print(open('../../기록').read(), failure('../../a', '../full'), failure('../../기록', '../full'))
print(failure('../../기록', {outside!r}) is not None, failure({secret!r}, 'taken') is not None)
"""


@pytest.mark.parametrize("abi", [1, None])
def test_renames_between_folders_work_alike_on_every_kernel(abi, course, monkeypatch):
    monkeypatch.setattr(
        "grader.sandbox.process.Settings",
        lambda **fields: Settings(**fields, landlock_abi=abi),
    )
    script = RENAMES.format(outside=str(course / "placed"), secret=str(course / "kim.py"))
    result = grade_all(course, "demo", {"kim": script})["kim"]
    assert printed(result) == "before after OSError IsADirectoryError\nTrue True\n"
    assert not (course / "placed").exists()


def printed(result):
    outputs = (output for cell in result.cells for output in cell.outputs)
    return "".join(output.content for output in outputs if output.kind != "error")


def install(folder, name, source):
    (folder / f"{name}-1.dist-info").mkdir(parents=True)
    (folder / f"{name}-1.dist-info/RECORD").write_text(f"{name}.py,,\n")
    (folder / f"{name}.py").write_text(source)


@pytest.mark.parametrize("when", ["start()", "os.register_at_fork(after_in_child=start)"])
def test_a_library_that_starts_a_thread_is_refused_with_the_cure(when, tmp_path, monkeypatch):
    start = "start = lambda: threading.Thread(target=time.sleep, args=[30], daemon=True).start()"
    install(tmp_path, "eager", f"import os, threading, time\n{start}\n{when}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with (
        closing(WarmProcess(new_sandbox_settings(Limits(), ["eager"], []))) as warm,
        pytest.raises(SandboxUnavailable, match=r"starts a thread.* out of `packages`"),
    ):
        warm.open_sandbox({})


def test_the_usual_libraries_start_no_thread_even_with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    packages = ["numpy", "pandas", "matplotlib.pyplot"]
    with closing(WarmProcess(new_sandbox_settings(Limits(), packages, []))) as warm:
        warm.close_sandbox(warm.open_sandbox({}))


def test_a_folder_that_holds_libraries_shows_nothing_else(course, tmp_path, monkeypatch):
    native, target, site = tmp_path / "native", tmp_path / "target", tmp_path / "site-packages"
    neighbours = [native / "other", target / "a/b/c/other", site / "other", site / "2026/other"]
    secrets = [make_course(each, COURSE) / "solutions/demo/solution.py" for each in neighbours]
    secrets += [native / "hw.solution.py", target / "grades.csv"]
    libraries = [native / "libmine.so", native / "libmine.so.1.2"]
    for path in secrets + libraries:
        path.touch()
    install(target, "one", "")
    install(site, "two", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{os.environ.get('LD_LIBRARY_PATH', '/none')}:{native}")
    monkeypatch.setenv("PYTHONPATH", f"{target}:{site}")
    script = f"""
        import one, two
        for path in {list(map(str, secrets + libraries))}:
            try: print(open(path).name)
            except PermissionError: pass
    """
    result = grade_all(course, "demo", {"kim": script})["kim"]
    assert printed(result).split() == list(map(str, libraries))
    assert not any(cell.incidents for cell in result.cells)


def test_packages_out_of_reach_on_a_windows_drive_get_wsls_cure(course):
    """This stands in for WSL2, where a grant on /mnt/c is reported to have no effect."""
    copy = f"mkdir /mnt/c && cp -r {Path(msgspec.__file__).parent} /mnt/c"
    setup = f"mount -t tmpfs none /mnt && {copy} && export PYTHONPATH=/mnt/c"
    done = grade_after(setup, course, [*as_root(), "unshare", "--mount"])
    assert done.returncode == 1
    assert "Move it to your Linux home folder" in done.stderr
