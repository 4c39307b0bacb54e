"""Reads the figures that a model wrote: in a report, and in the input of a call."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

from arc._sources.characters import narrow
from arc._sources.dates import dates_in
from arc._sources.numbers import NumberInText, decimal_mark_of, numbers_in, spelling_of

# In a sentence or a table; stored or printed by code; compared with; or any other argument.
Role = Literal["text", "value", "threshold", "setting"]

LONG = 4  # significant digits, from which a number is hardly ever a constant or a coincidence
_MOST_DIGITS = 20
_REACH = 80  # characters on each side that say what a number is
_CONSTANTS = {
    Decimal(each)
    for each in "12 15 24 25 75 95 99 255 256 360 365 365.25 1024 3600 86400 1048576 "  # noqa: SIM905
    "0.25 0.75 0.95 0.99 0.025 0.975 1.5 2.5 1.96 2.54".split()
}
_WORD = re.compile(r"[^\W\d_]{3,}")
_FILLERS = frozenset(
    "the and for are was were has have had with from that this there about per print echo".split()  # noqa: SIM905
)
_HEDGE = re.compile(
    r"(?i)(?:\b(?:about|around|roughly|approx\w*\.?|nearly|almost|some|over|under|than|circa|ca\.|"
    r"rund|etwa|environ)|[~≈])[ *]*\W?\Z"
)
_NO_PROSE = re.compile(
    r"(?ms:^ *```(?:python|py|bash|sh|shell|sql|r|js|javascript|ts|diff|toml|yaml)\b"
    r".*?(?:^ *```|\Z))"
    r"|`[^`\n]*(?:\w[(\[]|[<>*]| -+[a-z])[^`\n]*`|\bhttps?://\S+|\]\([^)\s]+\)|&#\d+;"
    r"|\[masked secret \w+\]|\([\d.,]{1,15} ?(?:[KM]B|bytes)\)"  # a mask, or a file's size
    r"|(?<!\S)[^\s|]{0,200}\.(?i:csv|tsv|xls[xmb]?|pdf|docx?|pptx?|md|txt|html?|png|jpe?g|svg|py|"
    r"jsonl?|parquet|log|zip)\b(?::\d+)?"
    r"|(?m:^[ \t>*_-]*(?:#+ +\**\d{1,2}(?:\.\d{1,2})*[.)]|#+ +\d\.\d(?= [A-Z])"
    r"|\(?\d{1,3}[.)])\**(?=\s))"
    r"|(?<![\w\]])\[\^?\d{1,2}\]|(?<=\s)\(\d\)(?= \w)|\bv\d[\d.]*|\b\d\d? ?[ap]m\b"
    r"|\b[Pp]age \d+ of \d+|\b\d+(?:st|nd|rd|th)\b"
)
_NAMES_ONE = re.compile(
    r"(?i)(?:\b(?:step|table|figure|fig\.|page|section|chapter|slide|sheet|line|row|column|item|"
    r"part|phase|question|option|week|quarter|version|python|code|top|bottom|appendix|invoice|order|"
    r"ticket|issue|customer|account|sku|no\.|nr\.) |\bids?[:=]? ?|\w ?#|\A#)\Z"
)
_COUNTS_BEFORE = re.compile(
    r"(?i)(?:total|sum|count|mean|median|average|amount|revenue|rows|orders|there)\w*"
    r"(?: (?:is|are|was|were|of))?[\s:=*\[]+\Z"
)
_COUNTS_AFTER = re.compile(r"\** (?:rows|records|items|units|orders|entries|lines|customers)\b")
_DATED = re.compile(r"(?i)\b(?:in|the|for|of|since|from|[a-z]+ber|[a-z]+uary) \Z")
_YEAR = re.compile(r"(?:19|20)\d\d")
_CSV_LINE = re.compile(r"[^\d\s],[-\d]|\d,[^\d\s]|\.\d+,\d|\d{4},\d{3}")

_NOT_TYPED = ("path", "old_text", "timeout", "local_path", "sandbox_path", "paths", "encoding")
_CODE_FILE = re.compile(r"(?i)\.(?:py|sh|r|js|ts|sql|css|toml|ya?ml|ipynb|json)\Z")
_STRING_OR_COMMENT = re.compile(
    r"""(?s:\"\"\".*?\"\"\"|'''.*?''')|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(#.*)"""
)
_NO_VALUES = re.compile(
    r"\\[nt]|:[<>^+,_ ]*\d*[,_]?\.\d+[%a-z]?\}|:[<>^]\d+|\$\d\b(?![.,]\d)|\d?>&\d|\b2>|%-?\d*\.\d+f"
    r"|\b(?:width|height|margin|padding|border|font|opacity|z-index|flex)[a-z-]*: ?[\d. %a-z]+"
    r"|rgba?\([\d., ]+\)|#[0-9A-Fa-f]{6}\b"
)
_NUMBER_LIST = re.compile(r"\[[-\d., ]+\]|(?<=[\w=])\([-\d., ]+\)")
_COMPARED = re.compile(
    r"(?:[=!<>]=|(?<![a-z\"])>|\w\]?>(?<!td>)(?<![bp]>)|<|-(?:gt|lt|ge|le|eq)) ?\Z"
)
_TAG = re.compile(r"<\w[^<>]*>\W?\Z")
_KEYWORD = r"(?!(?:if|else|for|in|and|or|not|then|do|as)\b)"
_WORD_AFTER = re.compile(rf"[*_]* {_KEYWORD}[^\W\d_]+(?![\w(]|\.\w)|[*_]* \||\*\*\W")
_WORD_BEFORE = re.compile(
    r"(?:(?<![-\w])(?!(?:if|else|in|and|or|not|return|sleep|seq|exit|limit|LIMIT|BY|by)\b)"
    r"[^\W\d_]+:? "
    r"|\| |\becho [\"']?|\bprintf .*)\(?[*_]*\+?\Z"
)
_STORED = re.compile(
    r"(?:(?:\A|[;\"'])\s*[\w.]+(?:\[.*\])*=|\s= ?|[\"']: ?|\breturn |\A\s*|[\"'{]|\bvalue="
    r"|\b(?:print|append|write|str|int|float|Decimal|format|round)\((?:.*[\"'], ?)?)\Z"
)
_IN_LIST = re.compile(r"(?:(?<![\w\])=])\[|(?<![\w\])=])\(|\A\s+|\bprint\()[^\[\]()]*\Z")
_OPERAND = re.compile(r"[-+*/] ?\Z")


class FigureValue(NamedTuple):
    """A value that a figure may stand for. What rounds to it at this `step` matches."""

    value: Decimal
    step: Decimal
    is_exact: bool = False


@dataclass(eq=False)
class WrittenFigure:
    """A number as it was written, with the text on each side of it."""

    text: str
    start: int
    readings: list[NumberInText]
    before: str = ""
    after: str = ""
    role: Role = "text"
    is_money: bool = False
    at: float = float("inf")  # when it was written, so that nothing later is its source

    @cached_property
    def digits(self) -> int:
        """How many are significant."""
        value = self.readings[0].value
        return len((value.normalize() if value == int(value) else value).as_tuple().digits)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether any code might hold it: 5, 100, 0.05, 365."""
        return self.digits == 1 or any(abs(each.value) in _CONSTANTS for each in self.readings)

    @cached_property
    def words(self) -> set[str]:
        """The stems of the words beside it."""
        near = [*_WORD.findall(self.before)[-3:], *_WORD.findall(self.after)[:2]]
        return {word.lower().removesuffix("s")[:6] for word in near if word.lower() not in _FILLERS}

    @cached_property
    def targets(self) -> list[FigureValue]:
        is_hedged, targets = bool(_HEDGE.search(self.before)), []
        is_scaled = self.text[-1].isalpha() and not self.readings[0].is_percent
        for reading in self.readings:
            value, step = abs(reading.value), reading.precision
            if step == 1 and value:
                coarse = Decimal(10) ** int(value.normalize().as_tuple().exponent)
                step = coarse if is_hedged or (coarse >= 100 and self.digits > 1) else step
            is_count = step == 1 and value < 10 and not (is_hedged or reading.is_percent)
            targets.append(FigureValue(value, step, is_count))
            if reading.is_percent:
                targets.append(FigureValue(value / 100, step / 100))
        if is_scaled:  # the source may be a table in millions
            bare = numbers_in(self.text.rstrip().rstrip(_letters_of(self.text)))
            targets += [
                FigureValue(abs(each.value), each.precision, self.digits == 1) for each in bare
            ]
        return list(dict.fromkeys(targets))

    def matches(self, number: NumberInText) -> bool:
        """Whether the figure is this number, perhaps rounded. "Fell by 3" may come from -3."""
        if number.value > 0 and self.text[0] in "-\u2212":
            return False
        return any(
            size == value if is_exact else abs(size - value) * 2 <= step
            for size in sizes_of(number)
            for value, step, is_exact in self.targets
        )

    def equals(self, number: NumberInText) -> bool:
        return any(size == each.value for size in sizes_of(number) for each in self.targets)


def sizes_of(number: NumberInText) -> list[Decimal]:
    size = abs(number.value)
    return [size, size / 100] if number.is_percent else [size]


def figures_in(text: str) -> list[WrittenFigure]:
    """A report's numbers, without list markers, ids, dates, file names and code."""
    plain = _NO_PROSE.sub(_spaces, narrow(text))
    return [each for each in _written(text, plain, decimal_mark_of(plain)) if _is_result(each)]


def typed_in(tool: str, arguments: Mapping[str, Any]) -> list[WrittenFigure]:
    """The numbers that a call could pass on, each with its role."""
    path, typed = str(arguments.get("path", "")), []
    is_prose = tool in ("Write", "Edit", "WriteSandbox") and not _CODE_FILE.search(path)
    for text in _texts({k: v for k, v in arguments.items() if k not in _NOT_TYPED}):
        plain = narrow(text)
        if tool == "Python" or path.endswith(".py"):
            plain = _STRING_OR_COMMENT.sub(lambda m: _spaces(m) if m[1] else m[0], plain)
        plain = re.sub(r"(?<=\d)_(?=\d{3}\b)", "'", _NO_VALUES.sub(_spaces, plain))
        if path.lower().endswith(".csv"):
            plain = re.sub(r'("[^"]*")|,', lambda m: m[1] or "|", plain)
        listed = _NUMBER_LIST.sub(lambda m: m[0].replace(",", ";"), plain)
        apart = "\n".join(map(cells_apart, listed.split("\n")))
        found = {
            (e.start, e.text): e for p in {plain: 0, apart: 0} for e in _written(text, p, None)
        }
        for figure in found.values():
            figure.role = "text" if is_prose else _role(figure)
            is_label = figure.role == "text" and figure.digits < LONG and not _is_result(figure)
            if not (is_label or _is_marker(figure)):
                typed.append(figure)
    return typed


def is_date_or_id(figure: WrittenFigure) -> bool:
    digits, before, after = figure.text, figure.before, figure.after
    if figure.is_money or not digits.isdecimal():
        return False
    if _YEAR.fullmatch(digits):
        is_count = _COUNTS_AFTER.match(after) and not _DATED.search(before)
        return not (is_count or _COUNTS_BEFORE.search(before))
    if _NAMES_ONE.search(before) or (digits[0] == "0" and len(digits) > 1):
        return True
    month = re.match(r"\.? ([A-ZÄ]\w+)", after)
    if not (month or re.match(r" [a-z]{3,}s\b", after)):  # not "in March 12 orders came"
        month = re.search(r"\b([A-Z]\w+)\.? \Z", before)
    return bool(month and len(digits) <= 2 and dates_in(f"{digits} {month[1]} 2000"))


def cells_apart(line: str) -> str:
    """The line with its cells parted, if commas separate values in it. No position changes."""
    if "," not in line or not _CSV_LINE.search(line):
        return line
    return re.sub(r"(?<=\d),(?=\d)", ";", line)


def _is_result(figure: WrittenFigure) -> bool:
    is_level = figure.is_ordinary and (
        re.search(r"(?i)(?:[<≤]|alpha ?=|level(?: of)?) ?\Z", figure.before)
        or re.match(r" (?:confidence|CI|significance|level|decimal)\b", figure.after)
    )
    return not (is_level or is_date_or_id(figure))


def _is_marker(figure: WrittenFigure) -> bool:
    opens_line = not figure.before.strip(" \t#*\"'")
    return opens_line and figure.digits < 3 and figure.after[:2] in (". ", ") ")


def _role(figure: WrittenFigure) -> Role:
    before, after = figure.before, figure.after
    if _TAG.search(before):
        return "text"
    if _COMPARED.search(before):
        return "threshold"
    if re.search(r"\s-[a-zA-Z-]* ?\Z", before + figure.text[0] * (figure.text[0] == "-")):
        is_flag = not re.search(
            r"(?:[=,:]|echo) -\Z|\s- \Z", before + figure.text[0].strip("0123456789")
        )
        if is_flag:
            return "setting"
    is_worded = _WORD_BEFORE.search(before) or _WORD_AFTER.match(after)
    if is_worded or figure.is_money or figure.text.endswith("%"):
        return "text"
    if _STORED.search(before):
        return "value"
    is_data = _IN_LIST.search(before) or _OPERAND.search(before)
    return "value" if is_data and not figure.is_ordinary else "setting"


def _written(text: str, plain: str, mark: str | None) -> Iterator[WrittenFigure]:
    """`plain` is `text` with what is not to be read blanked."""
    for _, group in groupby(numbers_in(plain), key=lambda number: number.start):
        readings = [each for each in group if mark is None or each.decimal_mark in (None, mark)]
        value = readings[0].value
        if len(value.as_tuple().digits) > _MOST_DIGITS or abs(value.adjusted()) > 300:
            continue
        start, end, is_money = spelling_of(plain, readings[0])
        before = plain[max(start - _REACH, 0) : start].rpartition("\n")[2]
        after = plain[end : end + _REACH].partition("\n")[0]
        yield WrittenFigure(text[start:end], start, readings, before, after, is_money=is_money)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
    else:
        yield str(value)


def _letters_of(text: str) -> str:
    return "".join(filter(str.isalpha, text))


def _spaces(match: re.Match[str]) -> str:
    return re.sub(r".", " ", match[0])
