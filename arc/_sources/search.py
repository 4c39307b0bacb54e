"""Finds one value, or one quoted passage, in one text."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Generic, TypeVar

from arc._core.evidence import Span
from arc._sources.characters import is_unspaced, letters, narrow
from arc._sources.dates import Order, date_order_of, dates_in
from arc._sources.numbers import decimal_mark_of, number_words_in, numbers_in
from arc._sources.phrases import Phrases

Scalar = str | int | float
_Value = TypeVar("_Value")
_Reading = tuple[_Value, int, int, str | None]  # with its span, and the convention that it assumes

_LOOKUPS_BY_LINE = 40  # after so many, reading the whole text once is cheaper
_SHORTEST_PASSAGE = 8  # letters and digits
_SHORTEST_PART = 3
_ELLIPSIS = re.compile(r"…|\.{3,}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_AMOUNT = re.compile(r"[-\u2212+($€£¥₹ ]{0,4}\d[\d.,' ]{0,40}[-%)$€£ ]{0,3}")
_TIME = re.compile(r"(?<![\d:.])(\d\d?)(?:[:.h](\d\d)(?::(\d\d))?|(?= ?[ap]\.?m))(?: ?([ap])\.?m)?")
_CURRENCY_SIGNS = {"EUR": "€", "GBP": "£", "INR": "₹", "KRW": "₩", "ILS": "₪", "TRY": "₺"}


def as_number(value: Scalar) -> Decimal | None:
    """The number that a value is or holds. As in JSON, `1.234` is then a fraction."""
    if not isinstance(value, str):
        return number if (number := Decimal(str(value))).is_finite() else None
    text = narrow(value).strip()
    if not _AMOUNT.fullmatch(text) or re.match(r"0\d", text):  # a leading zero makes it an id
        return None
    readings = [each for each in numbers_in(text) if each.decimal_mark != ","]
    return readings[0].value if len(readings) == 1 else None


def as_moment(value: Scalar) -> datetime | None:
    """The date that a value holds, if it is nothing else and can be read in only one way."""
    if not isinstance(value, str) or len(value) > 40 or value.isdigit():
        return None
    if _ISO_DATE.fullmatch(value := value.strip()):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    dates = dates_in(value)
    if len(dates) == 1 and (dates[0].start, dates[0].end) == (0, len(value)):
        return datetime.combine(dates[0].value, time())
    return None


class _Readings(Generic[_Value]):
    """The numbers or the dates of a text. A few lookups read only the lines that could match."""

    def __init__(
        self, phrases: Phrases, read: Callable[[int, int], Iterable[_Reading[_Value]]]
    ) -> None:
        self._phrases = phrases
        self._read = read
        self._lookups = 0
        self._lines_read: set[int] = set()
        self._by_value: dict[_Value, list[tuple[int, int, str | None]]] = {}

    def find(self, value: _Value, digits: str, convention: Callable[[], str | None]) -> list[Span]:
        """`digits` are some that every spelling of the value has."""
        self._lookups += 1
        if self._lookups <= _LOOKUPS_BY_LINE + 1:
            for start, end in self._phrases.lines_with(
                digits if self._lookups <= _LOOKUPS_BY_LINE else ""
            ):
                if start not in self._lines_read:
                    self._lines_read.add(start)
                    for reading in self._read(start, end):
                        self._by_value.setdefault(reading[0], []).append(reading[1:])
        found = self._by_value.get(value, ())
        return sorted(
            {(a, b) for a, b, needs in found if not needs or convention() in (None, needs)}
        )


class TextSearch:
    """Every result is a list of spans in the text, in order."""

    def __init__(self, text: str) -> None:
        self.text = narrow(text)
        self._phrases = Phrases(self.text)
        self._numbers = _Readings(self._phrases, self._read_numbers)
        self._dates = _Readings(self._phrases, self._read_dates)

    def value(self, value: Scalar) -> list[Span]:
        if moment := as_moment(value):
            spans = self.day(moment.date())
            if moment.time() == time():
                return spans
            return [span for span in spans if self._has_time(span, moment.time())]
        number, text = as_number(value), str(value).strip()
        spans = [] if number is None else self.number(number)
        # An id may be written in groups or after a prefix, and "1.234" may be copied as it stands.
        is_id = re.fullmatch(r"\+?[\d ]{4,}|\d{1,3}[.,]\d{3}", text)
        if not spans and isinstance(value, str) and (number is None or is_id):
            spans = self._phrases.find(text) or self._phrases.find(_CURRENCY_SIGNS.get(text, ""))
        return spans

    def number(self, number: Decimal) -> list[Span]:
        digits = "".join(map(str, number.as_tuple().digits)).strip("0") or "0"
        spans = self._numbers.find(number, digits, lambda: self._decimal_mark)
        return spans or (self._number_words.get(number, []) if 0 <= number < 100 else [])

    def day(self, day: date) -> list[Span]:
        digits = str(day.day) if "年" in self.text else f"{day.year % 100:02}"  # eras count anew
        return self._dates.find(day, digits, lambda: self._date_order)

    def passage(self, passage: str, may_be_short: bool = False) -> list[Span]:
        """Where each of its parts stands. An ellipsis joins parts, which keep their order."""
        parts = [part for part in _ELLIPSIS.split(passage) if letters(part)]
        sizes = [sum(2 if is_unspaced(c) else 1 for c in letters(part)) for part in parts]
        if not may_be_short and sum(n for n in sizes if n >= _SHORTEST_PART) < _SHORTEST_PASSAGE:
            return []
        spans: list[Span] = []
        for part in parts:
            position = spans[-1][1] if spans else 0
            if not (span := next((s for s in self._phrases.find(part) if s[0] >= position), None)):
                return []
            spans.append(span)
        return spans

    def _read_numbers(self, start: int, end: int) -> Iterator[_Reading[Decimal]]:
        # A little of the next line, as a scale such as "million" may have wrapped.
        wrapped = re.match(r"\n[a-z]+", self.text[end : end + 14])
        for each in numbers_in(self.text[start : end + (wrapped.end() if wrapped else 0)]):
            span = start + each.start, start + each.end
            yield each.value, *span, each.decimal_mark
            if each.is_percent:
                yield each.value.scaleb(-2), *span, each.decimal_mark

    def _read_dates(self, start: int, end: int) -> Iterator[_Reading[date]]:
        """Those that touch the line, since one may wrap."""
        text = self.text
        first = text.rfind("\n", 0, max(start - 1, 0)) + 1
        last = text.find("\n", end + 1) % (len(text) + 1)
        for each in dates_in(text[first:last]):
            yield each.value, first + each.start, first + each.end, each.order

    def _has_time(self, span: Span, wanted: time) -> bool:
        """Whether the time of day stands beside a date."""
        around = f"{self.text[max(span[0] - 20, 0) : span[0]]} {self.text[span[1] : span[1] + 30]}"
        for hour, minute, second, half in _TIME.findall(around.lower()):
            hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
            if (hours, int(minute or 0)) == (wanted.hour, wanted.minute):
                return wanted.second in (0, int(second or 0))
        return False

    @cached_property
    def _number_words(self) -> dict[Decimal, list[Span]]:
        words: dict[Decimal, list[Span]] = {}
        for each in number_words_in(self.text):
            for value in {each.value, each.value.scaleb(-2 * each.is_percent)}:
                words.setdefault(value, []).append((each.start, each.end))
        return words

    @cached_property
    def _decimal_mark(self) -> str | None:
        return decimal_mark_of(self.text)

    @cached_property
    def _date_order(self) -> Order | None:
        return date_order_of(self.text)
