"""Reads the dates in a text, however they are spelt."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Literal, NamedTuple

from arc._sources.characters import letters, narrow

Order = Literal["day first", "month first"]

# English, German, French, Spanish, Italian, Portuguese, Dutch, the Nordic languages, Polish, Czech,
# Finnish, Hungarian, Romanian, Turkish, Russian and Greek. No light library has these.
_MONTH_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari stycznia ledna tammikuuta "
    "ianuarie ocak января ιανουαρίου",
    "february februar février febrero febbraio fevereiro februari lutego února helmikuuta "
    "februarie şubat февраля φεβρουαρίου",
    "march märz maerz mrz mars marzo março maart mrt marts marca března maaliskuuta március "
    "martie mart марта μαρτίου",
    "april avril abril aprile kwietnia dubna huhtikuuta április aprilie nisan апреля απριλίου",
    "may mai mayo maggio maio mei maj maja května toukokuuta május mayıs мая μαΐου",  # noqa: RUF001
    "june juni juin junio giugno junho czerwca června kesäkuuta június iunie haziran июня ιουνίου",
    "july juli juillet julio luglio julho lipca července heinäkuuta július iulie temmuz июля "
    "ιουλίου",
    "august août agosto augustus augusti sierpnia srpna elokuuta augusztus ağustos августа "
    "αυγούστου",
    "september septembre septiembre setiembre settembre setembro września září syyskuuta "
    "szeptember septembrie eylül сентября σεπτεμβρίου",
    "october oktober octobre octubre ottobre outubro października října lokakuuta octombrie ekim "
    "октября οκτωβρίου",
    "november novembre noviembre novembro listopada listopadu marraskuuta noiembrie kasım ноября "  # noqa: RUF001
    "νοεμβρίου",
    "december dezember décembre diciembre dicembre dezembro desember grudnia prosince joulukuuta "
    "decembrie aralık декабря δεκεμβρίου",  # noqa: RUF001
)


def _months() -> dict[str, int]:
    """Each name, and each abbreviation that only one month has."""
    names = [(n, letters(name)) for n, row in enumerate(_MONTH_NAMES, 1) for name in row.split()]
    meanings: dict[str, set[int]] = {}
    for number, name in names:
        for length in (3, 4, 5):
            meanings.setdefault(name[:length], set()).add(number)
    short = {name: min(numbers) for name, numbers in meanings.items() if len(numbers) == 1}
    return short | {"mar": 3} | {name: number for number, name in names}


_MONTHS = _months()
_GAP = r"(?: ?\n[ \t]{0,200}+| {0,2}+)"
_DAY = r"(?P<day>\d{1,2})(?!\d)(?:st|nd|rd|th|ST|ND|RD|TH|er|ste|de|[º°])?"
_MONTH = r"(?P<month>[^\W\d_]{3,12}+)\.?"
_START, _END = r"(?=\d)(?<![\dA-Za-z])(?<!\d[.,:])", r"(?!\d|[.,:]\d)"
_NUMERIC = re.compile(
    r"(?=\d)(?<![\dA-Za-z])(?:(\d{1,4})( ?[./-] ?)(\d{1,2})\2(\d{1,4})|((?:19|20)\d{6}))(?!\d)"
)
_NAMED = (
    re.compile(
        rf"{_START}{_DAY}[./-]?{_GAP}(?:(?:day )?of |de )?{_MONTH} ?[,/-]?{_GAP}(?:del? |')?"
        rf"(?P<year>\d{{4}}|\d\d){_END}"
    ),
    re.compile(
        rf"\b{_MONTH}[/-]?{_GAP}(?:the )?{_DAY} ?[,/-]?{_GAP}'?"
        rf"(?P<year>\d{{4}}|(?:(?<=[,/'-])|(?<=, ))\d\d){_END}"
    ),
    re.compile(rf"{_START}(?P<year>\d{{4}})[./-]? ?{_MONTH}[ /-]?{_DAY}{_END}"),
    re.compile(
        r"(?P<year>(?<!\d)\d{4}|(?:令和|平成|昭和) ?(?:\d\d?|元)) ?[年년] ?"
        r"(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일号]"
    ),
)
_ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925}
_UNEVEN = re.compile(r"([./-])(?<=\d.) ?\d\d? ?\1")  # quick to find, and in every numeric date


class DateInText(NamedTuple):
    """One reading of a date. `03/04/2024` has two, each with the `order` that it assumes."""

    value: date
    start: int
    end: int
    order: Order | None = None


def dates_in(text: str) -> list[DateInText]:
    """Every reading of every date that has a day, a month and a year, by position."""
    text = narrow(text)
    found = [each for match in _NUMERIC.finditer(text) for each in _numeric(match)]
    named = sorted(_named(text), key=lambda each: (each.start, -each.end))
    kept: list[DateInText] = []
    for each in named:  # in "1 May 2020 June 5" the year belongs to the first
        if not kept or each.start >= kept[-1].end or each[1:] == kept[-1][1:]:
            kept.append(each)
    return sorted(found + kept, key=lambda each: each.start)


def date_order_of(text: str) -> Order | None:
    """The order of day and month in the text's numeric dates, if it shows just one."""
    text = narrow(text)
    shown: set[Order] = set()
    doubtful: list[DateInText] = []
    are_dotted = True
    for mark in _UNEVEN.finditer(text):
        match = _NUMERIC.search(text, max(mark.start() - 5, 0), mark.end() + 8)
        if not (match and match[1]) or len(match[1]) > 2:
            continue
        readings = list(_numeric(match))
        if any(each.order for each in readings):
            doubtful += readings
            are_dotted &= "." in match[2]
        elif readings and int(match[1]) != int(match[3]):
            shown.add("day first" if int(match[1]) > 12 else "month first")
    if doubtful and not shown:
        spelt_out = {each.value for each in _named(text)}
        shown = {each.order for each in doubtful if each.order and each.value in spelt_out}
        if not shown and are_dotted:
            return "day first"
    return shown.pop() if len(shown) == 1 else None


def _numeric(match: re.Match[str]) -> Iterator[DateInText]:
    (start, end), text = match.span(), match.string
    before, after = text[max(start - 2, 0) : start], text[end : end + 2]
    first, mark, second, third, compact = match.groups()
    marks = ".,/-" if compact else mark
    if before[:-1] and before[-1] in marks and (before[0].isdigit() or before[0].isupper()):
        return  # part of an id, as in INV-2024-01-02
    if after[1:].isdigit() and after[0] in marks:
        return
    if compact:
        first, second, third = compact[:4], compact[4:6], compact[6:]
    if len(first) == 4 and len(third) <= 2:
        values = _dates(first, int(second), int(third))
        yield from (DateInText(value, start, end) for value in values)
    elif len(first) <= 2:
        by_day, by_month = (
            _dates(third, int(m), int(d)) for d, m in ((first, second), (second, first))
        )
        if by_day and by_month and by_day != by_month:
            yield from (DateInText(value, start, end, "day first") for value in by_day)
            yield from (DateInText(value, start, end, "month first") for value in by_month)
        else:
            yield from (DateInText(value, start, end) for value in by_day or by_month)


def _named(text: str) -> Iterator[DateInText]:
    for pattern in _NAMED[:-1] if text.isascii() else _NAMED:
        position = 0
        while match := pattern.search(text, position):
            year, name = match["year"], match["month"]
            month = int(name) if name.isdecimal() else _MONTHS.get(letters(name))
            if year[:2] in _ERAS:
                year = str(_ERAS[year[:2]] + int(year[2:].replace("元", "1")))
            values = _dates(year, month, int(match["day"])) if month else []
            yield from (DateInText(value, *match.span()) for value in values)
            position = match.end() if values else match.start() + 1


def _dates(year: str, month: int, day: int) -> list[date]:
    """The dates that these can mean. A year from `30` to `69` may be of either century."""
    number = int(year)
    years = [number] * (len(year) == 4 and 1000 <= number < 2400)
    if len(year) == 2:
        years = [2000 + number] * (number < 70) + [1900 + number] * (number >= 30)
    dates = []
    for each in years:
        with suppress(ValueError):
            dates.append(date(each, month, day))
    return dates
