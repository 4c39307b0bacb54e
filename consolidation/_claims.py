"""Telling, without a model, whether two statements agree, conflict or are unrelated.

Every doubt is settled as "unrelated": a duplicate costs less than a lost fact.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from arc._core.text import derived_id
from arc.consolidation._dates import MONTHS
from arc.consolidation._long_term import significant_marks
from arc.consolidation._statements import CJK_CHARACTER, is_sentence
from arc.consolidation._wording import (
    CHANGE_WORDS,
    file_names,
    fingerprint,
    stem,
    tells_of_change,
    terms,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ABOUT = re.compile(r"(.*?) \(about: (.*)\)", re.DOTALL)
_TOKEN = re.compile(r"[$€£]?-?\d+(?:[.,:/-]\d+)*(?!\w)%?|\w+(?:[./]\w+)*|[!<>=]=|[^\w\s]")
_FIGURE = re.compile(r"[$€£]?-?\d[\d.,]*%?|\d{4}-\d\d-\d\d")
_NOT = re.compile(
    r"\b(?:do(?:es)?|did)(?: not|n['\u2019]t)\b|n['\u2019]t\b|\bno longer\b|不再|没有",
    re.IGNORECASE,
)
_CANNOT = re.compile(r"\bcan(?:not|['\u2019]t)\b")
_NEGATIONS = _words("not no never 不 没 未")
# A statement with one of these can hold together with its negation.
_PARTIAL = frozenset(map(stem, _words("some sometimes often may might 些")))
_OLD_VALUE = re.compile(
    r" from [$€£]?\d[\d.,]*%?(?= to )"
    r"|(?:,? \(|, )(?:(?:up|down) from|not|was|previously|instead of) [$€£]?\d[\d.,]*%?\)?\.?$"
)
_EXCLUDES = re.compile(r"\bex(?=cludes?\b)")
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
_LINKS = _words("is are has have contains contain uses use holds costs equals = : 是 为")
_LIGHT = (_LINKS - {"costs"}) | _words(
    "a an the its there file in of currently still do does . , ! ` * 。"
)
_SYNONYMS = {"begin": "start", "finish": "end"}
_BEFORE_A_SUBJECT = _words("in of for")
_MONTHS = frozenset(map(str.casefold, MONTHS))
_OF_ASKING = terms("""
    check find look up get read tell report confirm verify fetch determine recheck again current
    latest new today out please monday tuesday wednesday thursday friday saturday sunday
""")
_COPULAS = _words("is are was were")
_BEFORE_A_VALUE = _COPULAS | _words("of by to in at for with from as")
_VALUE_WORDS = 10
# An addition, a negation, or a clause or relation of its own, as in "the sport of rugby".
_MORE_THAN_A_VALUE = re.compile(
    rf"\b(?:also|too|well|not|no|has|have|{'|'.join(sorted(_COPULAS))})\b"
    rf"|(?<!\S)[a-z]+ (?:{'|'.join(sorted(_BEFORE_A_VALUE))})\b|^\d+\b(?! [A-Z])"
)


def split_context(content: str) -> tuple[str, str]:
    """A finding's statement, and what its `(about: ...)` holds."""
    parts = _ABOUT.fullmatch(content)
    return (parts[1], parts[2]) if parts else (content, "")


def question_key(action: str) -> str:
    """Equal for episodes that were asked the very same thing. Empty if nothing was asked."""
    return derived_id("question", fingerprint(action)) if action.strip() else ""


@dataclass(frozen=True)
class Claim:
    """`words` are in order, with a gap where the `value` stood."""

    words: tuple[str, ...]
    value: str
    negated_at: int | None  # where its one "not" stood among the words
    files: frozenset[str]
    circumstances: frozenset[str]  # what its action and heading add
    names: frozenset[str]  # the proper names and figures among those
    stands_alone: bool
    is_whole: bool  # its circumstances were not cut short
    tells_of_change: bool

    @classmethod
    def of(cls, content: str, action: str = "") -> "Claim":
        """`action` is that of the episode which said it, if that is known."""
        text, about = split_context(content)
        tokens, subject = _without_subject_file(_tokens(text), file_names(text))
        tokens, negated_at = _without_negation(tokens)
        words, value = _gist(tokens)
        known = terms(text) | _OF_ASKING
        names = " ".join(re.findall(r"(?<=[^;.] )[A-Z][\w-]*|\S*\d\S*", f"{about}; {action}"))
        return cls(
            words=(*words, *significant_marks(text)),
            value=value,
            negated_at=negated_at,
            files=frozenset(subject or file_names(about)),
            circumstances=terms(about) - known - terms(" ".join(file_names(about))),
            names=terms(names) - known,
            stands_alone=is_sentence(text),
            is_whole=not about.endswith("…"),
            tells_of_change=tells_of_change(text) or "现在" in text,
        )

    @property
    def keys(self) -> dict[str, str]:
        """Claims that may agree or conflict share a topic. A subject is a narrower look-up."""
        files = sorted(self.files)
        return {
            "topic": derived_id("topic", *self.words),
            "subject": derived_id("subject", *self.words, *files),
        }

    @property
    def gist(self) -> tuple[tuple[str, ...], str, int | None]:
        """Equal only for statements that say the same, leaving aside what they are about."""
        return self.words, self.value, self.negated_at

    def agrees_with(self, other: "Claim") -> bool:
        if (self.gist, self.files) != (other.gist, other.files):
            return False
        if self.stands_alone and other.stands_alone:
            return not self.names_another_subject(other)
        return self.circumstances == other.circumstances

    def conflicts_with(self, other: "Claim", *, same_question: bool = False) -> bool:
        if self.words != other.words or (self.files and other.files and self.files != other.files):
            return False
        negations = sum(claim.negated_at is not None for claim in (self, other))
        if self.value == other.value:
            same_subject = same_question or (self.stands_alone and other.stands_alone)
            return (
                negations == 1
                and same_subject
                and _PARTIAL.isdisjoint(self.words)
                and not self.names_another_subject(other)
            )
        if negations:
            return False
        announced = self.tells_of_change or other.tells_of_change
        if announced and self.stands_alone and other.stands_alone:
            return not self.names_another_subject(other)
        # A thing can have several names or codes at once, but one amount.
        return (
            (announced or "<figure>" in self.words)
            and (self.files, self.circumstances) == (other.files, other.circumstances)
            and (self.is_whole or same_question)
            and (self.stands_alone or bool(self.files))
        )

    def names_another_subject(self, other: "Claim") -> bool:
        return bool(self.names - other.names and other.names - self.names)


def changes_the_answer(old: str, new: str, action: str) -> bool:
    """Whether two whole answers to one action differ only in the value that ends them.

    The words before the value must be the same, name the action's subject and lead up to a value:
    "The capital of X is", "X is owned by", "X plays the position of".
    """
    (old, old_context), (new, new_context) = split_context(old), split_context(new)
    if file_names(old_context) != file_names(new_context):
        return False
    before, after = ([w for w in text.rstrip(".").split() if w != "now"] for text in (old, new))
    shared = next(
        (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b),
        min(len(before), len(after)),
    )
    end = max((n + 1 for n in range(shared) if before[n] in _BEFORE_A_VALUE), default=0)
    opening, values = before[:end], [before[end:], after[end:]]
    if before == after or not terms(" ".join(opening)) & (terms(action) - _OF_ASKING):
        return False
    if any(
        not 0 < len(v) <= _VALUE_WORDS or _MORE_THAN_A_VALUE.search(" ".join(v)) for v in values
    ):
        return False
    if _NEGATIONS.intersection(_tokens(" ".join(opening))) or "also" in opening:
        return False
    if opening[-1] not in _COPULAS:
        return not _COPULAS.isdisjoint(opening) or "the" in opening[-3:-2]
    # "The server is fast" and "The server is public" both hold. A name or a property has one value.
    is_a_property = opening[0] == "The" and not {"of", "that", "where"}.isdisjoint(opening)
    return is_a_property or all(value[0][0].isupper() for value in values)


def ordered_words(text: str) -> list[str]:
    """The stemmed words and signs that carry meaning, negations included."""
    words = (token.casefold() for token in _tokens(text))
    return [stem(word) for word in words if word not in _LIGHT]


def without_old_value(text: str) -> str:
    """Less the figure that it says has gone, as in "21% (previously 19%)"."""
    return _OLD_VALUE.sub("", text)


def is_negated(text: str) -> bool:
    return not _NEGATIONS.isdisjoint(token.casefold() for token in _tokens(text))


def _without_negation(tokens: list[str]) -> tuple[list[str], int | None]:
    places = [at for at, token in enumerate(tokens) if token.casefold() in _NEGATIONS]
    if len(places) != 1:
        return tokens, None
    before, after = tokens[: places[0]], tokens[places[0] + 1 :]
    return before + after, sum(token.casefold() not in _LIGHT for token in before)


def _tokens(text: str) -> list[str]:
    text = _EXCLUDES.sub("not in", text)
    text = _NOT.sub(" not ", _CANNOT.sub("can not", text)).replace("现在", "")
    text = CJK_CHARACTER.sub(r" \g<0> ", text)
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
