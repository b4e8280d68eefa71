"""Assignments that are made of an ordinary suite."""

from tests.support import make_course


def make_suite(course, files, reference, spec="", limits="test_seconds = 5"):
    """The student writes hw.py. `spec` goes under `[suite]`."""
    toml = f"""title = "Demo"
limits = {{{limits}}}
exercise = [{{id = "all", points = 100, tests = ["*"]}}]
[suite]
student = ["hw.py"]
{spec}
"""
    suite = {f"suite/{name}": text for name, text in files.items()}
    make_course(course, {"assignment.toml": toml, "solution.py": reference, **suite})
    (course / "solutions/demo/solution.py").rename(course / "solutions/demo/hw.py")
    return course
