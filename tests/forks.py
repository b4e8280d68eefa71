"""Run the `grader` command in a fork of a process that has already imported it.

Importing takes most of a short command's time. Each command still gets a process of its own.
"""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

AT_A_DESK = {"CI": "", "GITHUB_ACTIONS": "", "GITHUB_STEP_SUMMARY": ""}


def run_forked(*arguments, cwd, **variables):
    """As at a TA's desk, even when the tests run in CI, unless `variables` say otherwise."""
    words, parent = list(map(str, arguments)), _parent(threading.get_ident())
    with TemporaryDirectory() as folder:
        request = words, str(cwd), os.environ | AT_A_DESK | variables, folder
        print(json.dumps(request), file=parent.stdin, flush=True)
        status = int(parent.stdout.readline())
        printed = (Path(folder, name).read_text("utf-8") for name in "12")
        return subprocess.CompletedProcess(words, status, *printed)


@cache
def _parent(_thread):
    pipe = subprocess.PIPE
    parent = subprocess.Popen([sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, text=True)
    atexit.register(parent.communicate)
    return parent


def _fork_for_each_request():
    from grader.cli import COMMANDS, main

    for command in ("grade", "override", "people", "invite"):
        import_module(f"grader.cli.{COMMANDS[command][0]}")
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        words, cwd, variables, folder = json.loads(line)
        signal.alarm(240)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(variables)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number in (1, 2):
            os.dup2(os.open(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT), number)
        main(words, "grader")  # It exits.


if __name__ == "__main__":
    _fork_for_each_request()
