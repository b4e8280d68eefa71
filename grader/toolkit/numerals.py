"""Numbers as people and spreadsheets write them, read as the exact decimals that they show."""

import re
from decimal import Decimal
from fractions import Fraction

MAX_LENGTH = 500
MAX_EXPONENT = 999

_PLAIN = str.maketrans(
    "−–—‐‑－＋０１２３４５６７８９．，\u00a0\u202f\u2009’",
    "------+0123456789.,   '",
    "\u200b\u200e\u200f\ufeff",
)
_NUMERAL = re.compile(
    r"([-+]?) ?([.,]?\d[\d.,' ]*?)(?:[eE]([-+]?\d+))?(?: ?(%)|/([1-9]\d*))?", re.A
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, other in (".,", ",.")
}
_EVERYDAY = re.compile(r"-?\d{1,40}(\.(\d{1,2}|\d{4,40}))?([eE][-+]?\d{1,3})?", re.A)
_TRUTH = {"false": "0", "true": "1"}


def plain(cell: str) -> str:
    """The cell without typography: true minus signs, full-width digits, special spaces."""
    return (cell if cell.isascii() else cell.translate(_PLAIN)).strip()


def readings(cell: str) -> dict[str, Fraction]:
    """The value of a plain cell under each decimal mark that makes a number of it.

    `0,5` has one reading. `1,234` has two that differ, `7` two that agree, and `seven` none.
    """
    if _EVERYDAY.fullmatch(cell):  # Nearly every cell, and three times as quick.
        value = Fraction(*Decimal(cell).as_integer_ratio())
        return dict.fromkeys("." if "." in cell else ".,", value)
    if cell.startswith("(") and cell.endswith(")"):  # The accountant's minus.
        cell = "-" + cell[1:-1]
    numeral = len(cell) <= MAX_LENGTH and _NUMERAL.fullmatch(_TRUTH.get(cell.lower(), cell))
    if not numeral or abs(int(numeral[3] or 0)) > MAX_EXPONENT:
        return {}
    sign, digits, exponent, percent, divisor = numeral.groups()
    if divisor and not digits.isdigit():  # 1 100/3 could be a mixed number.
        return {}
    values = {}
    for mark, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(digits):
            whole = re.sub(r"\D", "", parts[1])
            value = Fraction(Decimal(f"{sign}{whole}.{parts[2] or ''}e{exponent or 0}"))
            values[mark] = value / (100 if percent else int(divisor or 1))
    return values


def under(mark: str, values: dict[str, Fraction]) -> Fraction:
    """The reading under this mark, or else the only one."""
    return values[mark] if mark in values else next(iter(values.values()))
