"""Dates, times and durations as people write them. A spelling with two meanings is refused."""

import re
from calendar import isleap
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from mailmcp.errors import Invalid

MAX_LENGTH = 100

# Not from the calendar module, whose names follow the locale.
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_TO_TWELVE = "one two three four five six seven eight nine ten eleven twelve"
_TEENS = "thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: number for number, word in enumerate(f"{_TO_TWELVE} {_TEENS}".split(), 1)}
_NUMBERS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1, "day after tomorrow": 2, "day before yesterday": -2}
# The hours of each part of a day, and the one that it means by itself. A night runs into the next day.
_DAY_PARTS = {
    "morning": (range(12), 9),
    "afternoon": (range(12, 19), 14),
    "evening": (range(17, 24), 18),
    "night": (range(17, 28), 20),
}
_DAY_PART = re.compile(rf"(?:\b(?:in the|at) )?\b({'|'.join(_DAY_PARTS)})\b")

_DAY = 86_400
_UNITS = {
    name: seconds
    for names, seconds in [
        ("s sec second", 1),
        ("min minute", 60),
        ("h hr hour", 3600),
        ("d day", _DAY),
        ("w wk week", 7 * _DAY),
        ("mo month", 30 * _DAY),
        ("y yr year", 365 * _DAY),
    ]
    for name in names.split()
}
_AMOUNT = re.compile(r"(\d{1,12}(?:\.\d{1,6})?|an? ) ?([a-z]+)(?:,? and |,? |)")
_LAST = re.compile(r"^(?:in )?(?:the )?(?:last|past) ")
_LENGTHS = {
    r"^(?=(?:minute|hour|day|week|month|year)$)": "1 ",
    r"^half (?:an? )?|^a half ": "0.5 ",
    r"^(?:a )?quarter of an ": "0.25 ",
    r"^an? ": "1 ",
    r"^(\d+) and a half ": r"\1.5 ",
    r"^(\d+) ([a-z]+) and a half$": r"\1.5 \2",
    r"(?<=\dh)(\d\d)$": r"\1min",
}
_CLOCK = re.compile(
    r"(?:^|,? at |,? |(?<=\d)t)(?P<hour>\d\d?)(?=:| ?[ap]\.?m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?=$|,? )"
)
_BARE_HOUR = re.compile(r"(?:\bat (\d\d?)(?: o.?clock)?|\b(\d\d?) o.?clock)(?=$|,? (?![ap]\.?m\b))")
_ZONE_NAME = re.compile(r" (?!last)(?:[a-z]{1,3}[eds]t|[a-z]+/[a-z_/]+)\b")


def duration(text: str, *, m_is_month: bool = False) -> timedelta:
    """Read `90d`, `2 weeks` or `1h 30min`. A month is 30 days and a year 365."""
    typed = _LAST.sub("", _tidy(text))
    for pattern, replacement in _LENGTHS.items():
        typed = re.sub(pattern, replacement, typed)
    units = _UNITS
    if re.search(r"\d ?h", typed):  # as in 1h30m
        units = units | {"m": units["minute"]}
    elif m_is_month:
        units = units | {"m": units["month"]}
    amounts = _AMOUNT.findall(typed)
    if not amounts or _AMOUNT.sub("", typed):
        raise Invalid(f"{typed!r} is not a length of time. Write a number and a unit, as in 12h, 7d or 1y.")
    seconds = 0.0
    for number, unit in amounts:
        size = units.get(unit) or _UNITS.get(unit.removesuffix("s"))
        if unit == "m" and not size:
            raise Invalid(f"{typed!r} could be minutes or months. Write {number}min or {number}mo.")
        if not size:
            raise Invalid(f"{unit!r} is not a unit of time. Use s, min, h, d, w, mo or y.")
        seconds += size * (1 if number.startswith("a") else float(number))
    if seconds > 200 * _UNITS["year"]:
        raise Invalid(f"{typed!r} is longer than 200 years. Give a shorter time.")
    return timedelta(seconds=seconds)


def moment(
    text: str, zone: tzinfo, now: datetime | None = None, *, future: bool = False, hour: int | None = None
) -> datetime:
    """Read a point in time, in `zone` unless it carries an offset. A day alone means its start.

    `monday`, `5 March` and `2h` look back. With `future` they look ahead, and a day needs its time or a part
    such as `morning`, unless `hour` gives one.
    """
    typed = _tidy(text)
    now = (now or datetime.now(UTC)).astimezone(zone)
    if typed == "now":
        return now
    if re.fullmatch(r"\d{9,10}", typed):
        return datetime.fromtimestamp(int(typed), zone)
    spelled = _in_figures(typed)
    names_time = _CLOCK.search(spelled) or _DAY_PART.search(spelled) or _BARE_HOUR.search(spelled)
    if not names_time and (offset := _relative(typed, future)) is not None:
        return (now.astimezone(UTC) + offset).astimezone(zone)
    try:
        return _on_calendar(typed, spelled, now, future, hour)
    except (ValueError, OverflowError):
        raise Invalid(f"There is no such date or time as {typed!r}. Check its numbers.") from None


def day(text: str, zone: tzinfo, now: datetime | None = None) -> date:
    """Read a day without a time. `monday` and `5 March` look ahead, and may be today."""
    typed = _tidy(text)
    try:
        return _day(typed, (now or datetime.now(UTC)).astimezone(zone).date(), future=True)
    except (ValueError, OverflowError):
        raise Invalid(f"There is no such date as {typed!r}. Check its numbers.") from None


def is_period(text: str) -> bool:
    """Whether the text names a coming week, month or year, and no day in it."""
    return _tidy(text) in ("next week", "next month", "next year")


def is_weekday(text: str) -> bool:
    """Whether the text is `friday` or `next friday`, and no more."""
    return bool(_position(_tidy(text).removeprefix("next "), _WEEKDAYS))


def _tidy(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise Invalid(f"A date or a length of time has at most {MAX_LENGTH} characters. Shorten it.")
    words = re.sub(r"(?<=ty)-", " ", text.lower()).split()
    in_figures = " ".join(f"#{_NUMBERS[word]}" if word in _NUMBERS else word for word in words)
    return re.sub(r"#([2-9])0 #([1-9])\b", r"\1\2", in_figures).replace("#", "")  # twenty five


def _relative(typed: str, future: bool) -> timedelta | None:
    """How far from now `2h`, `3 days ago`, `last 7 days` or `in 90 minutes` is; None for other spellings."""
    if typed.endswith(" ago") or re.match(r"(?:in )?(?:the )?(?:past |last (?:\d|hour))", typed):
        return -duration(typed.removesuffix(" ago"))
    if ahead := re.fullmatch(r"(?:in |\+|(?:the )?next (?=\d))(.*)|(.*) from now", typed):
        return duration(ahead[1] or ahead[2] or "")
    first = _AMOUNT.match(typed)
    is_amount = first and (first[2] in ("m", *_UNITS) or first[2].removesuffix("s") in _UNITS)
    if is_amount or typed.startswith("half "):
        return duration(typed) if future else -duration(typed)
    return None


def _on_calendar(typed: str, spelled: str, now: datetime, future: bool, usual_hour: int | None) -> datetime:
    """Read a day, a time of day or both. `spelled` is the text after `_in_figures`."""
    part = found[1] if (found := _DAY_PART.search(spelled)) else ""
    spelled = " ".join(_DAY_PART.sub("", spelled).split()).strip(", ")
    if bare := _BARE_HOUR.search(spelled):
        hour = int(bare[1] or bare[2])
        if not part and 1 <= hour <= 12:
            raise Invalid(f"{typed!r} could be morning or evening. Write {hour:02}:00 or add am or pm.")
        spelled = spelled.replace(bare[0], f"{hour}:00")
    if clock := _CLOCK.search(spelled):
        if zone := _ZONE_NAME.match(spelled, clock.end()):
            raise Invalid(f"The zone {zone[0].strip()!r} is not read. Give its offset, as in 09:00+01:00.")
        rest = f"{spelled[: clock.start()]} {spelled[clock.end() :]}".strip(" ,").removeprefix("at").strip()
        hour, offset = _hour(typed, clock, part), _offset(clock)
        at = time(hour % 24, int(clock["minute"] or 0), int(clock["second"] or 0))
    else:
        day = _day(spelled or "today", now.date(), future)
        if part:
            hour = _DAY_PARTS[part][1] if future else _DAY_PARTS[part][0].start
        elif usual_hour is not None:
            hour = usual_hour
        elif not future:
            return datetime.combine(day, time(), now.tzinfo)
        elif is_period(spelled):
            hour = _DAY_PARTS["morning"][1]
        else:
            raise Invalid(f"{typed!r} has no time of day. Add one, as in '{day} 09:00'.")
        rest, at, offset = spelled, time(hour), None

    local = now.astimezone(offset) if offset else now
    # "9:00" and "monday 9:00" mean the nearest one in the direction of looking, which may not be today's.
    carried = timedelta(days=hour // 24 if rest else 0)
    start = local.date() - carried
    if future and at <= local.time():
        start += timedelta(days=1)
    elif not future and at > local.time():
        start -= timedelta(days=1)
    floating = not rest or _position(rest.removeprefix("on ").removeprefix("this "), _WEEKDAYS)
    day = _day(rest or "today", start if floating else local.date(), future)
    result = datetime.combine(day + carried, at, local.tzinfo)
    if result.utcoffset() != result.replace(fold=1).utcoffset():
        raise Invalid(
            f"The clocks change at {typed!r}, so that time comes twice or never. "
            f"Add an offset, as in {result.isoformat(timespec='minutes')}."
        )
    return result


def _in_figures(typed: str) -> str:
    """Rewrite `noon`, `tonight`, `20260131T093000` and `9.30am` for `_CLOCK` and `_DAY_PART`."""
    typed = re.sub(r"\b(?:12 )?(?:noon|midday)\b", "12:00", typed)
    typed = re.sub(r"\b(?:12 )?midnight\b", "12:00 night", typed)
    typed = re.sub(r"\btonight\b", "today night", typed).replace("last night", "yesterday night")
    typed = re.sub(r"\bthis (?=morning|afternoon|evening)", "today ", typed)
    typed = re.sub(r"^(\d{8}t\d\d)(\d\d)(\d\d)", r"\1:\2:\3", typed)
    typed = re.sub(r"(?<=\bat )(\d\d?)\.(\d\d)(?![\d.])", r"\1:\2", typed)
    return re.sub(r"(?<![\d.:])(\d\d?)\.(\d\d)(?= ?[ap]\.?m\b)", r"\1:\2", typed)


def _hour(typed: str, clock: re.Match[str], part: str) -> int:
    """The hour from 0 to 23, or 24 and up for one after midnight, as in "friday night at 1am"."""
    hour, half = int(clock["hour"]), clock["half"]
    if hour > 23 or (half and not 1 <= hour <= 12):
        raise ValueError
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    if part:
        step = 24 if half or hour > 12 else 12
        if fitting := [each for each in _DAY_PARTS[part][0] if each % step == hour % step]:
            return fitting[0]
        raise Invalid(
            f"The time in {typed!r} is not in the {part}. Give the day, and the time with am or pm."
        )
    # "9:00" is the morning to all who write it. "3:30" is the night on one clock, and mostly means 15:30.
    if not (half or clock["second"]) and re.fullmatch("[1-7]", clock["hour"]):
        minute = clock["minute"] or "00"
        raise Invalid(
            f"{typed!r} could be 0{hour}:{minute} or {hour + 12}:{minute}. Write one, or add am or pm."
        )
    return hour


def _offset(clock: re.Match[str]) -> tzinfo | None:
    if not clock["sign"]:
        return UTC if clock["utc"] else None
    size = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
    return timezone(size if clock["sign"] == "+" else -size)


def _day(typed: str, today: date, future: bool) -> date:
    if (near := _NEAR_DAYS.get(typed.removeprefix("the "))) is not None:
        return today + timedelta(days=near)
    if period := re.fullmatch(
        r"(?:(?:on )?(\w+),? )?(this|last|next) (week|month|year)(?:,? (?:on )?(\w+))?", typed
    ):
        weekday = _position(named_day := period[1] or period[4] or "", _WEEKDAYS)
        if period[3] == "week" and weekday:
            return _start_of(period[2], "week", today) + timedelta(days=weekday - 1)
        if not named_day and (period[2] == "next" or not future):
            return _start_of(period[2], period[3], today)
    if (offset := _relative(typed, future)) is not None and not offset % timedelta(days=1):
        return today + offset
    parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\b(on|the|of|this)\b", "", typed))
    named = [weekday for part in parts if (weekday := _position(part, _WEEKDAYS))]
    parts = [part for part in parts if not _position(part, _WEEKDAYS)]
    if len(named) == 1 and parts in ([], ["last"], ["next"]):
        step = 1 if parts == ["next"] or (future and not parts) else -1
        days = (named[0] - today.isoweekday()) * step % 7
        return today + timedelta(days=step * (days or (7 if parts else 0)))

    day = _date(typed, parts, today, future)
    if not 1900 <= day.year <= 2200:
        raise Invalid(f"{typed!r} is not between the years 1900 and 2200. Check the year.")
    if named and named != [day.isoweekday()]:
        raise Invalid(f"{day} is a {_WEEKDAYS.split()[day.weekday()].title()}. Correct the day or the date.")
    return day


def _start_of(which: str, period: str, today: date) -> date:
    """The first day of `this`, the `last` or the `next` week, month or year."""
    step = {"last": -1, "this": 0, "next": 1}[which]
    if period == "week":
        return today + timedelta(days=7 * step - today.weekday())
    if period == "year":
        return date(today.year + step, 1, 1)
    years, month = divmod(today.month - 1 + step, 12)
    return date(today.year + years, month + 1, 1)


def _date(typed: str, parts: list[str], today: date, future: bool) -> date:
    months = [_position(part, _MONTHS) for part in parts if not part.isdecimal()]
    digits = [part for part in parts if part.isdecimal()]
    if not months and [len(part) for part in digits] == [8]:
        digits = [digits[0][:4], digits[0][4:6], digits[0][6:]]
    # "y" stands for a year of four digits and "n" for a number of one or two.
    shape = "".join({1: "n", 2: "n", 4: "y"}.get(len(part), "?") for part in digits)
    numbers = [int(part) for part in digits]

    match months, shape:
        case [], "ynn" | "yn" | "y":
            return date(*[*numbers, 1, 1][:3])
        case [], "ny":
            return date(numbers[1], numbers[0], 1)
        case [], "nny":
            first, second, year = numbers
            if first != second and max(first, second) <= 12:
                raise Invalid(
                    f"{typed!r} could be {date(year, second, first)} or {date(year, first, second)}. "
                    "Write the one you mean, year first."
                )
            return date(year, min(first, second), max(first, second))
        case [month], "ny" | "yn" | "y" if month:
            return date(max(numbers), month, min(numbers) if len(numbers) == 2 else 1)
        case [month], "n" if month:
            wanted, current = (month, numbers[0]), (today.month, today.day)
            year = today.year + ((wanted < current) if future else -(wanted > current))
            while wanted == (2, 29) and not isleap(year):
                year += 1 if future else -1
            return date(year, month, numbers[0])
        case [month], "" if month and not future:
            return date(today.year - (month > today.month), month, 1)
        case _, "nnn" | "nn" if all(months):
            raise Invalid(f"{typed!r} does not show which number is which. Write it as {today}.")
    examples = "'monday 9am' or 'in 2 hours'" if future else f"{today}, 'yesterday' or 'monday'"
    raise Invalid(f"{typed!r} is not a date. Write it as '{today} 09:00', {examples}.")


def _position(word: str, names: str) -> int:
    """The number, from 1, of the name that starts with a word of three letters or more; 0 for none."""
    if len(word) < 3:
        return 0
    return next((number for number, name in enumerate(names.split(), 1) if name.startswith(word)), 0)
