"""The kinds of the standard library's values. A subclass is read through its base's methods."""

import ipaddress
import re
from array import array
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from time import struct_time
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from grader.wire.kinds import Kind, Unsupported, all_are, require

MAX_DECIMAL_EXPONENT = 10_000
_MAX_PATTERN_LENGTH = 5000
# Compiling a range such as [가-힣] takes time for each character in it.
_MAX_WIDE_RANGES = 10
_WIDE_RANGE = re.compile(r"-(?:[^\0-\xff]|\\[uUN])")
# ZoneInfo opens a file of this name.
_ZONE_NAME = re.compile(r"[A-Z][\w+-]{0,30}(/[A-Z][\w+-]{0,30}){0,2}", re.ASCII)
_DAY = ("year", "month", "day")
_TIME_OF_DAY = ("hour", "minute", "second", "microsecond")


def portable_zone(zone: Any, offset: timedelta | None) -> Any:
    """The standard library's time zone for any other: by pytz's name for it, or by its offset."""
    if zone is None or type(zone) is timezone:
        return zone
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if type(name) is str and _ZONE_NAME.fullmatch(name):
        return zone if type(zone) is ZoneInfo else ZoneInfo(name)
    if offset is None:
        raise Unsupported
    return timezone(offset)


def _of_integers(cls: type, *fields: str) -> Kind:
    def join(*numbers: int) -> Any:
        require(len(numbers) == len(fields) and all_are(int, numbers))
        return cls(*numbers)

    return Kind(cls, lambda value: [getattr(value, name) for name in fields], join)


def _of_text(cls: Any) -> Kind:
    def join(text: str) -> Any:
        require(type(text) is str)
        return cls(text)

    return Kind(cls, lambda value: [cls.__str__(value)], join)


def _of_moment(cls: Any, *fields: str) -> Kind:
    def split(moment: Any) -> list[Any]:
        offset = cls.utcoffset(moment)
        zone = portable_zone(moment.tzinfo, offset)
        # pytz keeps the offset in the zone object, where the standard library looks at the fold.
        if zone and zone.utcoffset(moment if cls is datetime else None) != offset:
            zone = None if offset is None else timezone(offset)
        return [zone, moment.fold, *(getattr(moment, name) for name in fields)]

    def join(zone: Any, fold: int, *numbers: int) -> Any:
        require(len(numbers) == len(fields) and all_are(int, numbers))
        return cls(*numbers, tzinfo=zone, fold=fold)

    return Kind(cls, split, join)


def _join_zone(name: str) -> ZoneInfo:
    require(_ZONE_NAME.fullmatch(name))
    return ZoneInfo(name)


def _join_decimal(digits: str) -> Decimal:
    require(type(digits) is str and abs(Decimal(digits).adjusted()) <= MAX_DECIMAL_EXPONENT)
    return Decimal(digits)


def _is_quick_to_compile(pattern: str) -> bool:
    is_short = len(pattern) <= _MAX_PATTERN_LENGTH
    return is_short and len(_WIDE_RANGE.findall(pattern)) <= _MAX_WIDE_RANGES


def _split_pattern(pattern: re.Pattern[Any]) -> list[Any]:
    is_bytes = isinstance(pattern.pattern, bytes)
    text = pattern.pattern.decode("latin-1") if is_bytes else str(pattern.pattern)
    if not _is_quick_to_compile(text):
        raise Unsupported
    return [text, is_bytes, int(pattern.flags & ~re.DEBUG)]


def _join_pattern(text: str, is_bytes: bool, flags: int) -> re.Pattern[Any]:
    require(_is_quick_to_compile(text) and type(flags) is int and not flags & re.DEBUG)
    source: Any = text.encode("latin-1") if is_bytes else text
    return re.compile(source, flags)


def _split_array(items: "array[Any]") -> list[Any]:
    return [items.typecode, memoryview(array.tobytes(items))]


def _join_array(code: str, data: memoryview) -> "array[Any]":
    items: array[Any] = array(code)
    items.frombytes(data)
    if code in "uw":
        items.tounicode()  # Raises for a number that is no character.
    return items


def _refill_array(target: "array[Any]", source: "array[Any]") -> None:
    array.__setitem__(target, slice(None), source)


def _join_struct_time(zone: str | None, offset: int | None, *numbers: int) -> struct_time:
    require(isinstance(zone, str | None) and isinstance(offset, int | None))
    require(len(numbers) == 9 and all_are(int, numbers))
    return struct_time((*numbers, zone, offset))


KINDS = [
    _of_integers(Fraction, "numerator", "denominator"),
    Kind(Decimal, lambda number: [Decimal.__str__(number)], _join_decimal),
    _of_integers(date, *_DAY),
    _of_integers(timedelta, "days", "seconds", "microseconds"),
    _of_moment(datetime, *_DAY, *_TIME_OF_DAY),
    _of_moment(time, *_TIME_OF_DAY),
    Kind(timezone, lambda zone: zone.__getinitargs__(), timezone),
    Kind(ZoneInfo, lambda zone: [portable_zone(zone, None).key], _join_zone),
    Kind(struct_time, lambda when: [when.tm_zone, when.tm_gmtoff, *when], _join_struct_time),
    *map(_of_text, (type(Path()), PurePosixPath, PureWindowsPath, UUID)),
    *map(_of_text, (ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface)),
    *map(_of_text, (ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface)),
    Kind(re.Pattern, _split_pattern, _join_pattern),
    Kind(array, _split_array, _join_array, _refill_array),
]
