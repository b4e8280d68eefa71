"""Deadlines, and times as people write them."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from grader.assignment import Deadline
from grader.errors import InputError
from grader.messages import say


def zoned(time: datetime, deadline: Deadline | None) -> datetime:
    """The time on the deadline's clock, which is also the clock of a time without a zone."""
    if deadline is None:
        return time.astimezone()
    zone = ZoneInfo(deadline.timezone)
    return time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone)


def instant(time: datetime, deadline: Deadline | None) -> datetime:
    """For comparing. Within one zone Python compares clock faces, which summer time upsets."""
    return zoned(time, deadline).astimezone(UTC)


def due(deadline: Deadline, extension: datetime | None) -> datetime:
    """One student's deadline. An extension never brings it forward."""
    return max(instant(time, deadline) for time in (deadline.at, extension) if time)


def end_of_grace(deadline: Deadline, extension: datetime | None) -> datetime:
    """The last moment at which one student's work is on time."""
    return due(deadline, extension) + timedelta(minutes=deadline.grace_minutes)


def days_late(submitted_at: datetime, deadline: Deadline, extension: datetime | None) -> int:
    """Every 24 hours begun count as a day."""
    overdue = instant(submitted_at, deadline) - end_of_grace(deadline, extension)
    return max(0, math.ceil(overdue / timedelta(days=1)))


UNITS = {
    **dict.fromkeys(("w", "week", "weeks", "주"), timedelta(weeks=1)),
    **dict.fromkeys(("d", "day", "days", "일간"), timedelta(days=1)),
    **dict.fromkeys(("h", "hour", "hours", "시간"), timedelta(hours=1)),
}
CLOCK = re.compile(
    r"(?P<before>오전|오후)? ?(?<![\d:+])(?P<hour>\d\d?)(?=:|시| ?[ap]\.?m)"
    r"(:(?P<minute>\d\d)(:(?P<second>\d\d)(\.\d+)?)?|시( ?(?P<korean_minute>\d\d?)분)?)?"
    r" ?(?P<after>[ap]\.?m\.?)? ?(?P<offset>z|utc|gmt|[+-]\d\d(:?\d\d)?)?$"
)
DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def read_time(typed: str, deadline: Deadline | None) -> datetime:
    """A day with or without a clock time, or a length of time after the deadline."""
    text = " ".join(unicodedata.normalize("NFKC", typed).lower().split())
    # Without the plus, "19일" would as likely be a day of the month.
    span = re.fullmatch(r"\+? ?(\d{1,3}) ?(\D+)", re.sub(r"^(\+.*일)$", r"\1간", text))
    if span and span[2] in UNITS:
        if deadline is None:
            raise InputError(say("people.no_deadline", typed=typed))
        length = int(span[1]) * UNITS[span[2]]
        if UNITS[span[2]] < timedelta(days=1):
            return zoned(instant(deadline.at, deadline) + length, deadline)
        return zoned(deadline.at + length, deadline)
    clock = CLOCK.search(text)
    days = _days(text[: clock.start()] if clock else text)
    if len(days) > 1:
        raise InputError(say("people.two_days", typed=typed, one=days[0], other=days[1]))
    try:
        [day] = days
        if not 1970 < day.year < 3000:
            raise ValueError
        moment = _moment(day, clock) if clock else datetime.combine(day, time(23, 59, 59))
    except ValueError:
        raise InputError(say("people.no_time", typed=typed[:100])) from None
    if instant(moment, deadline) != instant(moment.replace(fold=1), deadline):
        raise InputError(say("people.clocks_change", typed=typed))
    return zoned(moment, deadline)


def _days(text: str) -> list[date]:
    """Every day that the text could mean."""
    text = re.sub(r"(?<=\d)(st|nd|rd|th|t$)| at ?$|[년월일,./-]", " ", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d) ?$", r"\1 \2 \3", text)
    days = set()
    for each in DAY_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(text.strip(), each).date())
    return sorted(days)


def _moment(day: date, clock: re.Match[str]) -> datetime:
    hour, minute = int(clock["hour"]), int(clock["minute"] or clock["korean_minute"] or 0)
    second = int(clock["second"] or 0)
    if half := clock["before"] or clock["after"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * half.startswith(("오후", "p"))
    next_day = (hour, minute, second) == (24, 0, 0)
    moment = datetime.combine(
        day + timedelta(next_day), time(0 if next_day else hour, minute, second)
    )
    if clock["offset"] in ("z", "utc", "gmt"):
        return moment.replace(tzinfo=UTC)
    return datetime.fromisoformat(moment.isoformat() + (clock["offset"] or ""))
