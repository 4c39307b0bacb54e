"""Comparing statements by their words."""

import functools
import re

from arc._core.words import STOP_WORDS, UNSPACED, pairs_of

_TERM = re.compile(r"-?\d+(?:[.,]\d+)*(?!\w)|[^\W_]+")
_FIGURE = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*")
_FILE = re.compile(r"(?<![\w./-])[\w./-]*\w\.[A-Za-z][A-Za-z0-9]{1,6}\b(?![(\w])")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s)$")
_QUOTES = "\"'`“”‘’"  # noqa: RUF001
_ARTICLES = frozenset({"a", "an", "the"})
_CACHED_CHARS = 600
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
    return frozenset(stem(word) for word in words if word not in STOP_WORDS)


def terms_in_any_script(text: str) -> frozenset[str]:
    """Like `terms`, but a script without spaces gives pairs of characters, as in a search."""
    return _short_terms(text) if len(text) <= _CACHED_CHARS else _spaced_terms(text)


def _spaced_terms(text: str) -> frozenset[str]:
    return terms(UNSPACED.sub(lambda run: f" {' '.join(pairs_of(run[0]) or run[0])} ", text))


_short_terms = functools.lru_cache(maxsize=4_000)(_spaced_terms)  # threads are shown the same ones


def without_context(statement: str) -> str:
    """Less the "(about: ...)" that the rules add to a statement which cannot be read alone."""
    return statement.partition(" (about: ")[0]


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
