"""The dates that a query names."""

import re
from typing import NamedTuple

from arc.stores._search.english import MONTHS

_MAX_DATES = 4
_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
_MONTH = rf"(?P<month>{'|'.join([*MONTHS, 'sept', *_NUMBERS])})\b\.?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
# Most exact first. A bare "may" or "2048" is seldom a date, so those need a preposition.
_SPELLINGS = [
    re.compile(rf"\b{spelling}", re.IGNORECASE)
    for spelling in (
        rf"{_YEAR}[-/](?P<month>[01]?\d)(?:[-/](?P<day>[0-3]?\d))?(?!\d)",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"(?:in|of|during|early|mid|late|last)[ -]{_MONTH}",
        rf"(?:in|of|during) {_YEAR}",
    )
]


class NamedDate(NamedTuple):
    """A part that the query leaves open is 0."""

    year: int
    month: int
    day: int


def dates_in(query: str) -> list[NamedDate]:
    found: list[NamedDate] = []
    for spelling in _SPELLINGS:
        for match in spelling.finditer(query):
            parts = match.groupdict()
            month = (parts.get("month") or "0").casefold()
            number = int(month) if month.isdecimal() else _NUMBERS.get(month[:3], 0)
            found.append(NamedDate(int(parts.get("year") or 0), number, int(parts.get("day") or 0)))
        query = spelling.sub(" ", query)
    return [date for date in dict.fromkeys(found) if any(date)][:_MAX_DATES]
