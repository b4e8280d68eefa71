"""Start the service, and stop it with nothing left behind."""

import fcntl
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from grader.errors import InputError
from grader.gradebook import Database
from grader.gradebook.invitations import Invitations
from grader.service.course import Course
from grader.service.dispatcher import Dispatcher
from grader.service.routes import application
from grader.service.visit import Service

SECONDS_TO_FINISH_REQUESTS = 5


def serve(
    root: Path,
    address: tuple[str, int],
    jobs: int,
    max_upload: int,
    on_ready: Callable[[str, Invitations, Iterable[str]], None],
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The client is told.
    # A query gives up the interpreter's lock, and must get it back from a page being drawn.
    sys.setswitchinterval(0.0005)
    with _alone_in(root), _listening(*address) as listener, Database(root) as database:
        course = Course(root, database)
        dispatcher = Dispatcher(course, jobs)
        config = uvicorn.Config(
            application(Service(course, dispatcher, max_upload)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=SECONDS_TO_FINISH_REQUESTS,
        )
        server = uvicorn.Server(config)
        # uvicorn hears signals only while it runs, and then raises them again.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        with dispatcher:
            host = f"[{address[0]}]" if ":" in address[0] else address[0]
            url = f"http://{host}:{listener.getsockname()[1]}"
            on_ready(url, course.invitations, course.drafts)
            server.run([listener])


@contextmanager
def _alone_in(root: Path) -> Iterator[None]:
    descriptor = os.open(root / "assignments", os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("This course is already being served. Stop that first.") from None
        yield
    finally:
        os.close(descriptor)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen: {error.strerror}. Give another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
