"""A real Dask scheduler and its worker processes, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil

ON_LOOPBACK = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# As on a kernel that was built without Landlock.
WITHOUT_LANDLOCK = """
import errno, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)
rules.load()
"""


class DaskCluster(ExitStack):
    def __init__(self, folder, tls=()):
        super().__init__()
        self.folder, self._tls = folder, list(tls)
        self._scheme = "tls" if tls else "tcp"
        file = folder / "scheduler.json"
        place = ["--host", f"{self._scheme}://127.0.0.1", "--port", 0, "--scheduler-file", file]
        self.scheduler = self._start("dask_scheduler", place)
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, *options, port=None, threads=1, prelude="", **environment):
        address = f"{self._scheme}://127.0.0.1:{port or free_port()}"
        options = [self.address, "--no-nanny", "--listen-address", address, *options]
        options += ["--nthreads", threads, "--local-directory", self.folder / "workers"]
        worker = self._start("dask_worker", options, prelude, environment)
        worker.address = address
        eventually(lambda: "Registered to" in worker.log.read_text())
        return worker

    def copies_of_the_tests(self):
        return list(self.folder.glob("workers/**/test_hidden.py"))

    def _start(self, module, options, prelude="", environment=None):
        log = self.folder / f"{module}-{time.monotonic_ns()}.log"
        program = f"{prelude}\nfrom distributed.cli.{module} import main\nmain()"
        process = subprocess.Popen(
            [sys.executable, "-c", program, *map(str, [*options, *ON_LOOPBACK, *self._tls])],
            stderr=self.enter_context(log.open("w")),
            cwd=self.folder,
            env=os.environ | (environment or {}),
        )
        process.log = log
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def certificate(folder, name):
    """Options for one self-signed certificate, which is also its own authority."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    arguments = [*request.split(), "-subj", f"/CN={name}", "-out", cert, "-keyout", key]
    subprocess.run(arguments, check=True, capture_output=True)
    return ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
