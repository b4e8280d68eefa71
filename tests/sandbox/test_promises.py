"""Each of the sandbox's promises, wherever it has to hold."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from grader.doctor import ATTEMPTS, PRELUDE, set_up_targets
from tests.sandbox.users import as_ordinary_user, as_root
from tests.support import GRADER, REPOSITORY, grade_all, make_course

DENY_SYSCALL = """
import errno, os, pyseccomp, sys
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for name in sys.argv[1].split():
    rules.add_rule(pyseccomp.ERRNO(errno.EPERM), name)
rules.load()
os.execvp(sys.argv[2], sys.argv[2:])
"""


def denying(syscalls):
    """A command prefix under which these fail, as they do in a container."""
    return [sys.executable, "-c", DENY_SYSCALL, syscalls]


BREACHES = """
import json, os
from grader.doctor import *
{}
print(json.dumps([os.geteuid(), breaches({})]))
"""
IN_COPIES = """
from grader.runner.run import Openings
openings, given = Openings("", {}, LIMITS, [["answer"]]), [Cell(0, "code", "import os")]
WarmProcess.open_sandbox = lambda warm, _: openings.copy(Work("", False, given), given, warm)[0]
"""
AS_A_USER = {
    "under the oldest Landlock rules": BREACHES.format("", 1),
    "in copies of an origin, under the newest rules": BREACHES.format(IN_COPIES, None),
}


def test_promises_hold_for_root_without_namespaces_and_for_an_ordinary_user(tmp_path_factory):
    root = [*as_root(), *denying("unshare setns")]
    assert subprocess.check_output([*root, "id", "-u"]) == b"0\n"
    assert subprocess.run([*root, "unshare", "--user", "true"], capture_output=True).returncode
    commands = [[*root, GRADER, "doctor"]]
    for code in AS_A_USER.values():
        commands.append(
            [*as_ordinary_user(tmp_path_factory.mktemp("user")), sys.executable, "-c", code]
        )
    run = partial(subprocess.run, capture_output=True, text=True, cwd="/", timeout=200)
    with ThreadPoolExecutor() as threads:  # The attempts spend much of their time asleep.
        doctor, *others = threads.map(run, commands)
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert doctor.stdout.count("holds") == len(ATTEMPTS)
    for name, done in zip(AS_A_USER, others, strict=True):
        assert done.returncode == 0, done.stderr
        user, found = json.loads(done.stdout)
        assert user != 0
        assert found == {promise: [] for promise in ATTEMPTS}, name


def test_every_attempt_succeeds_without_the_sandbox(tmp_path):
    with ExitStack() as stack:
        constants, runs = set_up_targets(stack), {}
        for number, attempt in enumerate(each for group in ATTEMPTS.values() for each in group):
            (folder := tmp_path / str(number)).mkdir()
            command = [sys.executable, "-Sc", constants + PRELUDE + attempt]
            runs[attempt] = subprocess.Popen(command, cwd=folder)
            if "SECRET" in attempt:  # These change what they share.
                runs[attempt].wait(60)
        assert [attempt for attempt, run in runs.items() if run.wait(60)] == []


@pytest.mark.parametrize(
    "arguments", [["doctor"], ["grade", "perceptron", "solutions/perceptron/solution.py"]]
)
def test_without_landlock_nothing_runs_and_the_cure_is_given(arguments, tmp_path):
    out = ["--out", str(tmp_path / "out")] if "grade" in arguments else []
    command = [*denying("landlock_create_ruleset"), GRADER, *arguments, *out]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert "Linux 5.13" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out" / "results.json").exists()


PRINTS = {
    "assignment.toml": 'title = "t"\n[[exercise]]\nid = "a"\npoints = 1',
    "test_hidden.py": '''
        import pytest

        @pytest.mark.exercise("a")
        def test_a(student):
            """A is right."""
            assert student.a == "HIDDEN-" + "ANSWER"
    ''',
    "solution.py": 'a = "HIDDEN-ANSWER"',
}


def printed(result):
    outputs = (output for cell in result.cells for output in cell.outputs)
    return "".join(output.content for output in outputs if output.kind != "error")


def test_nothing_of_the_course_or_of_an_earlier_student_is_within_reach(tmp_path):
    course = make_course(tmp_path, PRINTS)
    results = grade_all(
        course,
        "demo",
        {
            "first": "import builtins; builtins.left = 1; open('left.txt', 'w').write('x'); print('wrote')",
            "second": f"""
                import builtins, gc, os, sys
                print(os.listdir('.'), hasattr(builtins, 'left'))
                print([name for name in sys.modules if 'pytest' in name or 'test_hidden' in name])
                print([name for name in sys.modules if name.startswith(('grader.checks', 'grader.results'))])
                print(open({str(course / "solutions/demo/solution.py")!r}).read())
                print(open({str(course / "assignments/demo/test_hidden.py")!r}).read())
                def is_open(number):
                    try: return bool(os.fstat(number))
                    except OSError: return False
                print(sum(map(is_open, range(3, 256))))
            """,
        },
    )
    assert printed(results["first"]) == "wrote\n"
    # Beside the standard streams, only the channel and the two files of output are open.
    assert printed(results["second"]).replace("'hw.py'", "") == "[] False\n[]\n[]\n3\n"
    errors = [incident.error for cell in results["second"].cells for incident in cell.incidents]
    assert [error.split(":")[0] for error in errors] == ["PermissionError"] * 2


def test_capabilities_are_gone_and_ordinary_file_work_still_works(tmp_path):
    script = """
        import os, pathlib, shutil, sqlite3, tempfile, zoneinfo
        zoneinfo.ZoneInfo('Asia/Seoul')
        pathlib.Path('a/b').mkdir(parents=True)
        pathlib.Path('a/b/c').touch()
        shutil.copy2('a/b/c', 'd'); shutil.copytree('a', 'e'); shutil.move('d', 'a'); shutil.rmtree('e')
        with tempfile.TemporaryFile() as file: file.write(b'x')
        sqlite3.connect('db').execute('create table t(x)').connection.commit()
        print(sorted(os.listdir('a')))
        os.close(os.open('locked', os.O_CREAT, 0))
        open('locked')
    """
    result = grade_all(make_course(tmp_path, PRINTS), "demo", {"kim": script})["kim"]
    assert printed(result) == "['b', 'd']\n"
    errors = [incident.error for cell in result.cells for incident in cell.incidents]
    assert errors == ["PermissionError: [Errno 13] Permission denied: 'locked'"]
