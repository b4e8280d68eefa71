"""Libraries are imported ahead with nothing said in the spec, and no student is changed by it."""

import pytest

from tests.support import grade_all, make_course

# Each notes whether it was imported before the sandbox was locked in, and what its home held.
LIBRARY = """
import os, random
try: ahead = bool(os.listdir('/'))
except PermissionError: ahead = False
home, number = os.listdir(os.environ['HOME']), random.Random().random()
"""
THREAD = "import threading, time\nstart = lambda: threading.Thread(target=time.sleep, args=[20], daemon=True).start()\n"
LIBRARIES = {
    "usual": "file = open(os.__file__, 'rb', 0)",
    "in_starter": "",
    "unnamed": "",
    "networkx": "",
    "threaded": THREAD + "start()",
    "threaded_in_forks": THREAD + "os.register_at_fork(after_in_child=start)",
    "logs": "log = open(os.environ['HOME'] + '/log', 'w')",
    "shares": "import mmap\nmemory = ahead and mmap.mmap(-1, 10)",
    "broken": "raise ValueError('broken')",
    "exits": "if ahead: os._exit(3)",
}
UNFIT = ["threaded", "threaded_in_forks", "logs", "shares", "exits"]
COURSE = {
    "assignment.toml": 'title = "t"\nexercise = [{id = "a", points = 1, defines = ["a"]}]',
    "test_public.py": "import pytest\n@pytest.mark.exercise('a')\ndef test_a(student): assert student.a",
    "starter.py": "import in_starter",
    "solution.py": f"import usual, broken, {', '.join(UNFIT)}, grader.errors\na = 1",
}
LOADED = f"import sys\nprint(sorted(sys.modules.keys() & {{*{list(LIBRARIES)}, 'numpy'}}))"
CLASS = {
    "usual": "import usual, in_starter\nprint(usual.ahead, in_starter.ahead)",
    "litters": "import usual\nopen('settings', 'w')\nprint(usual.number, usual.file.read(9))",
    "adds a known library": "import usual, networkx as nx\nprint(nx.ahead, nx.home)",
    "adds another": "import usual, unnamed\nprint(unnamed.ahead)",
    "nothing": LOADED,
    "not the usual ones": f"import numpy as np\n{LOADED}\nprint('numpy.ma' in sys.modules)\nnp.ma",
    "after the others": f"import usual\n{LOADED}\nprint(usual.number, usual.file.read(9))",
    "own module": {"hw.py": b"import usual\na = 1\nprint(usual.own)", "usual.py": b"own = 'own'"},
    "unfit": f"import {', '.join(UNFIT)}\nprint({', '.join(each + '.ahead' for each in UNFIT)})",
    "broken": "import usual\ntry: import broken\nexcept ValueError as error: print(error)",
}


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    site = tmp_path_factory.mktemp("python") / "site-packages"
    site.mkdir()
    for name, source in LIBRARIES.items():
        (site / f"{name}.py").write_text(LIBRARY + source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        results = grade_all(make_course(tmp_path_factory.mktemp("course"), COURSE), "demo", CLASS)
    return {
        name: "".join(output.content for cell in result.cells for output in cell.outputs)
        for name, result in results.items()
    }


def test_what_the_solution_and_the_starter_import_is_imported_ahead(printed):
    assert printed["usual"] == "True True\n"


def test_a_student_can_have_only_a_known_library_imported_ahead(printed):
    assert printed["adds a known library"].startswith("True")
    assert printed["adds another"] == "False\n"


def test_a_library_never_meets_the_files_of_an_earlier_student(printed):
    assert printed["adds a known library"] == "True []\n"


def test_a_student_gets_only_the_libraries_that_go_with_their_own_imports(printed):
    assert printed["nothing"] == "[]\n"
    assert printed["not the usual ones"] == "['numpy']\nTrue\n"
    assert printed["after the others"] == "['in_starter', 'usual']\n" + printed["litters"]


def test_a_students_own_module_is_not_replaced_by_a_library(printed):
    assert printed["own module"] == "own\n"


def test_a_library_that_cannot_be_shared_is_left_for_each_student_to_import(printed):
    assert printed["unfit"] == "False False False False False\n"
    assert printed["broken"] == "broken\n"
