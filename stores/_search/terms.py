"""Text as the index takes it, and any text as terms that FTS5 cannot mistake for syntax."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator

from arc.stores._search.english import NAMES_IN_CAPITALS, STOP_WORDS

MAX_TERMS = 256
MAX_QUERY_CHARS = 40_000

_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_PART = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_HUMPED = re.compile(r"(?<![A-Za-z])[A-Z]*+[a-z]++[A-Z][A-Za-z]*+")
# Thai, Lao, kana, Han and Hangul: spaces do not mark where their words end.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af]+"
)


def indexable(text: str) -> str:
    """Scripts without spaces are indexed by characters and pairs, camelCase also by its parts."""
    text = _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _folded(text))
    return " ".join([text, *(_HUMP.sub(" ", word) for word in _HUMPED.findall(text))])


def shortened(query: str) -> str:
    """A long prompt is cut to its two ends, where the request usually stands."""
    if len(query) > MAX_QUERY_CHARS:
        query = f"{query[: MAX_QUERY_CHARS // 2]} {query[-MAX_QUERY_CHARS // 2 :]}"
    return _folded(query)


def terms_of(query: str) -> list[str]:
    """Words and phrases. Stop words count only in a query that has nothing else."""
    every = list(_terms(query))
    found = [term.lower() for term in [term for term in every if _tells(term)] or every]
    terms = list(dict.fromkeys(found))
    if len(terms) > MAX_TERMS:
        last = list(dict.fromkeys(reversed(found)))
        terms = list(dict.fromkeys(terms[: MAX_TERMS // 2] + last[: MAX_TERMS // 2]))
    return terms


def words_of(text: str) -> list[str]:
    """In lower case, with identifiers and file names whole."""
    return _WORD.findall(_folded(text).lower())


def names_in(query: str) -> list[str]:
    """Each run of up to three words, as it might be some record's subject."""
    words = words_of(query)
    runs = (" ".join(words[at : at + n]) for n in (1, 2, 3) for at in range(len(words) - n + 1))
    return [run for run in dict.fromkeys(runs) if run not in STOP_WORDS]


def without(query: str, names: Collection[str]) -> str:
    """The query less the names, unless they are all that it says."""
    if not names:
        return query
    choices = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    rest = re.sub(rf"(?i)(?<![\w.-])(?:{choices})(?:['\u2019]s)?(?![.-]?\w)", "", query)
    return rest if any(map(_tells, _terms(rest))) else query


def _tells(term: str) -> bool:
    return term.lower() not in STOP_WORDS or term in NAMES_IN_CAPITALS


def _terms(query: str) -> Iterator[str]:
    spaced = _UNSPACED.sub(lambda run: f" {' '.join(_pairs(run[0]) or run[0])} ", query)
    for word in _WORD.findall(spaced):
        parts = _PART.findall(word)
        if 1 < len(parts) <= 16:  # an identifier or a file name also counts as a phrase
            yield " ".join(parts)
        yield from parts
        for humped in _HUMPED.findall(word):
            yield from _HUMP.split(humped)


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in itertools.pairwise(run)]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\0", " ")
