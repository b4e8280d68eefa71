"""Make process pools work in a sandbox, which has no /dev/shm, no /proc and no named sockets.

Sandboxes would share /dev/shm, and a named socket could be anybody's, so files and named pipes in
the scratch folder take their places. Every Python that student code starts runs this file too,
since its folder is on PYTHONPATH. So it imports little, and nothing from `grader`.
"""

import errno
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

# The size of a default pool, and so its use of every limit, must not depend on who grades.
CORES = 2
_SCRATCH = os.environ.get("GRADER_SCRATCH", "")
_SEMAPHORE_BYTES = 32
_NAME_BYTES = 16

_adjustments: dict[str, list[Callable[[Any], object]]] = {}


def after_import(name: str, adjust: Callable[[Any], object]) -> None:
    """Adjust a module as soon as it is imported, whether by the warm process or by a student."""
    if name in sys.modules:
        adjust(sys.modules[name])
        return
    if not _adjustments:
        sys.meta_path.insert(0, SimpleNamespace(find_spec=_find_and_adjust))
    _adjustments.setdefault(name, []).append(adjust)


def _find_and_adjust(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path) if name in _adjustments else None
    if spec and spec.loader:
        execute = spec.loader.exec_module

        def execute_and_adjust(module: ModuleType) -> None:
            execute(module)
            for adjust in _adjustments[name]:
                adjust(module)

        spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
    return spec


def adapt_to_the_sandbox() -> None:
    os.cpu_count = lambda: CORES
    os.sched_getaffinity = lambda _: set(range(CORES))
    os.getpgid = lambda pid: pid or os.getpid()  # To `killpg`, each child seems to lead a group.
    after_import("multiprocessing", _adapt_multiprocessing)
    after_import("multiprocessing.connection", _connect_through_named_pipes)
    after_import("multiprocessing.heap", lambda heap: heap.Arena._dir_candidates.clear())
    after_import("threadpoolctl", _find_no_thread_pools)
    after_import("joblib.externals.loky", _adapt_joblib)
    after_import("torch", _send_tensors_by_value)


def _shared_file(name: str) -> str:
    return f"{_SCRATCH}/.shared-{name.lstrip('/')}"


def _adapt_multiprocessing(multiprocessing: Any) -> None:
    _multiprocessing, _posixshmem = map(__import__, ("_multiprocessing", "_posixshmem"))

    def unlink(name: str) -> None:
        os.unlink(_shared_file(name))  # noqa: PTH108

    def shm_open(name: str, flags: int, mode: int = 0o600) -> int:
        return os.open(_shared_file(name), flags, mode)

    vars(_posixshmem).update(shm_open=shm_open, shm_unlink=unlink)
    vars(_multiprocessing).update(SemLock=_file_semaphore(_multiprocessing.SemLock))
    vars(_multiprocessing).update(sem_unlink=unlink)
    # A fork server needs a named socket. It is the default from Python 3.14 on.
    contexts = multiprocessing.context._concrete_contexts
    contexts["forkserver"] = contexts["spawn"]
    multiprocessing.context._default_context._default_context = contexts["fork"]


def _file_semaphore(original: Any) -> type:
    """Python's own semaphore, on a few bytes of a file that every user of it maps."""

    class SemLock(original):  # type: ignore[misc]
        name: str | None = None

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            import ctypes

            with open(_shared_file(name), "xb") as file:  # noqa: PTH123
                file.write(bytes(_SEMAPHORE_BYTES))
            semaphore = cls._rebuild(0, kind, maxvalue, name)
            if unlink:
                os.unlink(_shared_file(name))  # noqa: PTH108
                semaphore.name = None
            if ctypes.CDLL(None).sem_init(ctypes.c_void_p(semaphore.handle), True, value):
                raise ValueError(f"a semaphore cannot start at {value}")
            return semaphore

        @classmethod
        def _rebuild(cls, _handle: int, kind: int, maxvalue: int, name: str) -> Any:
            import ctypes
            import mmap

            with open(_shared_file(name), "r+b") as file:  # noqa: PTH123
                memory = ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0))
            semaphore = super()._rebuild(ctypes.addressof(memory), kind, maxvalue, None)
            semaphore.name, semaphore.memory = name, memory
            return semaphore

    return SemLock


def _connect_through_named_pipes(connection: Any) -> None:
    """For `Manager`. A client makes two pipes, and writes their name to the listener's pipe."""

    class TwoPipes(connection.Connection):  # type: ignore[misc]
        def __init__(self, reading: int, writing: int) -> None:
            super().__init__(reading)
            self._writer = connection.Connection(writing)
            self._send = self._writer._send

        def close(self) -> None:
            self._writer.close()
            super().close()

    class PipeListener:
        def __init__(self, address: str, *_: object) -> None:
            self._address, self._last_accepted = address, None
            os.mkfifo(address)
            self._requests = open(address, "r+b", buffering=0)  # noqa: PTH123, SIM115
            self.close = connection.util.Finalize(self, os.unlink, [address], exitpriority=0)

        def accept(self) -> TwoPipes:
            name = _shared_file(self._requests.read(_NAME_BYTES).decode())
            return TwoPipes(
                os.open(f"{name}.up", os.O_RDONLY), os.open(f"{name}.down", os.O_WRONLY)
            )

    def connect(address: str) -> TwoPipes:
        request = os.urandom(_NAME_BYTES // 2).hex()
        up, down = (f"{_shared_file(request)}.{way}" for way in ("up", "down"))
        with open(os.open(address, os.O_WRONLY | os.O_NONBLOCK), "wb") as listener:  # noqa: PTH123
            os.mkfifo(up)
            os.mkfifo(down)
            listener.write(request.encode())
        writing, reading = os.open(up, os.O_WRONLY), os.open(down, os.O_RDONLY)
        for pipe in (up, down):
            os.unlink(pipe)  # noqa: PTH108
        return TwoPipes(reading, writing)

    # A network address still goes to a real socket, which is refused with the usual error.
    listen_by_socket, connect_by_socket = connection.SocketListener, connection.SocketClient
    connection.SocketListener = lambda address, *rest: (
        PipeListener if isinstance(address, str) else listen_by_socket
    )(address, *rest)
    connection.SocketClient = lambda address: (
        connect if isinstance(address, str) else connect_by_socket
    )(address)


def _find_no_thread_pools(threadpoolctl: Any) -> None:
    """scikit-learn would look for them in /proc, and they have one thread each already."""
    threadpoolctl.ThreadpoolController._load_libraries = lambda _: None


def _adapt_joblib(loky: Any) -> None:
    """Its workers are forked, since importing scikit-learn again would use up a test's time."""
    import multiprocessing

    executor, work = loky.process_executor, loky.process_executor._process_worker

    def work_with_own_random_numbers(*arguments: object) -> None:
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        work(*arguments)

    executor.get_context = lambda: multiprocessing.get_context("fork")
    executor._process_worker = work_with_own_random_numbers
    # These would read /proc or /sys.
    executor._USE_PSUTIL = False
    executor.kill_process_tree = lambda process: (process.kill(), process.join())
    loky.backend.context._cpu_count_cgroup = lambda count: count
    loky.backend.context._count_physical_cores = lambda: (CORES, None)


def _send_tensors_by_value(torch: Any) -> None:
    """A DataLoader's workers would hand over their batches in /dev/shm."""
    reducers = torch.multiprocessing.reductions.reduction.ForkingPickler._extra_reducers
    for kind in [kind for kind in reducers if kind.__module__.startswith("torch")]:
        del reducers[kind]
    torch.UntypedStorage._new_shared = classmethod(lambda cls, size, **_: cls(size))


def _rename(src: Any, dst: Any, real: Callable[..., None] = os.rename, **folders: Any) -> None:
    """Before Linux 5.19, Landlock refuses a rename into another folder. `mv` then copies."""
    try:
        real(src, dst, **folders)
    except OSError as error:
        command = ["mv", "-T", "--", src, dst]
        if error.errno != errno.EXDEV or folders or os.spawnvp(os.P_WAIT, "mv", command):
            raise


if __name__ == "sitecustomize":
    if {"pip", "install"} <= {word.rpartition("/")[2].rstrip("3.") for word in sys.orig_argv[:4]}:
        os.write(2, b"Installs are skipped while grading.\n")
        os._exit(0)
    if os.environ.get("MPLBACKEND", "").startswith("module://"):
        os.environ["MPLBACKEND"] = "agg"  # Only the first process can show a figure.
    vars(os).update(rename=_rename, replace=_rename)
    adapt_to_the_sandbox()
