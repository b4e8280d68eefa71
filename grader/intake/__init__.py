"""From what was handed in to cells that can be run.

`finding` tells the students in a folder or zip apart, without opening their work. `opening`
opens one student's files. It needs nbformat, so only workers import it.
"""
