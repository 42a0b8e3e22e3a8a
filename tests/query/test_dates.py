import re
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailmcp.errors import Invalid
from mailmcp.when.dates import duration, moment

KYIV = ZoneInfo("Europe/Kyiv")
NOW = datetime(2026, 3, 11, 15, 0, tzinfo=KYIV)  # a Wednesday


@pytest.mark.parametrize(
    "typed",
    [
        *["2026-01-31", "2026/1/31", "2026.01.31", "20260131", "31.01.2026", "1/31/2026", "31-Jan-2026"],
        *[" 31  JANUARY 2026 ", "Jan 31, 2026", "January 31st", "the 31st of Jan", "Sat, 31 Jan 2026"],
        *["2026-01-30T22:00:00Z", "Fri, 30 Jan 2026 17:00:00 -0500", "2026-01-31 12am", "1769810400"],
    ],
)
def test_the_usual_spellings_give_the_same_moment(typed):
    assert moment(typed, KYIV, NOW) == datetime(2026, 1, 31, tzinfo=KYIV)


@pytest.mark.parametrize(
    ("typed", "back", "ahead"),
    [
        ("Monday at 9am", "2026-03-09 09:00", "2026-03-16 09:00"),
        ("9:30 pm on monday", "2026-03-09 21:30", "2026-03-16 21:30"),
        ("this wed 09:00", "2026-03-11 09:00", "2026-03-18 09:00"),
        ("tonight at 8pm", "2026-03-11 20:00", "2026-03-11 20:00"),
        ("20260312T093000", "2026-03-12 09:30", "2026-03-12 09:30"),
        ("wed 09:00", "2026-03-11 09:00", "2026-03-18 09:00"),
        ("on wednesday 16:00", "2026-03-04 16:00", "2026-03-11 16:00"),
        ("next wednesday 16:00", "2026-03-18 16:00", "2026-03-18 16:00"),
        ("tomorrow at noon", "2026-03-12 12:00", "2026-03-12 12:00"),
        ("at 9:00", "2026-03-11 09:00", "2026-03-12 09:00"),
        ("5 May 9:00", "2025-05-05 09:00", "2026-05-05 09:00"),
        ("2h", "2026-03-11 13:00", "2026-03-11 17:00"),
        ("in an hour", "2026-03-11 16:00", "2026-03-11 16:00"),
        ("3 days ago", "2026-03-08 15:00", "2026-03-08 15:00"),
        ("last 7 days", "2026-03-04 15:00", "2026-03-04 15:00"),
        ("in the past week", "2026-03-04 15:00", "2026-03-04 15:00"),
        ("in two weeks", "2026-03-25 15:00", "2026-03-25 15:00"),
        ("in half an hour", "2026-03-11 15:30", "2026-03-11 15:30"),
        ("an hour and a half from now", "2026-03-11 16:30", "2026-03-11 16:30"),
        ("29 february 9am", "2024-02-29 09:00", "2028-02-29 09:00"),
        ("in fifty minutes", "2026-03-11 15:50", "2026-03-11 15:50"),
        ("in thirteen days", "2026-03-24 15:00", "2026-03-24 15:00"),
        ("in forty-five minutes", "2026-03-11 15:45", "2026-03-11 15:45"),
        ("tomorrow, evening at 7.30", "2026-03-12 19:30", "2026-03-12 19:30"),
        ("Tomorrow, morning", "2026-03-12 00:00", "2026-03-12 09:00"),
        ("1h30m", "2026-03-11 13:30", "2026-03-11 16:30"),
        ("in 2 days at 3pm", "2026-03-13 15:00", "2026-03-13 15:00"),
        ("9am in a week", "2026-03-18 09:00", "2026-03-18 09:00"),
        ("next week", "2026-03-16 00:00", "2026-03-16 09:00"),
        ("next month", "2026-04-01 00:00", "2026-04-01 09:00"),
        ("friday next week at 10am", "2026-03-20 10:00", "2026-03-20 10:00"),
        ("tomorrow morning", "2026-03-12 00:00", "2026-03-12 09:00"),
        ("this evening", "2026-03-11 17:00", "2026-03-11 18:00"),
        ("tomorrow morning at seven", "2026-03-12 07:00", "2026-03-12 07:00"),
        ("friday at 3:30 in the afternoon", "2026-03-06 15:30", "2026-03-13 15:30"),
        ("tomorrow at 03:30", "2026-03-12 03:30", "2026-03-12 03:30"),
        ("tomorrow at 15", "2026-03-12 15:00", "2026-03-12 15:00"),
        ("tonight 7:30", "2026-03-11 19:30", "2026-03-11 19:30"),
        ("at 8 tonight", "2026-03-11 20:00", "2026-03-11 20:00"),
        ("tonight at 1am", "2026-03-12 01:00", "2026-03-12 01:00"),
        ("midnight", "2026-03-11 00:00", "2026-03-12 00:00"),
        ("tonight at midnight", "2026-03-12 00:00", "2026-03-12 00:00"),
        ("wednesday at midnight", "2026-03-05 00:00", "2026-03-12 00:00"),
    ],
)
def test_a_relative_time_looks_back_or_ahead_as_asked(typed, back, ahead):
    assert f"{moment(typed, KYIV, NOW):%F %R}" == back
    assert f"{moment(typed, KYIV, NOW, future=True):%F %R}" == ahead


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("03/04/2026", "could be 2026-04-03 or 2026-03-04"),
        ("03/04/26", "which number is which"),
        ("monday at 9", "morning or evening"),
        ("tomorrow at 3:30", "could be 03:30 or 15:30"),
        ("in 2 days at 3", "morning or evening"),
        ("tomorrow morning at 3pm", "not in the morning"),
        ("in 2 hours at 3pm", "not a date"),
        ("30m", "minutes or months"),
        ("2026-02-30 09:00", "no such date"),
        ("2026-03-29 03:30", "twice or never"),
        ("2026-10-25 03:30", "twice or never"),
        ("Monday 2026-03-17 09:00", "is a Tuesday"),
        ("2026-03-17 09:00 EST", "Give its offset"),
        ("2026-03-17", "no time of day"),
        ("soon", "not a date"),
        ("9" * 5000, "at most 100 characters"),
    ],
)
def test_a_doubtful_time_is_refused_with_the_reason(typed, message):
    with pytest.raises(Invalid, match=message):
        moment(typed, KYIV, NOW, future=True)


@pytest.mark.parametrize(
    ("typed", "hours"),
    [("90d", 2160), (" 90 Days", 2160), ("1h30m", 1.5), ("1.5h", 1.5), ("2w", 336), ("1 day and 2 hrs", 26)],
)
def test_durations_take_the_usual_units(typed, hours):
    assert duration(typed) == timedelta(hours=hours)


def test_minutes_after_hours_are_never_months():
    assert duration("1h30m", m_is_month=True) == duration("1h30") == timedelta(minutes=90)


@pytest.mark.parametrize("typed", ["", "90", "-1d", "d", "3 parsecs", "500ms", "999999y"])
def test_what_is_no_duration_is_refused(typed):
    with pytest.raises(Invalid):
        duration(typed)


PIECES = re.findall(
    r"\S+", "0 1 12 31 99 2026 0001 9999 - / : . + t z am pm at in ago next night last mon feb d y ² ٣"
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, " "]), max_size=10).map("".join), st.booleans())
def test_any_text_gives_a_moment_with_a_zone_or_invalid(typed, future):
    with suppress(Invalid):
        assert moment(typed, KYIV, NOW, future=future).utcoffset() is not None


def test_a_time_of_day_is_read_as_it_is_said_or_its_doubt_is_named():
    def ahead(typed):
        return moment(typed, KYIV, NOW, future=True)

    assert ahead("Monday at nine am") == ahead("monday 9:00")
    assert ahead("Mon 9.30pm") == ahead("monday 21:30")
    assert ahead("9am last friday") == ahead("last friday 9:00")
    for typed in ("Monday at nine", "monday at 9 o'clock"):
        with pytest.raises(Invalid, match="could be morning or evening"):
            ahead(typed)
    for typed in ("tomorrow 09:00 CET", "monday 9am PDT", "2027-01-04 09:00 Europe/Kyiv"):
        with pytest.raises(Invalid, match="Give its offset"):
            ahead(typed)
