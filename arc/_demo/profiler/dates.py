"""Dates and clock times in their common spellings."""

import re
from datetime import date

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_TIME = re.compile(
    r"(?:t|,? +| at )\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+]\d\d:?\d\d)?$"
)
_FILLER = re.compile(r"^(?:a\.d\.|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?) |(?<=\d)(?:st|nd|rd|th)")
_DATE = re.compile(r"(\d{1,4}|[a-z]+)[-/., ]+(\d\d?|[a-z]+)[-/., ]+(\d{1,4})", re.ASCII)
_MONTH = re.compile(r"\d{4}-\d\d|[a-z]+[- ]\d{4}", re.ASCII)
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d)(?::([0-5]\d))?", re.ASCII)


def read_date(text: str, order: str) -> int | None:
    """The day's ordinal. `order`, "day" or "month", says which comes first in 01/02/2024."""
    if len(text) > 60:
        return None
    text = _FILLER.sub("", _TIME.sub("", text.lower()))
    if _MONTH.fullmatch(text):
        text = f"{text}-1" if text[0].isdigit() else f"1-{text}"
    if not (match := _DATE.fullmatch(text)):
        return None
    first, second, third = match.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (order == "month" and second.isdigit() and "." not in text):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if len(year) == 2:
        if "." in text and len(first + second) < 4:
            return None  # 1.2.10 is a version
        year = ("20" if year < "69" else "19") + year
    try:
        day_of = date(int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return None
    return day_of.toordinal() if len(year) == 4 else None


def read_clock(text: str) -> int | None:
    """Seconds in H:MM or H:MM:SS."""
    match = _CLOCK.fullmatch(text)
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0) if match else None


def show_date(ordinal: float) -> str:
    return date.fromordinal(int(ordinal)).isoformat()


def show_clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
