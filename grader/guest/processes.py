"""Shell lines, and what child processes and C code write to the standard streams."""

import codecs
import fcntl
import linecache
import os
import re
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_DESCRIPTORS = {"stdout": 1, "stderr": 2}
_SECONDS_BETWEEN_LOOKS = 0.05
# One command of a shell line, from its start to the next separator outside quotes.
_INSTALL = re.compile(
    r"""(?:^|(?<=[;&|(])|(?<=\bthen\ )|(?<=\bdo\ )) [ \t]* (?:sudo\ +(?:-\w+\ +)*)? (?:\w+=\S*\ +)*
    (?:\S+\ +-m\ +|uv\ +|\S*/)?
    (?: (?:pip[\d.]*|conda|mamba|micromamba|apt|apt-get|yum|dnf|brew|uv)
        (?:\ +-\S+)* \ +(?:install|uninstall|update|upgrade|remove|add)\b )
    (?:"[^"]*"|'[^']*'|\\\n|[<>]&|&>|[^;&|)\n])*""",
    re.VERBOSE | re.MULTILINE,
)


class StandardStreams:
    """Descriptors 1 and 2 lead to files, since a pipe would need a thread to keep it empty."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._files: dict[str, int] = {}
        self._offsets = dict.fromkeys(_DESCRIPTORS, 0)
        for name, descriptor in _DESCRIPTORS.items():
            with tempfile.TemporaryFile() as file:
                os.dup2(file.fileno(), descriptor)
            self._files[name] = os.dup(descriptor)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)

    def close(self) -> None:
        for file in self._files.values():
            os.close(file)

    @property
    def is_in_child(self) -> bool:
        return os.getpid() != self._owner

    def write(self, name: str, data: bytes) -> None:
        os.write(_DESCRIPTORS[name], data)

    def read(self, limit: int) -> Iterator[tuple[str, bytes]]:
        """What has been written since the last call, up to `limit` bytes of each stream."""
        for name, file in self._files.items():
            size, offset = os.lseek(file, 0, os.SEEK_END), self._offsets[name]
            if size != offset:
                start = offset if size > offset else 0  # `> /dev/stderr` empties the file.
                self._offsets[name] = size
                yield name, os.pread(file, min(size - start, limit), start)


def write_script_on_demand(spawn: Any) -> None:
    """A spawned process imports the main script, which the sandbox has only as cells."""
    prepare = spawn.get_preparation_data
    written: dict[str, str] = {}

    def prepare_with_script(name: str) -> dict[str, Any]:
        data: dict[str, Any] = prepare(name)
        file = data.get("init_main_from_path")
        if file and (file in written or not Path(file).exists()):
            cells = [each for each in linecache.cache if each.startswith("<cell ")]
            text = "\n".join("".join(linecache.getlines(cell)) for cell in cells)
            if text != written.get(file):
                written[file] = text
                Path(file).write_text(text, "utf-8")
        return data

    spawn.get_preparation_data = prepare_with_script


def without_installs(commands: str) -> str:
    """There is no network, and the rest of a line should run as if they had succeeded."""
    return _INSTALL.sub(" true ", commands)


def run_shell_line(command: str) -> int:
    """As IPython does it, but through a pipe, because a sandbox cannot open a terminal."""
    with subprocess.Popen(
        command,
        shell=True,
        executable=os.environ["SHELL"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as shell:
        assert shell.stdout
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        # A command that was put in the background may keep the pipe open for ever.
        while True:
            has_ended = shell.poll() is not None
            if select.select([shell.stdout], [], [], 0 if has_ended else _SECONDS_BETWEEN_LOOKS)[0]:
                if not (data := os.read(shell.stdout.fileno(), 2**16)):
                    break
                sys.stdout.write(decode(data))
            elif has_ended:
                break
    return shell.returncode
