"""Text analysis: what the index takes from a text, and the terms, names and dates in a query.

Terms come out in a form that FTS5 cannot mistake for syntax. The word lists are English, and text
in other languages is matched without them.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from arc._core.words import STOP_WORDS, UNSPACED, pairs_of

# These change what a statement says, but do not help to find it.
_QUALIFIERS = """
    after again all because before both doing during each having he her hers him his if nor not
    ours please she should some such t too where while who whom whose why yours
"""
IGNORED_WORDS = STOP_WORDS.union(_QUALIFIERS.split())
NAMES_IN_CAPITALS = frozenset({"IT", "US", "WHO"})

# FTS5's Porter tokenizer does the stemming. These are the forms that no stemmer joins, as when a
# question says "did it break" and its answer says "it broke".
_IRREGULAR = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came deal/dealt draw/drew/drawn
    drink/drank drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought
    find/found fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten
    give/gave/given go/went/gone grow/grew/grown hang/hung hear/heard hide/hid/hidden hold/held
    index/indices keep/kept know/knew/known lead/led learn/learnt leave/left lose/lost make/made
    man/men mean/meant meet/met pay/paid person/people ride/rode/ridden rise/rose/risen run/ran
    say/said see/saw/seen sell/sold send/sent shoot/shot sing/sang/sung sit/sat sleep/slept
    speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam take/took/taken
    teach/taught tell/told think/thought throw/threw/thrown understand/understood wear/wore/worn
    win/won woman/women write/wrote/written
"""
IRREGULAR_FORMS = {
    form: forms.split("/") for forms in _IRREGULAR.split() for form in forms.split("/")
}

MONTHS = re.findall(
    r"\w+", "january february march april may june july august september october november december"
)
ASKS_WHEN = re.compile(
    r"\s*(?:since )?(?:when|how long|(?:\w+ )?(?:what|which) (?:year|month|week|day|date))\b",
    re.IGNORECASE,
)
SAYS_WHEN = re.compile(
    r"\b(?:yesterday|today|tomorrow|tonight|ago|last|next|recently|since|weekend|weeks?|months?"
    r"|years?|(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:19|20)\d\d)\b",
    re.IGNORECASE,
)


MAX_TERMS = 256
MAX_QUERY_CHARS = 40_000

_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_PART = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_HUMPED = re.compile(r"(?<![A-Za-z])[A-Z]*+[a-z]++[A-Z][A-Za-z]*+")


def indexable(text: str) -> str:
    """The text to index: scripts without spaces as characters and pairs, camelCase also split."""
    text = UNSPACED.sub(lambda run: f" {' '.join([*run[0], *pairs_of(run[0])])} ", _folded(text))
    return " ".join([text, *(_HUMP.sub(" ", word) for word in _HUMPED.findall(text))])


def shortened(query: str) -> str:
    """Normalise a query, and cut a long one to its two ends, where the request usually stands."""
    if len(query) > MAX_QUERY_CHARS:
        query = f"{query[: MAX_QUERY_CHARS // 2]} {query[-MAX_QUERY_CHARS // 2 :]}"
    return _folded(query)


def terms_of(query: str) -> list[str]:
    """The query's words and phrases. Stop words count only in a query that has nothing else."""
    every = list(_terms(query))
    found = [term.lower() for term in [term for term in every if _is_content_word(term)] or every]
    terms = list(dict.fromkeys(found))
    if len(terms) > MAX_TERMS:
        last = list(dict.fromkeys(reversed(found)))
        terms = list(dict.fromkeys(terms[: MAX_TERMS // 2] + last[: MAX_TERMS // 2]))
    return terms


def words_of(text: str) -> list[str]:
    """The text's words in lower case, with identifiers and file names whole."""
    return _WORD.findall(_folded(text).lower())


def names_in(query: str) -> list[str]:
    """Each run of up to three words, as it might be some record's subject."""
    words = words_of(query)
    runs = (" ".join(words[at : at + n]) for n in (1, 2, 3) for at in range(len(words) - n + 1))
    return [run for run in dict.fromkeys(runs) if run not in IGNORED_WORDS]


def without_names(query: str, names: Collection[str]) -> str:
    """The query less the names, unless they are all that it says."""
    if not names:
        return query
    choices = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    rest = re.sub(rf"(?i)(?<![\w.-])(?:{choices})(?:['\u2019]s)?(?![.-]?\w)", "", query)
    return rest if any(map(_is_content_word, _terms(rest))) else query


def _is_content_word(term: str) -> bool:
    return term.lower() not in IGNORED_WORDS or term in NAMES_IN_CAPITALS


def _terms(query: str) -> Iterator[str]:
    spaced = UNSPACED.sub(lambda run: f" {' '.join(pairs_of(run[0]) or run[0])} ", query)
    for word in _WORD.findall(spaced):
        parts = _PART.findall(word)
        if 1 < len(parts) <= 16:  # an identifier or a file name also counts as a phrase
            yield " ".join(parts)
        yield from parts
        for humped in _HUMPED.findall(word):
            yield from _HUMP.split(humped)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\0", " ")


_MAX_DATES = 4
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
_MONTH = rf"(?P<month>{'|'.join([*MONTHS, 'sept', *_MONTH_NUMBERS])})\b\.?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
# Most exact first. A bare "may" or "2048" is seldom a date, so those need a preposition.
_DATE_PATTERNS = [
    re.compile(rf"\b{pattern}", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/](?P<month>[01]?\d)(?:[-/](?P<day>[0-3]?\d))?(?!\d)",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"(?:in|of|during|early|mid|late|last)[ -]{_MONTH}",
        rf"(?:in|of|during) {_YEAR}",
    )
]


class NamedDate(NamedTuple):
    """A date that a query names. A part that it leaves open is 0."""

    year: int
    month: int
    day: int


def dates_in(query: str) -> list[NamedDate]:
    found: list[NamedDate] = []
    for pattern in _DATE_PATTERNS:
        for match in pattern.finditer(query):
            parts = match.groupdict()
            month = (parts.get("month") or "0").casefold()
            number = int(month) if month.isdecimal() else _MONTH_NUMBERS.get(month[:3], 0)
            found.append(NamedDate(int(parts.get("year") or 0), number, int(parts.get("day") or 0)))
        query = pattern.sub(" ", query)
    return [date for date in dict.fromkeys(found) if any(date)][:_MAX_DATES]
