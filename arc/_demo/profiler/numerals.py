"""Numbers as people and spreadsheets write them."""

import re
import unicodedata

_SIGNS = str.maketrans({"\u2212": "-", "\u2019": "'"})
_UNIT = re.compile(r" ?(?:[$€£¥₹%]|USD|EUR|GBP|CHF) ?")
RANGE = re.compile(r" ?\[[\d., ]+[-\u2013][\d., ]+\]$")
_LARGEST = 1e100  # so that sums of squares stay finite


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+,\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def read_number(text: str, decimal: str) -> float | None:
    """The value of `text` given its decimal mark. Leading zeros mean a code, not a number."""
    if len(text) > 60:
        return None
    if not _PATTERNS[decimal].fullmatch(text):
        if not any(unicodedata.category(char) == "No" for char in text):  # 10² is not 102
            text = unicodedata.normalize("NFKC", text)
        text = _UNIT.sub("", RANGE.sub("", text.translate(_SIGNS)), count=1)
        if text.startswith("(") and text.endswith(")"):
            text = f"-{text[1:-1]}"
        elif text.endswith("-"):
            text = f"-{text[:-1]}"
        if not _PATTERNS[decimal].fullmatch(text):
            return None
    try:
        value = float(text.translate(_PLAIN[decimal]))
    except ValueError:
        return None
    return value if abs(value) < _LARGEST else None
