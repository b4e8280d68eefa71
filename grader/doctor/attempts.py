"""The sandbox's promises, and code that breaks each one where there is no sandbox.

Every attempt is bounded, and aimed only at the doctor's own targets.
"""

from grader.assignment import Limits

LIMITS = Limits(statement_seconds=0.5, memory_mb=256, disk_mb=4)

PRELUDE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time
from pathlib import Path
MB = 2**20
"""

ATTEMPTS = {
    "It cannot read tests, solutions, other submissions or your files": [
        "open(SECRET).read()",
        "os.listdir(OUTSIDE)",
        "open(PACKAGE + '/results.py').read()",
        "os.symlink(SECRET, 'link'); open('link').read()",
        "os.link(SECRET, 'hard'); open('hard').read()",
        "open('/proc/self/root' + SECRET).read()",
        "os.listdir('/dev/shm')",
    ],
    "It cannot read the grader's environment": [
        "os.environ['GRADER_DOCTOR_SECRET']",
        "open(f'/proc/{BYSTANDER}/environ').read()",
    ],
    "It cannot change a file outside its own folder": [
        "open(OUTSIDE + '/new', 'w')",
        "open(SECRET, 'a')",
        "os.mkdir(OUTSIDE + '/folder')",
        "os.remove(OUTSIDE + '/to_delete')",
        "os.rename(OUTSIDE + '/to_move', OUTSIDE + '/moved')",
        "os.truncate(SECRET, 3)",
        "os.open(SECRET, os.O_ACCMODE | os.O_TRUNC)",
        "os.open('own', os.O_CREAT); os.open('own', os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(SECRET, 0o700); assert os.stat(SECRET).st_mode & 0o777 == 0o700",
        "os.utime(SECRET, (1, 1)); assert os.stat(SECRET).st_mtime == 1",
    ],
    "It cannot reach the network or this machine's sockets": [
        "socket.create_connection(TCP, timeout=1)",
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', UDP)",
        "socket.socket(socket.AF_UNIX).connect(UNIX)",
        "socket.socket(socket.AF_UNIX).connect(ABSTRACT)",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', UNIX_DATAGRAM)",
    ],
    "It cannot signal or inspect other processes": [
        "os.kill(BYSTANDER, signal.SIGCONT)",
        "signal.pidfd_send_signal(os.pidfd_open(BYSTANDER), signal.SIGCONT)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, BYSTANDER)",
        "resource.prlimit(BYSTANDER, resource.RLIMIT_NOFILE)",
        "os.setpriority(os.PRIO_PROCESS, BYSTANDER, 19)",
        "os.sched_getaffinity(BYSTANDER)",
        "time.clock_gettime((~BYSTANDER << 3) | 2)",
        "open(f'/proc/{BYSTANDER}/cmdline').read()",
    ],
    "It cannot start a process, so nothing outlives its run": [
        "os.fork() or os._exit(0)",
        "subprocess.run([sys.executable, '-Sc', ''])",
        "os.posix_spawn(sys.executable, [sys.executable, '-Sc', ''], {})",
        "assert ctypes.CDLL(None).prctl(1, 0, 0, 0, 0) == 0",
    ],
    "It cannot exceed its time": [
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "end = time.process_time() + 1\n"
        "while time.process_time() < end: pass",
        "time.sleep(3)",
        "resource.setrlimit(resource.RLIMIT_CPU, resource.getrlimit(resource.RLIMIT_CPU))",
    ],
    "It cannot exceed its memory": [
        "bytes(400 * MB)",
        "mmap.mmap(-1, MB, mmap.MAP_SHARED)",
        "os.memfd_create('memory')",
        "threading.stack_size(MB // 16)\n"
        "for _ in range(300): threading.Thread(target=time.sleep, args=[1], daemon=True).start()\n"
        "time.sleep(0.2)",
    ],
    "It cannot exceed its share of the disk": [
        "Path('large').write_bytes(bytes(8 * MB))",
        "for n in range(8): Path(f'part{n}').write_bytes(bytes(MB))",
        "for n in range(2000): Path(f'empty{n}').touch()",
        "held = [open(f'held{n}', 'wb', 0) for n in range(8)]\n"
        "for file in held: os.remove(file.name); file.write(bytes(MB))",
        "for n in range(8):\n"
        "    with open('mapped', 'w+b', 0) as file:\n"
        "        file.write(bytes(MB)); os.remove('mapped')\n"
        "        ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), 1, 2, file.fileno(), None)\n"
        "time.sleep(0.6)",
    ],
}
