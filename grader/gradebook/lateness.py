"""Deadlines and penalties. Nothing here is stored: it follows from the times whenever asked."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from grader.assignment import Deadline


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


def days_late(submitted_at: datetime, deadline: Deadline, extension: datetime | None) -> int:
    """Every 24 hours begun count as a day."""
    overdue = instant(submitted_at, deadline) - due(deadline, extension)
    return max(0, math.ceil(overdue / timedelta(days=1)))
