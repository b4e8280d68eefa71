"""Command prefixes that run something as another user."""

import os
import shlex
import sys
from pathlib import Path

from tests.support import REPOSITORY

NOBODY = 65534


def as_root():
    return [] if os.geteuid() == 0 else ["unshare", "--map-root-user"]


def as_ordinary_user(spare_folder):
    if os.geteuid() != 0:
        return []
    # Python or the project may lie in root's home. Show those alone, in a private mount namespace.
    hold, cover, show = [], [], []
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, REPOSITORY / "grader")}
    for number, path in enumerate(sorted(needed)):
        if closed := [each for each in path.parents if not each.stat().st_mode & 0o001]:
            held = spare_folder / str(number)
            hold += [["mkdir", held], ["mount", "--rbind", path, held]]
            cover += [["mount", "-t", "tmpfs", "none", closed[-1]]]
            show += [["mkdir", "-p", path], ["mount", "--rbind", held, path]]
    commands = [["true"], *hold, *cover, *show]
    script = " && ".join(shlex.join(map(str, command)) for command in commands)
    drop = (
        f'exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups env HOME=/ TMPDIR=/tmp "$@"'
    )
    return ["unshare", "--mount", "sh", "-c", f"{script} && {drop}", "sh"]
