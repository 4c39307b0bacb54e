"""Finding an answer or a passage in other text, in any script."""

import re
import unicodedata
from functools import lru_cache

from arc._core.words import UNSPACED, pairs_of

RUN_LETTERS = 80

_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f\u0964])")
_TOKEN = re.compile(
    rf"(?={UNSPACED.pattern}).|\d+(?:[.,]\d+)*|(?:(?!{UNSPACED.pattern})[^\s\d.,])+"
)


class _Spelling(dict[int, str]):
    """For `str.translate`. `\\w` would not do: it leaves out the vowels of Indic scripts."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_kept = unicodedata.category(character)[0] in "LMN" or character in ".,"
        return self.setdefault(code, character if is_kept else " ")


_SPELLING = _Spelling()


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_SPELLING)


@lru_cache(maxsize=20_000)
def letters(text: str) -> str:
    """Its letters and digits, so that layout and punctuation make no difference."""
    return "".join(_plain(text).replace(".", "").replace(",", "").split())


@lru_cache(maxsize=20_000)
def _tokens(text: str) -> str:
    """Words and whole numbers between spaces. Without spaces in a script, each character is one."""
    return f" {' '.join(_TOKEN.findall(_plain(text)))} "


def holds(text: str, answer: str) -> bool:
    """Whether the answer is there, and not as part of a longer word or number."""
    if not letters(answer):
        return answer.strip() in text
    return letters(answer) in letters(text) and _tokens(answer) in _tokens(text)


def shares_a_run(passage: str, shown_letters: str) -> bool:
    """Whether enough letters of the passage in a row are shown, or all of a shorter one."""
    own = letters(passage)
    starts = range(max(len(own) - RUN_LETTERS, 0) + 1)
    return bool(own) and any(own[at : at + RUN_LETTERS] in shown_letters for at in starts)


def words(text: str) -> list[str]:
    """Pairs of characters stand for words in a script without spaces."""
    paired = UNSPACED.sub(lambda run: f" {' '.join(pairs_of(run[0]) or [run[0]])} ", _plain(text))
    return paired.replace(".", " ").replace(",", " ").split()


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
