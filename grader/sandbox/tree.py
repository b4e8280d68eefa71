"""The plain data that crosses the sandbox's wall, and how much of it may."""

from collections import deque
from dataclasses import dataclass
from typing import Any, TypeAlias

MAX_TREE_BYTES = 8 * 2**20
MAX_BLOB_BYTES = 256 * 2**20
MAX_PRINTED = 1_000_000
MAX_MESSAGE = 500

ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
OPERATORS = (*ARITHMETIC, "neg", "getitem", "setitem", "delitem")

Tree: TypeAlias = Any
"""None, a bool, a number, a string, or a list that starts with a tag."""


class TooLarge(Exception):
    def __str__(self) -> str:
        return "the value is too large or too deeply nested to be checked"


@dataclass
class Blob:
    """Raw bytes, which travel beside the tree."""

    data: memoryview


def is_mutable(value: object) -> bool:
    """Whether a change that a student's function makes to this argument is carried back."""
    return isinstance(value, list | dict | set | deque | bytearray) or type(value).__name__ in (
        "ndarray",
        "DataFrame",
        "Series",
    )
