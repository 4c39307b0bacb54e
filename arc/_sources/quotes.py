"""The passages that a model gives for its values, and whether one shows its value miscopied."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import permutations
from typing import Any

from arc._core.leaves import ValuePath
from arc._sources.characters import letters
from arc._sources.dates import dates_in
from arc._sources.numbers import number_words_in, numbers_in
from arc._sources.search import Scalar, as_moment, as_number

_MOST_TERMS = 20
_MOST_PASSAGES = 50  # under one key, since each value within it tries them all


class Quotes:
    """A model's `_quotes`, in whichever shape it gave them."""

    def __init__(self, quotes: Mapping[str, Any], output: Any) -> None:
        self._passages: dict[ValuePath, list[str]] = {}
        if isinstance(quotes, Mapping):
            self._gather(quotes, (), output)

    def of(self, path: ValuePath) -> list[str]:
        """The value's own passages, then those of each list or object that holds it."""
        passages: list[str] = []
        steps = _steps(".".join(path)) if self._passages else ()
        for length in range(len(steps), 0, -1):
            any_index = tuple(step for step in steps[:length] if not step.isdigit())
            passages += self._passages.get(steps[:length], []) + self._passages.get(any_index, [])
        return list(dict.fromkeys(passages))

    def _gather(self, given: Any, path: ValuePath, output: Any) -> None:
        if isinstance(given, str):
            if len(passages := self._passages.setdefault(path, [])) < _MOST_PASSAGES:
                passages.append(given)
        elif isinstance(given, Mapping):
            for key, each in given.items():
                self._gather(each, (*path, *_steps(str(key))), output)
        elif isinstance(given, list):
            value = _value_at(output, path)
            is_parallel = isinstance(value, list) and len(value) == len(given)
            for index, each in enumerate(given):
                is_element = is_parallel or not isinstance(each, str)
                self._gather(each, (*path, str(index)) if is_element else path, output)


def is_miscopied(value: Scalar, passage: str) -> bool:
    """Whether the passage has the value but for a slip, and nothing that it could be computed from.

    A true passage would otherwise vouch for a wrong digit or a swapped date.
    """
    terms = [each.value for each in (*numbers_in(passage), *number_words_in(passage))]
    if moment := as_moment(value):
        day, dates = moment.date(), {each.value for each in dates_in(passage)}
        return swapped(day) in dates or (
            not terms and any(is_slip(str(day), str(d)) for d in dates)
        )
    if (number := as_number(value)) is not None:
        has_slip = any(is_slip(*_aligned(number, term)) for term in terms)
        return has_slip and not _follows_from(number, terms)
    wanted = letters(str(value))
    has_digit = any(map(str.isdigit, wanted))
    return has_digit and any(is_slip(wanted, letters(word)) for word in passage.split())


def swapped(day: date) -> date | None:
    """The other date that has this day as its month, if there is one."""
    with suppress(ValueError):
        return None if day.day == day.month else date(day.year, day.day, day.month)
    return None


def with_a_digit_changed(number: Decimal) -> Iterator[Decimal]:
    text = f"{number:f}"
    for match in re.finditer(r"\d", text):
        for digit in "0123456789".replace(match[0], ""):
            yield Decimal(text[: match.start()] + digit + text[match.end() :])


def is_slip(one: str, other: str) -> bool:
    """Whether they differ only in one character, or in the order of two neighbours."""
    if len(one) != len(other) or len(one) < 3:
        return False
    at = [index for index, pair in enumerate(zip(one, other, strict=True)) if len(set(pair)) > 1]
    is_pair = len(at) == 2 and at[1] == at[0] + 1
    return len(at) == 1 or (is_pair and one[at[0] : at[1] + 1] == other[at[0] : at[1] + 1][::-1])


def _aligned(number: Decimal, term: Decimal) -> tuple[str, str]:
    """Both with the term's decimals, unless the number has more."""
    decimals = max(0, -int(term.as_tuple().exponent), -int(number.normalize().as_tuple().exponent))
    return f"{number:.{decimals}f}", f"{term:.{decimals}f}"


def _follows_from(number: Decimal, terms: list[Decimal]) -> bool:
    """Whether a rounding, a sum of them all, or one step of arithmetic on two of them gives it."""
    if len(terms) > _MOST_TERMS:
        return True
    results = [sum(terms, Decimal(0))]
    for a, b in permutations(terms, 2):
        results += [a + b, a - b, a * b, a * b / 100, a + a * b / 100, a - a * b / 100]
        results += [a / b] if b else []
    half = Decimal((0, (5,), min(int(number.normalize().as_tuple().exponent), 0) - 1))
    return any(abs(result - number) <= min(half, Decimal("0.005")) for result in results) or any(
        abs(term - number) <= half for term in terms
    )


def _steps(key: str) -> ValuePath:
    return tuple(step for step in re.split(r"[.\[\]/$*\s]+", key.casefold()) if step)


def _value_at(value: Any, path: ValuePath) -> Any:
    for step in path:
        if isinstance(value, list):
            value = value[int(step)] if step.isdecimal() and int(step[:9]) < len(value) else None
        elif isinstance(value, dict):
            value = next((each for key, each in value.items() if key.casefold() == step), None)
    return value
