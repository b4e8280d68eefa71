"""Grading on a real scheduler and real worker processes."""

import json
import shutil
import socket
import subprocess
from itertools import count
from random import Random

import pytest
from distributed import Client
from distributed.comm.addressing import get_address_host

from grader.assignment import load_assignment
from grader.errors import GraderFault, InputError
from grader.gradebook.fingerprint import deciding_packages
from grader.grading import cluster as connection
from grader.grading.cluster import Cluster, Tls, scheduler_address
from tests.grading.clusters import (
    WITHOUT_LANDLOCK,
    DaskCluster,
    certificate,
    descendants,
    eventually,
    free_port,
    have_ended,
)
from tests.support import GRADER, REPOSITORY, make_course, run_grader, submission

ASSIGNMENT = {
    "assignment.toml": """
        title = "Doubling"
        [[exercise]]
        id = "double"
        points = 10
        defines = ["double(x)"]
        [tables.OR]
        rows = [[0, 0, 0], [1, 0, 1], [0, 1, 1]]
    """,
    "data/factor.txt": "2",
    "test_hidden.py": """
        import pytest

        @pytest.mark.exercise("double")
        def test_double(student, seed):
            "It doubles."
            assert student.double(seed) == 2 * seed
    """,
}
RIGHT = "factor = int(open('data/factor.txt').read())\ndef double(x): return factor * x\n"
SLOW = f"import time\ntime.sleep(0.3)\n{RIGHT}"


@pytest.fixture
def course(tmp_path):
    course = make_course(tmp_path / "course", ASSIGNMENT)
    (course / "class").mkdir()
    (course / "class/right.py").write_text(RIGHT)
    return course


def grade(course, *options):
    return run_grader("grade", "demo", "class", "--out", "out", *options, cwd=course)


def test_grades_over_tls_match_a_local_run(course, tmp_path, monkeypatch):
    (course / "class/wrong.py").write_text("def double(x): return x")
    (course / "class/broken.ipynb").write_bytes(b"\x00\x01")
    (course / "class/peeks.py").write_text(
        f"import glob\nif glob.glob('{tmp_path}/workers/*/*/course-*'): double = lambda x: 2 * x"
    )
    twin = shutil.copytree(course, tmp_path / "twin")
    assert grade(twin, "--jobs", 1).returncode == 0
    tls = certificate(tmp_path, "course")
    with DaskCluster(tmp_path, tls) as cluster:
        worker = cluster.add_worker()
        done = grade(course, "--jobs", 1, "--scheduler", cluster.address, *tls)
        assert done.returncode == 0, done.stderr
        assert not cluster.copies_of_the_tests()
        assert have_ended(descendants(worker))

        monkeypatch.setattr(connection, "SECONDS_TO_CONNECT", 1)
        with pytest.raises(InputError, match="same authority"):
            connection.connect(cluster.address, Tls(*certificate(tmp_path, "other")[1::2]))
    there, here = (json.loads((each / "out/results.json").read_bytes()) for each in (course, twin))
    scores = {student["id"]: student["score"] for student in there["students"]}
    assert scores == {"broken": 0, "peeks": 0, "right": 10, "wrong": 0}
    assert (there["students"], there["tables"]) == (here["students"], here["tables"])


def test_workers_come_and_go_and_only_sound_ones_get_any_work(course, tmp_path):
    assignment, told = load_assignment(course, "demo"), []
    edited = shutil.copytree(REPOSITORY / "grader", tmp_path / "edited/grader")
    with (edited / "results.py").open("a") as file:
        file.write("# The same version number, and other source.\n")

    def refusal(address):
        return next((line for line in told if line.startswith(f"Refused the worker {address}")), "")

    with DaskCluster(tmp_path) as cluster:
        with (
            Cluster(cluster.address, Tls(), told.append, wait=0.3) as empty,
            pytest.raises(GraderFault, match=r"no worker for 0\.3 s.*--wait"),
        ):
            empty.submit(assignment, submission("any", RIGHT)).result()

        cluster.add_worker(prelude=WITHOUT_LANDLOCK)
        with (
            Cluster(cluster.address, Tls(), told.append, wait=0) as unsafe,
            pytest.raises(GraderFault, match=r"No worker can grade.*no working sandbox.*Landlock"),
        ):
            unsafe.submit(assignment, submission("any", RIGHT)).result()

        # 0.0.0.0 is no loopback address, and yet leads only to this worker.
        port = free_port()
        cluster.add_worker("--contact-address", exposed := f"tcp://0.0.0.0:{port}", port=port)
        first = cluster.add_worker(port=(port := free_port()))
        taken = count()
        work = ((n, submission(str(next(taken)), SLOW)) for n in range(8))
        with Cluster(cluster.address, Tls(), told.append) as graders:
            results = graders.grade_all(assignment, work)
            graded = [next(results), next(results)]
            orphans = descendants(first)
            first.kill()
            eventually(lambda: have_ended(orphans) and not cluster.copies_of_the_tests())
            cluster.add_worker(port=port, PYTHONPATH=str(edited.parent))
            eventually(lambda: refusal(first.address))
            late = cluster.add_worker()
            assert next(taken) <= 4, "submissions are read only as workers need them"
            graded += results
        assert sorted((n, result.score) for n, result in graded) == [(n, 10) for n in range(8)]
        assert "different version: grader's source" in refusal(first.address)
        assert "has no TLS" in refusal(exposed)
        with Client(cluster.address, set_as_default=False) as client:
            has_had_tasks = client.run(
                lambda dask_worker: bool(dask_worker.state.task_counter.cumulative_elapsed())
            )
        assert len(has_had_tasks) == 4
        assert [address for address, has in has_had_tasks.items() if has] == [late.address]


def test_a_killed_run_leaves_nothing_and_a_lost_scheduler_ends_the_next(
    course, tmp_path, monkeypatch
):
    (course / "class/slow.py").write_text("import time\ntime.sleep(10)")
    with DaskCluster(tmp_path) as cluster:
        worker = cluster.add_worker(threads=2)
        arguments = ["grade", "demo", "class", "--out", "out", "--scheduler", cluster.address]
        with subprocess.Popen([GRADER, *arguments], cwd=course) as run:
            cluster.callback(run.kill)
            eventually(lambda: cluster.copies_of_the_tests() and len(descendants(worker)) > 2)
            run.kill()
        eventually(lambda: have_ended(descendants(worker)) and not cluster.copies_of_the_tests())
        assert worker.poll() is None

        worker.kill()
        monkeypatch.setattr(connection, "SECONDS_TO_CONNECT", 1)
        assignment = load_assignment(course, "demo")
        with (
            Cluster(cluster.address, Tls(), lambda _: cluster.scheduler.kill()) as run,
            pytest.raises(GraderFault, match="scheduler went away"),
        ):
            run.submit(assignment, submission("any", RIGHT)).result()


def test_a_scheduler_off_loopback_is_refused_before_any_connection(course):
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = grade(course, "--scheduler", f"tcp://0.0.0.0:{server.getsockname()[1]}")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert done.returncode == 2
    assert "tls://" in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (course / "gradebook.db").exists()


@pytest.mark.parametrize(
    ("given", "written_out"),
    [
        ("localhost:8786", "tcp://localhost:8786"),
        (" TCP://127.0.0.2:8786/ ", "tcp://127.0.0.2:8786"),
        ("[::1]:8786", "tcp://[::1]:8786"),
        ("tls://head.example:8786", "tls://head.example:8786"),
    ],
)
def test_an_address_may_be_written_in_several_ways(given, written_out):
    assert scheduler_address(given, Tls()) == written_out


def test_dask_reads_every_accepted_plain_address_as_loopback():
    random, accepted = Random(0), 0
    pieces = ["tcp://", "ws://", "127.0.0.1", "localhost", ".example", "[::1]", "10.0.0.1"]
    pieces += [":8786", ":8786", ":", "@", "/", "#", "\\", "\n"]
    for _ in range(20_000):
        try:
            address = scheduler_address(
                "".join(random.choices(pieces, k=random.randint(0, 5))), Tls()
            )
        except InputError:
            continue
        accepted += 1
        assert get_address_host(address) in ("127.0.0.1", "localhost", "::1")
    assert accepted > 100


def test_missing_or_unusable_tls_files_are_named(tmp_path):
    (junk := tmp_path / "junk.pem").write_text("junk")
    address = f"tls://127.0.0.1:{free_port()}"
    with pytest.raises(InputError, match="needs --tls-ca-file"):
        connection.connect(address, Tls())
    with pytest.raises(InputError, match="TLS files cannot be used"):
        connection.connect(address, Tls(junk, junk, junk))
    with pytest.raises(InputError, match="would not use the TLS files"):
        scheduler_address("tcp://127.0.0.1:8786", Tls(junk, junk, junk))


def test_packages_that_the_tests_import_must_match_too(course):
    assert "pandas" not in deciding_packages(load_assignment(course, "demo"))
    make_course(course, {"conftest.py": "from pandas.testing import assert_frame_equal"})
    assert "pandas" in deciding_packages(load_assignment(course, "demo"))
