"""Text as the index takes it, and any text as a query that FTS5 cannot mistake for syntax."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

MAX_TERMS = 256
MAX_QUERY_CHARS = 40_000

_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_PART = re.compile(r"[^\W_]+")
# Thai, Lao, kana, Han and Hangul: spaces do not mark where their words end.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af]+"
)
_STOP_WORDS = frozenset(
    _PART.findall("""
    a about after again all also am an and any are as at be because been before being both but by
    can could d did do does doing during each for from had has have having he her here hers him
    his how i if in into is it its just ll m me my nor not of on or our ours please re s she
    should so some such t than that the their theirs them then there these they this those to
    too us ve very was we were what when where which while who whom whose why will with would you
    your yours
    """)
)
_NAMES_IN_CAPITALS = frozenset({"IT", "US", "WHO"})


def indexable(text: str) -> str:
    """Scripts without spaces are indexed by single characters and by pairs of them."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _folded(text))


def match_expression(query: str) -> str:
    """An FTS5 query for any of the terms; empty if there are none.

    A long prompt is cut to its two ends, where the request usually stands.
    """
    if len(query) > MAX_QUERY_CHARS:
        query = f"{query[: MAX_QUERY_CHARS // 2]} {query[-MAX_QUERY_CHARS // 2 :]}"
    found = list(_terms(query))
    terms = list(dict.fromkeys(found))
    if len(terms) > MAX_TERMS:
        last = list(dict.fromkeys(reversed(found)))
        terms = list(dict.fromkeys(terms[: MAX_TERMS // 2] + last[: MAX_TERMS // 2]))
    return " OR ".join(f'"{term}"' for term in terms)


def _terms(query: str) -> Iterator[str]:
    spaced = _UNSPACED.sub(lambda run: f" {' '.join(_pairs(run[0]) or run[0])} ", _folded(query))
    for word in _WORD.findall(spaced):
        parts = _PART.findall(word)
        if 1 < len(parts) <= 16:  # an identifier or a file name also counts as a phrase
            yield " ".join(parts).lower()
        for part in parts:
            if part.lower() not in _STOP_WORDS or part in _NAMES_IN_CAPITALS:
                yield part.lower()


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in itertools.pairwise(run)]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\0", " ")
