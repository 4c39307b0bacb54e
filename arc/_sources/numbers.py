"""Reads the numbers in a text, however they are spelt. Parts of ids, dates and times are none."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from arc._sources.characters import is_unspaced, narrow
from arc._sources.dates import dates_in

_LONGEST = 60
_SIGNS = "$€£¥₹₩₽₺₪₫฿₴₦₱"
_CODES = (
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|ZAR|AED"
    "|Rs|RS|Rp|RM|Fr|kr|zł|Kč|Ft"
)
_CURRENCY = rf"(?:(?<![A-Za-z])(?:(?:{_CODES})\.?|[A-Z]{{1,2}}\$)|[{_SIGNS}])"
_DIGITS = re.compile(
    r"(?=[\d.])(?:\d{1,3}(?:[ ']\d{3}){1,6}(?:[.,]\d++)?(?![.,]?\d)|\d++(?:[.,]\d++)*+"
    r"|(?<![\w.)\]])\.\d++(?![.,]\d))(?:[eE][-+]\d{1,3}(?!\d))?"
)
_BEFORE = re.compile(
    rf"(?P<open>\( ?)?(?P<minus>(?<![\w%)/-])-|\u2212 ?|[▲△])?"
    rf"(?:(?P<currency>{_CURRENCY}) {{0,2}}(?P<inner>[-\u2212] ?|\()?)?\Z"
)
_SCALES = {
    name: power
    for power, names in {
        2: "hundred",
        3: "thousand tausend tsd k 千",
        4: "万 萬",
        5: "lakh lakhs lac",
        6: "million millions millionen millones millón milioni milione milhões miljoen mio mln mn "
        "m mm 百万",
        7: "crore crores",
        8: "億 亿",
        9: "billion billions milliard milliards milliarde milliarden miljard miliardi mrd bn b",
        12: "trillion tn",
    }.items()
    for name in names.split()
}
_MAY_BE_UNITS = ("k", "m", "mm", "b")
_AFTER = re.compile(
    rf"(?P<whole>[.,/]--?(?!\d))?"
    rf"(?:[ \n]?(?P<scale>(?i:{'|'.join(sorted(_SCALES, key=len, reverse=True))}))(?![a-zA-Z\d]))?"
    rf"(?P<percent> ?(?:%|(?i:per ?cent|prozent|pour ?cent|por ciento|procent|pct)\b))?"
    rf"(?P<minus>[-\u2212](?![\w-]| \d))?(?P<currency> ?(?:[{_SIGNS}]|(?:{_CODES})\b))?"
    rf"(?P<close> ?\))?"
)
_UNIT = re.compile(
    r"(?i:st|nd|rd|th|er|x|[kmµ]?g|[kcm]?m[²³]?|[mc]?l|[kmgt]b|[kmg]?(?:wh?|hz)|v|h|hrs?|min|m?s|d"
    r"|t|lbs?|oz|ft|in|pcs?|stk|days?|yrs?|euros?)(?![^\W_])"
)
_JOINED_BEFORE = re.compile(r"(?:[^\W_][-/_]|\d:)\Z")
_JOINED_AFTER = re.compile(r"[-/:_]\d")
_PLAIN = re.compile(r"\d*(?:\.\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}")
_GROUP_OR_FRACTION = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# A mark with one or two digits after it, or one that follows a group with the other mark.
_DECIMAL_MARK = re.compile(r"([.,])(?<=\d.)(?<![.,]\d.)(?<![.,]\d\d.)\d\d?(?![.,]?\d)")
_GROUP_MARK = re.compile(r"([.,])(?<=\d.)\d{3}\1\d{3}(?!\d)")
# Without those that are also articles, or everyday words of another of these languages.
_NUMBER_NAMES = (
    "zero, one, two zwei deux twee, three drei trois tres drie, four vier quatre cuatro quattro, "
    "five fünf cinq cinco cinque vijf, six sechs zes, seven sieben siete sette zeven, "
    "eight acht huit ocho, nine neun nueve negen, ten zehn dix diez dieci, eleven onze, "
    "twelve dozen zwölf douze doce dodici twaalf, thirteen, fourteen vierzehn, fifteen, sixteen, "
    "seventeen, eighteen, nineteen, twenty, thirty, forty, fifty, sixty, seventy, eighty, ninety"
)
_WORDS = {
    word: number
    for number, words in zip(
        [*range(20), *range(20, 100, 10)], _NUMBER_NAMES.split(","), strict=True
    )
    for word in words.split()
}
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_LARGE = {name for name in _SCALES if len(name) > 3} | {"cent", "cents", "mille", "mil"}


class NumberInText(NamedTuple):
    """One reading of a number. `1,234` has two, each with the `decimal_mark` that it assumes."""

    value: Decimal
    precision: Decimal  # what its last digit is worth: 0.01 for 4.10, 100000 for 1.2 million
    start: int
    end: int
    is_percent: bool = False  # `value` is then 21 for 21%
    decimal_mark: str | None = None


def numbers_in(text: str) -> Iterator[NumberInText]:
    """Every reading of every number that is written in digits, by position."""
    text = narrow(text)
    dates = [each for each in dates_in(text) if not text[each.start : each.end].isdigit()]
    next_date = 0
    for match in _DIGITS.finditer(text):
        start, end = match.span()
        while next_date < len(dates) and dates[next_date].end <= start:
            next_date += 1
        if next_date < len(dates) and dates[next_date].start < end:
            continue
        if readings := _readings(match[0]):
            yield from _in_context(text, start, end, readings)
        elif "," in match[0]:  # a list, such as 1,2,3
            for part in match[0].split(","):
                if len(part) <= _LONGEST and _PLAIN.fullmatch(part):
                    yield from _in_context(text, start, start + len(part), [(Decimal(part), None)])
                start += len(part) + 1


def spelling_of(text: str, number: NumberInText) -> tuple[int, int, bool]:
    """Where a number starts and ends with its sign, scale and percent, and whether it is money."""
    start, end = number.start, number.end
    before, after = _BEFORE.search(text, max(start - 10, 0), start), _AFTER.match(text, end)
    assert before and after
    if before["minus"] or before["inner"] not in (None, "("):
        start = before.start("minus" if before["minus"] else "inner")
    if after["percent"]:
        end = after.end("percent")
    elif after["scale"] and all(
        abs(number.value) != v for v, _ in _readings(text[number.start : end])
    ):
        end = after.end("scale")
    return start, end, bool(before["currency"] or after["currency"])


def number_words_in(text: str) -> Iterator[NumberInText]:
    """The numbers under 100 that are written as words, and are not part of a larger one."""
    words = list(_WORD.finditer(text))
    names = ["", "", *(word[0].lower() for word in words), "", ""]
    for index, word in enumerate(words, 2):
        first, _, second = names[index].partition("-")
        if (value := _WORDS.get(first)) is None:
            continue
        before = names[index - 2] if names[index - 1] == "and" else names[index - 1]
        after, end = names[index + 1], word.end()
        if before in _LARGE or _WORDS.get(before, 0) >= 20:
            continue
        if not second and value >= 20 and text[end : end + 1] == " " and after in _WORDS:
            second, after, end = after, names[index + 2], words[index - 1].end()
        if (unit := _WORDS.get(second.partition("-")[0])) is not None:
            if value < 20 or unit > 9:
                continue
            value += unit
        if not ({after, second} & _LARGE or after == "dozen"):
            yield NumberInText(Decimal(value), Decimal(1), word.start(), end, after == "percent")


def decimal_mark_of(text: str) -> str | None:
    """The mark that most of the text's numbers put before a fraction, if they show one."""
    text = narrow(text)
    votes = Counter(_DECIMAL_MARK.findall(text))
    votes.update("," if mark == "." else "." for mark in _GROUP_MARK.findall(text))
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def _readings(digits: str) -> list[tuple[Decimal, str | None]]:
    """What a run of digits and separators can mean, with the decimal mark that this needs."""
    if len(digits) > _LONGEST:
        return []
    if digits.isdecimal():
        return [(Decimal(digits), None)]
    if _GROUP_OR_FRACTION.fullmatch(digits):
        whole, mark, rest = digits[:-4], digits[-4], digits[-3:]
        other = "," if mark == "." else "."
        return [(Decimal(whole + rest), other), (Decimal(f"{whole}.{rest}"), mark)]
    digits, _, power = digits.replace(" ", "").replace("'", "").lower().partition("e")
    if power and digits[1:2] == "," and "." not in digits:  # 6,846e-01 has no thousands
        digits = digits.replace(",", ".", 1)
    for text in (digits, digits.translate({44: 46, 46: 44})):
        whole, point, fraction = text.partition(".")
        if fraction.isdecimal() == bool(point) and ("," not in whole or _GROUPED.fullmatch(whole)):
            return [(Decimal(f"{text.replace(',', '')}e{power or 0}"), None)]
    return []


def _in_context(
    text: str, start: int, end: int, readings: list[tuple[Decimal, str | None]]
) -> Iterator[NumberInText]:
    """Apply the sign and scale that stand around the digits, unless they are part of an id."""
    before = _BEFORE.search(text, max(start - 10, 0), start)
    after = _AFTER.match(text, end)
    assert before and after  # each can match nothing
    previous, following = text[start - 1 : start], text[end : end + 1]
    if not before["currency"]:
        is_times = previous == "x" and not text[max(start - 2, 0) : start - 1].isalpha()
        if previous.isalpha() and not (is_times or is_unspaced(previous)):
            return
        if _JOINED_BEFORE.search(text, max(start - 2, 0), start):
            return
    if _JOINED_AFTER.match(text, end):
        return
    is_glued = after.end() == end and following.isalpha() and not is_unspaced(following)
    if is_glued and not _UNIT.match(text, end):
        return
    inner, has_currency = before["inner"] or "", before["currency"] or after["currency"]
    signs = [-1] if before["minus"] or after["minus"] or inner not in ("", "(") else [1]
    if after["close"] and (before["open"] or inner == "(") and signs == [1]:
        # Accounts bracket a loss, but prose brackets a count or a share: "five (5) days".
        may_be_aside = after["percent"] or (end - start <= 2 and not has_currency)
        signs = [1, -1] if may_be_aside else [-1]
    scale = (after["scale"] or "").lower()
    power = _SCALES.get(scale, 0)
    may_be_unit = after["scale"] in ("m", "mm", "b") or following.isspace()
    if scale in _MAY_BE_UNITS and may_be_unit and not has_currency:
        power = 0
    for value, mark in readings:
        _, digits, exponent = value.as_tuple()
        step = Decimal((0, (1,), int(exponent) + power))
        for sign in signs:
            signed = Decimal((sign < 0, digits, int(exponent) + power))
            yield NumberInText(signed, step, start, end, bool(after["percent"]), mark)
