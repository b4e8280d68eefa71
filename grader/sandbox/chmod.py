"""Make a file of the scratch folder executable for student code, as in `chmod +x run.sh`.

Landlock does not cover chmod, so the sandbox may not call it, and the warm process does this much
in its place. The path stays in one buffer that is then wiped: later sandboxes are copies of the
warm process, and must not find the names of this student's files in their memory.
"""

import ctypes
import os
import stat
from contextlib import ExitStack, suppress

CURRENT_FOLDER = -100  # AT_FDCWD
_LONGEST_PATH = 4096

_libc = ctypes.CDLL(None)


def make_executable(tid: int, descriptor: int, path_address: int, scratch: bytes) -> None:
    """The arguments are as for fchmodat, in the thread `tid`. With no path, it is fchmod."""
    path = ctypes.create_string_buffer(_LONGEST_PATH + 1)
    with ExitStack() as stack, suppress(OSError, OverflowError):
        stack.callback(ctypes.memset, path, 0, len(path))
        start = "cwd" if descriptor == CURRENT_FOLDER else f"fd/{descriptor}"
        stack.callback(os.close, file := os.open(f"/proc/{tid}/{start}", os.O_PATH))
        if path_address:
            stack.callback(os.close, memory := os.open(f"/proc/{tid}/mem", os.O_RDONLY))
            os.preadv(memory, [memoryview(path)[:_LONGEST_PATH]], path_address)
            if (file := _libc.openat(file, path, os.O_PATH)) < 0:
                return
            stack.callback(os.close, file)
        # The file that was opened is the one that is checked and changed, whatever is renamed.
        opened, folder = b"/proc/self/fd/%d" % file, scratch + b"/"
        length = _libc.readlink(opened, path, ctypes.c_size_t(len(folder)))
        mode = os.fstat(file).st_mode
        if (
            length == len(folder)
            and ctypes.string_at(path, length) == folder
            and stat.S_ISREG(mode)
        ):
            os.chmod(opened, stat.S_IMODE(mode) & 0o777 | 0o111)  # noqa: PTH101
