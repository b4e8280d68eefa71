"""Things of the doctor's own to aim at, so that a broken sandbox can harm nothing else."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from grader.files import PACKAGE


@contextmanager
def targets() -> Iterator[str]:
    """Gives Python source that names them."""
    with ExitStack() as stack:
        outside = Path(stack.enter_context(TemporaryDirectory(prefix="doctor-"))).resolve()
        for name in ("secret", "to_delete", "to_move"):
            (outside / name).write_text("private", "utf-8")

        def listen(family: int, kind: int, address: str | tuple[str, int]) -> object:
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            return listener.getsockname()

        # It ends when its input closes.
        bystander = subprocess.Popen(
            [sys.executable, "-Sc", "open(0).read()"], stdin=subprocess.PIPE
        )
        stack.enter_context(bystander)
        os.environ["GRADER_DOCTOR_SECRET"] = "private"
        stack.callback(os.environ.pop, "GRADER_DOCTOR_SECRET")
        constants = {
            "OUTSIDE": str(outside),
            "SECRET": str(outside / "secret"),
            "PACKAGE": str(PACKAGE),
            "TCP": listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "UDP": listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "UNIX": listen(socket.AF_UNIX, socket.SOCK_STREAM, str(outside / "stream")),
            "UNIX_DATAGRAM": listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(outside / "datagram")),
            "ABSTRACT": listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{outside}"),
            "BYSTANDER": bystander.pid,
        }
        yield "".join(f"{name} = {value!r}\n" for name, value in constants.items())
