"""Small master notebooks, in nbgrader's format and in Otter's."""

import json
from textwrap import dedent


def cell(kind, text, output=None, **more):
    entry = {"cell_type": kind, "metadata": {}, "source": dedent(text).strip("\n"), **more}
    shown = {"output_type": "execute_result", "metadata": {}, "data": {"text/plain": [output]}}
    return {**entry, "outputs": [shown] if output else []} if kind == "code" else entry


def graded(kind, name, text, **flags):
    metadata = {"grade": False, "solution": False, "locked": False, "schema_version": 3}
    return cell(kind, text, metadata={"nbgrader": {**metadata, "grade_id": name, **flags}})


def block(name, *cells, config=""):
    return [cell("raw", f"# BEGIN {name}\n{config}"), *cells, cell("raw", f"# END {name}")]


def master_file(cells):
    document = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    return json.dumps(document, ensure_ascii=False, indent=1).encode()


# Every text that students must not get has the word "secret" in it.
NBGRADER = [
    cell("markdown", "# 평균\n![A plot](pictures/a%20plot.png) and [part 2](other.ipynb)"),
    graded(
        "code",
        "load",
        "from shop import PRICES\nfirst = open(f'data/day{1}.csv').read()",
        locked=True,
    ),
    graded(
        "code",
        "mean",
        """
        def mean(values):
            ### BEGIN SOLUTION
            secret_total = sum(values)
            return secret_total / len(values)
            ### END SOLUTION
        """,
        solution=True,
    ),
    graded(
        "code",
        "mean test",
        """
        assert mean(PRICES) == 2
        ### BEGIN HIDDEN TESTS
        secret = open("expected.txt").read()
        assert mean([10, 20]) == int(secret)
        ### END HIDDEN TESTS
        """,
        grade=True,
        points=3,
    ),
    graded("code", "top", "top = max(PRICES) * 1.001  # secret", solution=True),
    graded(
        "code",
        "top-test",
        "### HASHED AUTOTEST top\n### BEGIN HIDDEN TESTS\n### AUTOTEST top * 1000; [top]\n### END HIDDEN TESTS",
        grade=True,
        points=2,
    ),
    graded("markdown", "why", "The secret reason", grade=True, solution=True, points=1),
    graded(
        "markdown",
        "draw",
        """
        Draw it.
        === BEGIN MARK SCHEME ===
        - A secret title: 1.5 points
        - Labels (0.5 pt) ![](attachment:secret.png)
        === END MARK SCHEME ===
        """,
        task=True,
        points=2,
    )
    | {"attachments": {"secret.png": {"image/png": "AAAA"}}},
    graded("code", "drawing", "print('secret')", grade=True, solution=True, points=0),
]

OTTER = [
    cell(
        "raw", "# ASSIGNMENT CONFIG\nseed: {variable: seed, autograder_value: 42, student_value: 7}"
    ),
    cell("code", "# IGNORE\nsecret = 1"),
    cell("code", "import otter\ngrader = otter.Notebook()\nseed = 42\nsecret = 2  # IGNORE"),
    *block(
        "QUESTION",
        cell("markdown", "Double it."),
        *block(
            "SOLUTION",
            cell(
                "code",
                '''
                def double(x):
                    secret = x  # SOLUTION NO PROMPT
                    result, _ = secret + x, "secret"  # SOLUTION
                    # BEGIN SOLUTION NO PROMPT
                    return result  # secret
                    # END SOLUTION
                    """ # BEGIN PROMPT
                    return ...
                    """; # END PROMPT
                ''',
            ),
        ),
        *block(
            "TESTS",
            cell("code", "double(2)"),
            cell("code", "# HIDDEN\ndouble('secret')", "'secretsecret'"),
            cell(
                "code",
                '""" # BEGIN TEST CONFIG\npoints: 2\nfailure_message: Mind the sign\n""" # END TEST CONFIG\ndouble(-1) == -2',
                "True",
            ),
        ),
        config="name: q1.a\npoints: 5",
    ),
    *block(
        "QUESTION",
        cell("markdown", "Why?"),
        *block("SOLUTION", cell("markdown", "The secret reason")),
        config="name: q2\nmanual: true\npoints: 2",
    ),
]

OLD_OTTER = [
    cell("markdown", "```\nBEGIN ASSIGNMENT\ngenerate:\n  seed: 3\n```"),
    cell("markdown", "Set `x`.\n```\nBEGIN QUESTION\nname: q1\npoints: 2\n```"),
    cell("code", "x = len('secret') # SOLUTION"),
    cell("code", "# TEST\nx > 0", "True"),
    cell("code", "## Hidden Test ##\nx, 'secret'", "(6, 'secret')"),
    cell("markdown", "Why?\n```\nBEGIN QUESTION\nname: q2\nmanual: true\n```"),
    cell("markdown", "**SOLUTION:** The secret reason"),
]
