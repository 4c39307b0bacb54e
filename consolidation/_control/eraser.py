"""Taking given texts out of longer ones, whatever their letter case and spacing."""

import copy
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

MARKER = "[forgotten]"
_ESCAPED_SPACE = re.compile(r"(?<!\\)\\+[nrt]")  # in JSON, or in JSON that is quoted in JSON


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def readings(text: str) -> set[str]:
    """As it stands, and with JSON's escaped line breaks and tabs as spaces. No character moves."""
    if "\\" not in text:
        return {text}
    return {text, _ESCAPED_SPACE.sub(lambda escape: " " * len(escape[0]), text)}


class Eraser:
    """With `whole_words`, "is 19" is not found in "is 190"."""

    def __init__(self, texts: Iterable[str], *, whole_words: bool) -> None:
        self._wanted = {folded(form) for text in texts for form in _spellings(text)} - {""}
        self._whole_words = whole_words
        self._instead: Mapping[str, Eraser] = {}

    def except_in(self, instead: Mapping[str, "Eraser"]) -> "Eraser":
        """The same, but a text that is exactly one of these keys goes to that key's eraser."""
        other = copy.copy(self)
        other._instead = instead
        return other

    def finds(self, text: str) -> bool:
        if text in self._instead:
            return self._instead[text].finds(text)
        parts = (each for part in text.split(MARKER) for each in readings(part))
        return any(any(self._spans(folded(part))) for part in parts)

    def erase(self, text: str) -> str:
        if text in self._instead:
            return self._instead[text].erase(text)
        return MARKER.join(map(self._erase_part, text.split(MARKER)))

    def _erase_part(self, text: str) -> str:
        spans = []
        for reading in readings(text):
            if found := list(self._spans(folded(reading))):
                origins = _origins(reading)
                spans += [(origins[start], origins[end - 1] + 1) for start, end in found]
        pieces, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                pieces += [text[done:start], MARKER]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for wanted in self._wanted:
            start = text.find(wanted)
            while start >= 0:
                end = start + len(wanted)
                if not (self._whole_words and (_in_a_word(text, start) or _in_a_word(text, end))):
                    yield start, end
                start = text.find(wanted, start + 1)


def _spellings(text: str) -> Iterator[str]:
    """Accents may be composed or not, and tool calls and their output quote text as JSON."""
    for form in {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}:
        yield form
        yield json.dumps(form, ensure_ascii=False)[1:-1]
        yield from (json.dumps(cased)[1:-1] for cased in (form, form.lower(), form.title()))


def _in_a_word(text: str, at: int) -> bool:
    if not 0 < at < len(text):
        return False
    pair, beyond = text[at - 1 : at + 1], text[at + 1 : at + 2]
    is_decimal_point = pair[0].isdigit() and pair[1] in ".," and beyond.isdigit()
    return is_decimal_point or (pair.isascii() and pair.isalnum())


def _origins(text: str) -> list[int]:
    """Where each character of `folded(text)` came from."""
    origins: list[int] = []
    after_space = True
    for at, character in enumerate(text):
        if not (after_space and character.isspace()):
            origins += [at] * len(character.casefold())
        after_space = character.isspace()
    return origins
