"""What the worker and the sandbox say to each other, and the socket that carries it.

A frame is two lengths, a MessagePack message, and then the raw bytes of its arrays. The message has
the lower limit, because one byte of it can become sixty in memory.
"""

import io
import socket
import struct
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from grader.wire.tree import (
    MAX_BLOB_BYTES,
    MAX_MESSAGE,
    MAX_TREE_BYTES,
    ORIGINAL_BUILTINS,
    Blob,
    Stopped,
    TooLarge,
)

__builtins__ = ORIGINAL_BUILTINS

# How much one run may show, beside the assignment's limit on text.
MAX_OUTPUTS = 2000
MAX_IMAGES = 30
MAX_IMAGE_BYTES = 4 * 2**20
MAX_HTML_BYTES = 500_000
MAX_PROBLEMS = 500

ORIGINS_FILE = "opening.ipynb"
"""What stands for the student's notebook while staff's opening cells are run for everyone."""

_MAX_BYTES_JOINED = 2**16
_HEADER = struct.Struct("<II")

ShortText: TypeAlias = Annotated[str, Meta(max_length=MAX_MESSAGE)]
Watch: TypeAlias = Callable[[bool], None]


class Settings(Struct):
    """All that the warm process is told."""

    scratch: str
    packages: list[str]
    private: list[str]
    """Paths that stay unreadable even if they lie among the libraries."""
    memory_bytes: int
    disk_bytes: int
    output_bytes: int
    cpu_seconds: int
    landlock_abi: int | None = None
    """Use an older kernel's rules. Only the guard tests ask for this."""


class Message(Struct, tag=True, array_like=True):
    """Anything that crosses the channel. A new kind must also be listed in AnyMessage."""


class Ready(Message):
    """The sandbox's first message, and the only one that student code cannot have written."""

    refusal: str = ""


class Begin(Message):
    folder: str
    main_file: str
    is_script: bool
    answers: list[list[str]]
    """The names that each exercise asks for, which the starter shows too."""
    is_seen: bool = True
    """If nobody will see what the cells show, no time goes into drawing it."""


class RunCell(Message):
    number: int
    source: str
    is_last: bool


class Starting(Message):
    """Asks for permission to run the cell's next statement."""

    line: int
    helper: ShortText = ""
    """The file and line, if the statement is in a module that this line imports."""


class MayRun(Message):
    granted: bool


class FindNeeded(Message):
    """Sent in the place of Begin, to a sandbox that runs no code, so its reply can be trusted."""

    cells: dict[int, str]
    modules: dict[str, str]
    answers: list[list[str]]


class Needed(Message):
    """The places of the statements that the answers depend on."""

    places: list[str]


class Shown(Struct, array_like=True):
    kind: Literal["stdout", "stderr", "value", "png", "jpeg", "clear", "clear_later"]
    text: str = ""
    image: bytes = b""
    html: str = ""
    role: Literal["display", "result", "update"] = "display"
    display_id: ShortText = ""


class Accident(Struct, array_like=True):
    kind: Literal["error", "syntax", "unused", "shell", "flood"]
    line: int
    error_type: ShortText = ""
    message: ShortText = ""
    source: tuple[int, int] | None = None
    """The cell and line at which it was raised."""
    helper: ShortText = ""


class Finished(Message):
    shown: list[Shown]
    problems: list[Accident]


class Exhausted(Message):
    """What ran out stays used up, so the run has to start again."""

    resource: Literal["memory", "disk"]


class Ask(Message):
    """A test's request, or, from the sandbox, a call of a test's callback."""

    body: list[Any]


class Answer(Message):
    body: list[Any]


AnyMessage: TypeAlias = (
    Ready
    | Begin
    | RunCell
    | Starting
    | MayRun
    | Finished
    | Exhausted
    | Ask
    | Answer
    | FindNeeded
    | Needed
)


class Channel(io.RawIOBase):
    def __init__(self, connection: socket.socket, watch: Watch = lambda _: None) -> None:
        """`watch` is told after each transfer whether the socket timed out, and may raise."""
        self._socket = connection
        self._watch = watch
        self._outgoing: list[memoryview] = []
        self._incoming = memoryview(b"")
        self._read = io.BufferedReader(self).read  # So that a small frame takes one system call.
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._set_blob_aside)
        self._decoder = msgspec.msgpack.Decoder(AnyMessage, ext_hook=self._take_blob)

    def send(self, message: Message) -> None:
        self._outgoing = []
        tree = self._encoder.encode(message)
        blobs, self._outgoing = self._outgoing, []
        blob_bytes = sum(map(len, blobs))
        if len(tree) > MAX_TREE_BYTES or blob_bytes > MAX_BLOB_BYTES:
            raise TooLarge
        parts = [memoryview(_HEADER.pack(len(tree), blob_bytes) + tree), *blobs]
        if blobs and blob_bytes <= _MAX_BYTES_JOINED:  # Each send wakes the other side.
            parts = [memoryview(b"".join(parts))]
        for data in parts:
            while data:
                data = data[self._transfer(self._socket.send, data) :]

    def receive(self) -> AnyMessage:
        tree_bytes, blob_bytes = _HEADER.unpack(self._read(_HEADER.size))
        if tree_bytes > MAX_TREE_BYTES or blob_bytes > MAX_BLOB_BYTES:
            raise Stopped("crash")
        frame = memoryview(self._read(tree_bytes + blob_bytes))
        self._incoming = frame[tree_bytes:]
        try:
            message: AnyMessage = self._decoder.decode(frame[:tree_bytes])
        except Exception:
            raise Stopped("crash") from None
        finally:
            self._incoming = memoryview(b"")
        return message

    def ask(self, body: list[Any], serve: Callable[[list[Any]], list[Any]]) -> AnyMessage:
        """Send a request, and `serve` the other side's requests until something else comes."""
        self.send(Ask(body))
        while isinstance(message := self.receive(), Ask):
            self.send(Answer(serve(message.body)))
        return message

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._transfer(self._socket.recv_into, buffer)

    def _transfer(self, send_or_receive: Callable[[memoryview], int], data: memoryview) -> int:
        """Wait until some bytes have moved, and return how many."""
        while True:
            try:
                if not (count := send_or_receive(data)):
                    raise Stopped("crash")
            except ConnectionError:
                raise Stopped("crash") from None
            except BlockingIOError:
                self._watch(True)
            else:
                self._watch(False)
                return count

    def _set_blob_aside(self, blob: Blob) -> msgspec.msgpack.Ext:
        self._outgoing.append(blob.data)
        return msgspec.msgpack.Ext(1, len(blob.data).to_bytes(8))

    def _take_blob(self, _code: int, length: memoryview) -> Blob:
        # Each byte is handed out once, so a small message cannot repeat a large array.
        size = int.from_bytes(length)
        blob, self._incoming = self._incoming[:size], self._incoming[size:]
        return Blob(blob)
