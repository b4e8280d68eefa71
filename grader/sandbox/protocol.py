"""What the worker and the sandbox say to each other."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from grader.sandbox.tree import MAX_MESSAGE

# How much one run may show, beside the assignment's limit on text.
MAX_OUTPUTS = 2000
MAX_IMAGES = 30
MAX_IMAGE_BYTES = 4 * 2**20
MAX_PROBLEMS = 500

Brief: TypeAlias = Annotated[str, Meta(max_length=MAX_MESSAGE)]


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
    pass


class Ready(Message):
    """The sandbox's first words, and the only ones that student code cannot have written."""

    refusal: str = ""


class Begin(Message):
    folder: str
    main_file: str
    is_script: bool
    typed: list[str]


class RunCell(Message):
    number: int
    source: str
    is_last: bool


class Starting(Message):
    """Asks leave to run the cell's next statement."""

    line: int
    helper: Brief = ""
    """The file and line, if the statement is in a module that this line imports."""


class Leave(Message):
    granted: bool


class Shown(Struct, array_like=True):
    kind: Literal["stdout", "stderr", "value", "png", "jpeg", "clear"]
    text: str = ""
    image: bytes = b""


class Problem(Struct, array_like=True):
    kind: Literal["error", "syntax", "shell", "flood"]
    line: int
    error_type: Brief = ""
    message: Brief = ""
    source: tuple[int, int] | None = None
    """The cell and line at which it was raised."""
    helper: Brief = ""


class Finished(Message):
    shown: list[Shown]
    problems: list[Problem]


class Exhausted(Message):
    """What ran out stays used up, so the run has to start again."""

    resource: Literal["memory", "disk"]


class Ask(Message):
    """A test's request, or, from the sandbox, a call of a test's callback."""

    body: list[Any]


class Answer(Message):
    body: list[Any]


AnyMessage: TypeAlias = (
    Ready | Begin | RunCell | Starting | Leave | Finished | Exhausted | Ask | Answer
)
