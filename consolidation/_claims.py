"""Telling, without a model, whether two statements agree, conflict or are unrelated.

Every doubt is settled as "unrelated": a duplicate costs less than a lost fact.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from arc._core.text import derived_id
from arc.consolidation._findings import is_sentence
from arc.consolidation._wording import CHANGE_WORDS, file_names, stem, tells_of_change, terms


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ABOUT = re.compile(r"(.*?) \(about: (.*)\)", re.DOTALL)
_TOKEN = re.compile(r"[$€£]?-?\d+(?:[.,:/-]\d+)*(?!\w)%?|\w+(?:[./]\w+)*|[^\w\s]")
_FIGURE = re.compile(r"[$€£]?-?\d[\d.,]*%?")
_OLD_VALUE = re.compile(
    r" from [$€£]?\d[\d.,]*%?(?= to )"
    r"|(?:,? \(|, )(?:(?:up|down) from|not|was|previously|instead of) [$€£]?\d[\d.,]*%?\)?\.?$"
)
_CHANGED_TO = re.compile(
    r"\b(?:(?:has been|has|have|is|was) )?(?:now )?(?:changed|rose|risen|fell|fallen|raised|lowered"
    r"|increased|decreased|dropped|updated|reverted|returned|went|gone|back)(?: back| up| down)?"
    r" (?:to|at)\b"
)
_PERCENT = re.compile(r"(?<=\d) ?(?:%|per ?cent\b)")
_HYPHEN = re.compile(r"(?<=[a-z]{2})-(?=[a-z]{2})")
_QUOTED_SIGN = re.compile(r"""['"`]([;,|])['"`]|\(([;,|])\)""")
_SIGNS = {";": "semicolon", ",": "comma", "|": "pipe"}
_SEPARATORS = frozenset(map(stem, [*_SIGNS.values(), "tab"]))
# Beside the name of a separator, these only say that it is one.
_OF_SEPARATING = terms("delimiter delimited separator separated split field column value") | {
    "by",
    "with",
    "as",
    "to",
    "separat",
    "between",
}
_LINKS = _words("is are has have contains contain uses use holds costs equals = :")
_LIGHT = (_LINKS - {"costs"}) | _words("a an the its there file in of currently still . , ! ` *")
_SYNONYMS = {"begin": "start", "finish": "end"}
_BEFORE_A_SUBJECT = _words("in of for")
_MONTHS = _words(
    "january february march april may june july august september october november december"
)
_OF_ASKING = terms("""
    check find look up get read tell report confirm verify fetch determine recheck again current
    latest new today out please monday tuesday wednesday thursday friday saturday sunday
""")


@dataclass(frozen=True)
class Claim:
    """`words` are in order, with a gap where the `value` stood."""

    words: tuple[str, ...]
    value: str
    files: frozenset[str]
    circumstances: frozenset[str]  # what its action and heading add
    names: frozenset[str]  # the proper names and figures among those
    stands_alone: bool
    is_whole: bool  # its circumstances were not cut short
    tells_of_change: bool

    @classmethod
    def of(cls, content: str) -> "Claim":
        parts = _ABOUT.fullmatch(content)
        text, about = (parts[1], parts[2]) if parts else (content, "")
        tokens, subject = _without_subject_file(_tokens(text), file_names(text))
        words, value = _gist(tokens)
        known = terms(text) | _OF_ASKING
        names = " ".join(re.findall(r"(?<=[^;] )[A-Z][\w-]*|\S*\d\S*", about))
        return cls(
            words=words,
            value=value,
            files=frozenset(subject or file_names(about)),
            circumstances=terms(about) - known - terms(" ".join(file_names(about))),
            names=terms(names) - known,
            stands_alone=is_sentence(text),
            is_whole=not about.endswith("…"),
            tells_of_change=tells_of_change(text),
        )

    @property
    def keys(self) -> dict[str, str]:
        """Claims that may agree or conflict share a topic. A subject is a narrower look-up."""
        files = sorted(self.files)
        return {
            "topic": derived_id("topic", *self.words),
            "subject": derived_id("subject", *self.words, *files),
        }

    def agrees_with(self, other: "Claim") -> bool:
        if (self.words, self.value, self.files) != (other.words, other.value, other.files):
            return False
        if self.stands_alone and other.stands_alone:
            return not self._names_another_subject(other)
        return self.circumstances == other.circumstances

    def conflicts_with(self, other: "Claim") -> bool:
        if self.words != other.words or self.value == other.value:
            return False
        if self.files and other.files and self.files != other.files:
            return False
        announced = self.tells_of_change or other.tells_of_change
        if announced and self.stands_alone and other.stands_alone:
            return not self._names_another_subject(other)
        # A thing can have several names or codes at once, but one amount.
        return (
            (announced or "<figure>" in self.words)
            and (self.files, self.circumstances) == (other.files, other.circumstances)
            and self.is_whole
            and (self.stands_alone or bool(self.files))
        )

    def _names_another_subject(self, other: "Claim") -> bool:
        return bool(self.names - other.names and other.names - self.names)


def _tokens(text: str) -> list[str]:
    text = _CHANGED_TO.sub("is", _OLD_VALUE.sub("", _PERCENT.sub("%", text)))
    text = _QUOTED_SIGN.sub(lambda sign: f" {_SIGNS[sign[1] or sign[2]]} ", text)
    return [t for t in _TOKEN.findall(_HYPHEN.sub(" ", text)) if t.casefold() not in CHANGE_WORDS]


def _without_subject_file(tokens: list[str], files: Sequence[str]) -> tuple[list[str], list[str]]:
    """ "a.csv has 4 rows" and "There are 4 rows in a.csv" differ only in where the file stands."""
    if len(files) != 1 or files[0] not in tokens:
        return tokens, []
    at = tokens.index(files[0])
    before = [t.casefold() for t in tokens[:at] if t.casefold() not in ("the", "file", "`")]
    if before and before[-1] not in _BEFORE_A_SUBJECT:
        return tokens, []
    return tokens[:at] + tokens[at + 1 :], list(files)


def _gist(tokens: Sequence[str]) -> tuple[tuple[str, ...], str]:
    kept: list[str] = []
    amounts: list[int] = []
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if _FIGURE.fullmatch(token) and (not previous or previous.casefold() in _LINKS):
            amounts.append(len(kept))
        # A capital in mid-sentence may be a name, as in "plan A".
        if (token if previous else token.casefold()) not in _LIGHT:
            kept.append(token)
    words = [_SYNONYMS.get(word := stem(token.casefold()), word) for token in kept]
    if len(amounts) == 1:
        return _with_gap(words, amounts[0], "<figure>")
    if len(named := _SEPARATORS.intersection(words)) == 1:
        rest = [word for word in words if word not in _OF_SEPARATING | named]
        return (*rest, "<separator>"), min(named)
    if len(kept) > 1 and kept[-1][0].isupper():
        last = kept[-1]
        kind = "<month>" if last.casefold() in _MONTHS else "<code>" if last.isupper() else "<name>"
        return _with_gap([*words[:-1], last.casefold()], len(words) - 1, kind)
    if words and kept[-1] in _MONTHS:
        return _with_gap([*words[:-1], kept[-1]], len(words) - 1, "<month>")
    return tuple(words), ""


def _with_gap(words: Sequence[str], at: int, kind: str) -> tuple[tuple[str, ...], str]:
    unit = re.sub(r"[^$€£%]", "", words[at])  # a share does not replace an amount
    return (*words[:at], kind, *unit, *words[at + 1 :]), words[at]
