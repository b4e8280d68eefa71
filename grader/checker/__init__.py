"""The student's checker: the public tests, run on the student's own machine.

`loader` is the one file that a student gets. `grader release` packs into it the other modules here,
the modules of the grader that they import, and the assignment's public files. So all of this needs
only Python 3.10 and pytest, on any system.
"""
