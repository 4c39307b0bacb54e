"""Comparing statements by their words."""

import re

_TERM = re.compile(r"-?\d+(?:[.,]\d+)*(?!\w)|[^\W_]+")
_FIGURE = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*")
_FILE = re.compile(r"(?<![\w./-])[\w./-]*\w\.[A-Za-z][A-Za-z0-9]{1,6}\b(?![(\w])")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s)$")
_QUOTES = "\"'`“”‘’"  # noqa: RUF001
_ARTICLES = frozenset({"a", "an", "the"})
# Negations are absent on purpose: they change what a statement says.
_STOP_TEXT = """
a about also am an and any are as at be been being but by can could d did do does for from had has
have here how i in into is it its just ll m me my now of on or our re s so than that the their them
then there these they this those to us ve very was we were what when which will with would you your
"""
_STOP_WORDS = frozenset(_STOP_TEXT.split())
CHANGE_WORDS = frozenset({"now", "again"})
_CHANGE = re.compile(
    r"\b(?:now|again|back (?:to|at)|changed|reverted|updated to|(?:up|down) from"
    r"|(?:rose|risen|fell|fallen|raised|lowered|increased|decreased|dropped) (?:to|from))\b",
    re.IGNORECASE,
)


def stem(word: str) -> str:
    return _ENDING.sub("", word)


def tells_of_change(text: str) -> bool:
    return bool(_CHANGE.search(text))


def terms(text: str) -> frozenset[str]:
    """The words and figures that carry meaning, roughly stemmed."""
    words = _TERM.findall(text.casefold())
    return frozenset(stem(word) for word in words if word not in _STOP_WORDS)


def figures(text: str) -> set[str]:
    return set(_FIGURE.findall(text))


def file_names(text: str) -> list[str]:
    return list(dict.fromkeys(_FILE.findall(text)))


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def base_names_in(text: str) -> set[str]:
    return {base_name(path) for path in file_names(text)}


def fingerprint(text: str) -> str:
    """Equal for texts that differ only in case, spacing, articles and punctuation around words.

    Order and symbols count, so that `a < b` is neither `b < a` nor `a > b`. The ids of memories
    and the marks that `forget` leaves derive from it, so it is part of the stored format.
    """
    words = (_undecorated(word) for word in text.casefold().split())
    return " ".join(word for word in words if word not in _ARTICLES)


def _undecorated(word: str) -> str:
    return word.lstrip(f"*({_QUOTES}").rstrip(f"*).,;:!{_QUOTES}") or word
