import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from grader.assignment import Deadline
from grader.errors import InputError
from grader.gradebook.deadlines import days_late, read_time

SEOUL = Deadline(datetime(2027, 3, 15, 18, 0), "Asia/Seoul")
BERLIN = Deadline(datetime(2027, 3, 27, 12, 0), "Europe/Berlin")


@pytest.mark.parametrize(
    "typed",
    [
        "2027-03-22 18:00",
        "2027-03-22T18:00:00",
        "2027-03-22T09:00Z",
        "2027-03-22 04:00 -05:00",
        "2027/3/22 6pm",
        "2027. 3. 22. 오후 6:00",
        "2027년 3월 22일 18시",
        "22.03.2027 18:00",
        "3/22/2027 6:00 PM",
        "March 22nd, 2027 at 6 p.m.",
        "22 Mar 2027 18:00",
        "7 days",
        "+7d",
        "+7일",
        "1 week",
        "168h",
    ],
)
def test_a_time_is_read_however_it_is_written(typed):
    assert read_time(typed, SEOUL).isoformat() == "2027-03-22T18:00:00+09:00"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-03-22", "2027-03-22T23:59:59"),
        ("20270322", "2027-03-22T23:59:59"),
        ("2027-03-22 24:00", "2027-03-23T00:00:00"),
    ],
)
def test_a_day_lasts_to_its_end(typed, meant):
    assert read_time(typed, SEOUL).isoformat() == meant + "+09:00"


@pytest.mark.parametrize(
    "typed",
    [
        *("04/05/2027", "27-03-22", "3/22", "friday", "22일", "3", "", "2027-02-30", "18:00"),
        *("2027-03-22 25:00", "2027-03-22 18:00 CST", "2027-03-22 18pm", "9999-12-31 24:00"),
        *("2027-03-28 02:30", "2027-10-31 02:30", "2027-03-22 +09:00", "2027-03-22 1:00+99"),
    ],
)
def test_a_doubtful_time_is_refused(typed):
    with pytest.raises(InputError):
        read_time(typed, BERLIN)


def test_any_minute_survives_being_written_and_read():
    chance = random.Random(1)
    for _ in range(300):
        time = SEOUL.at + timedelta(minutes=chance.randrange(1_000_000))
        style = chance.choice(["%Y-%m-%d %H:%M", "%B %d, %Y %I:%M %p", "%Y년 %m월 %d일 %H시 %M분"])
        assert read_time(f"{time:{style}}", SEOUL) == time.replace(tzinfo=ZoneInfo("Asia/Seoul"))


def test_a_day_late_is_24_hours_even_when_the_clocks_change():
    assert days_late(datetime(2027, 3, 28, 13, 0), BERLIN, None) == 1
    assert days_late(datetime(2027, 3, 28, 13, 1), BERLIN, None) == 2
