"""A truth table with two labels, held as the exact decimals that were typed.

Students' checkers carry this module, so it imports the linear program only when asked.
"""

import json
import tomllib
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from grader.toolkit.separability import Inseparable, Separable

Number: TypeAlias = int | float | Decimal | Fraction


class Table:
    """Each row is the inputs, then the label. The larger label is for w·x + b > threshold."""

    def __init__(self, name: str, rows: Iterable[Iterable[Number]], threshold: Number = 0) -> None:
        self.name = name
        self.rows = [tuple(map(as_typed, row)) for row in rows]
        self.threshold = as_typed(threshold)
        self.points = [row[:-1] for row in self.rows]
        self.outputs = [plain(row[-1]) for row in self.rows]
        self.labels = sorted(set(self.outputs))
        if len(self.labels) != 2:
            raise ValueError(f"{name} has {len(self.labels)} different labels, and needs two.")
        self.fires = [output == self.labels[1] for output in self.outputs]

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def inputs(self) -> list[tuple[float, ...]]:
        """The points as a person would pass them: 1 and 0.3."""
        return [tuple(map(plain, point)) for point in self.points]

    def lookup(self, *inputs: float) -> float | None:
        """The label of the row with these inputs: a right answer that gives no weights away."""
        return self.outputs[self.inputs.index(inputs)] if inputs in self.inputs else None

    @cached_property
    def verdict(self) -> "Separable | Inseparable":
        """The weights of the widest margin, under this table's threshold, or else a witness."""
        from grader.toolkit.separability import Separable, widest_separator

        found = widest_separator(self.points, self.fires)
        if not isinstance(found, Separable):
            return found
        # 1.9 and -0.2 are easier to check by hand than 190 and -20.
        scale = 10 ** Decimal(int(max(map(abs, found.w)))).adjusted()
        return Separable(tuple(each / scale for each in found.w), found.b / scale + self.threshold)

    @property
    def separable(self) -> bool:
        from grader.toolkit.separability import Separable

        return isinstance(self.verdict, Separable)


def as_typed(value: Number) -> Fraction:
    """0.1 is one tenth, not the float nearest to it."""
    return value if isinstance(value, Fraction) else Fraction(str(value))


def plain(value: Fraction) -> float:
    return int(value) if value.denominator == 1 else float(value)


def load_spec(test_file: str) -> dict[str, Any]:
    """The assignment.toml that lies beside a test file, which passes its `__file__`."""
    return _parse(*_read_spec(test_file))


def load_tables(test_file: str) -> dict[str, Table]:
    """That file's tables. Test files get the same objects, and so share what is cached."""
    return _tables(*_read_spec(test_file))


def _read_spec(test_file: str) -> tuple[str, str]:
    """Its text and suffix. The students' checker has only the public part, as JSON."""
    path = Path(test_file).with_name("assignment.toml")
    path = path if path.exists() else path.with_suffix(".json")
    return path.read_text("utf-8-sig"), path.suffix


@cache
def _parse(text: str, suffix: str) -> dict[str, Any]:
    return tomllib.loads(text) if suffix == ".toml" else dict(json.loads(text))


@cache
def _tables(text: str, suffix: str) -> dict[str, Table]:
    return {
        name: Table(name, table["rows"], table.get("threshold", 0))
        for name, table in _parse(text, suffix).get("tables", {}).items()
    }
