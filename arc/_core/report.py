"""Putting a thread's report, or the orchestrator's answer, together from a turn's replies.

The reply that ends a turn is often not all of it. It may carry on from one that was cut off,
merely close a report that was written beside a tool call, or add to one that was sent back.
Where it is unclear whether some text was restated, it is kept: a repeat costs less than a loss.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from unicodedata import east_asian_width

from arc._core.models import Block

EARLIER = "[From an earlier reply. Where they differ, the text above holds.]"
REJECTED = "[From a draft that was sent back, so not confirmed.]"
UNFINISHED = "[Unfinished: the work stopped before a final reply was accepted.]"

_REJECTIONS = ("follow_up", "invalid_output", "unverified")  # from a hook, a type, a source
_CLOSING_CHARS = 120
_LONG_REMARK_CHARS = 400
_OVERLAP_CHARS = 16

_SENTENCE_END = re.compile(r"((?<=[^\d\s][.!?])[ \t]+|(?<=\d\d[.!?])[ \t]+|\n+)")
_TERM = re.compile(r"-?\d[\d.,]*\d|-?\d|\w+")
_FILLERS = frozenset({"a", "an", "the", "is", "are", "was", "were", "of", "in", "incomplete"})
_CLOSING = re.compile(
    r"\b(done|finished|completed?|ok|okay|saved|wrote|written|created|above|all set|"
    r"that\Ws (all|it))\b",
    re.IGNORECASE,
)
_ANNOUNCEMENT = re.compile(
    r"\W*((ok|okay|now|next|first|then)\W+)*(let me|let\Ws|I\Wll|I will|I need to|I\Wm going|"
    r"(check|creat|look|read|runn|sav|search|writ)ing\b\D*$|(?<=^\[)[a-z][^\]]*\]$)",
    re.IGNORECASE,
)
_GIVING_UP = re.compile(r"^\W*INCOMPLETE\b.*?(?:[.!?](?=\s)|$)", re.MULTILINE)
_JSON = re.compile(r"^```.*?^```|^\s*[{\[].*[}\]]", re.DOTALL | re.MULTILINE)


@dataclass
class ReplyText:
    """The text of one reply, and what became of it."""

    text: str
    stop_reason: str
    sent_back: str = ""  # the kind of notice that answered it, if it was meant to be final


def reply_text(content: Sequence[Block]) -> str:
    """Text blocks in a row are one passage, as citations split it. Anything else parts two."""
    text = ""
    for is_text, blocks in groupby(content, lambda block: block["type"] == "text"):
        if is_text:
            passage = ""
            for block in blocks:
                passage = _run_on(passage, block["text"])
            text = _paragraphs(text, passage)
    return text


def final_reply(replies: Sequence[ReplyText]) -> str:
    """The latest reply, with the earlier text that it carries on from or merely closes."""
    *_, (text, _) = _drafts(replies)
    return text


def whole_report(replies: Sequence[ReplyText], final: str, *, rejected: bool = True) -> str:
    """`final`, then under a label whatever the replies that were sent back add to it."""
    earlier: list[str] = []
    drafts: list[str] = []
    for text, cause in reversed(list(_drafts(replies))[:-1]):
        later = "\n".join([final, *earlier, *drafts])
        if cause not in _REJECTIONS:
            earlier.insert(0, _not_restated(text, later))
        elif rejected or cause == "invalid_output":
            # JSON that did not fit has no claim to stand beside JSON that does.
            text = _JSON.sub("", text) if cause == "invalid_output" else text
            if _has_substance(text) and not _is_rewritten(text, later):
                drafts.insert(0, _not_restated(text, later))
    parts = [final, _labelled(EARLIER if final else "", earlier), _labelled(REJECTED, drafts)]
    return "\n\n".join(filter(None, parts))


def unfinished_report(replies: Sequence[ReplyText]) -> str:
    """What a stopped thread had written of its report. Its summary adds what else it said."""
    return _labelled(UNFINISHED, [whole_report(replies, final_reply(replies))])


def unfinished_answer(replies: Sequence[ReplyText]) -> str:
    """What a stopped turn had written that a user may see, so nothing that a hook sent back."""
    text = final_reply(replies)
    if not text:
        calling = takewhile(_is_not_final, reversed(replies))
        text = next((each.text for each in calling if _has_substance(_stated(each.text))), "")
    return _labelled(UNFINISHED, [whole_report(replies, text, rejected=False)])


def confirmed(report: str) -> str:
    """The part of a report that may be remembered. Why it was once incomplete no longer holds."""
    latest, _, earlier = report.partition(UNFINISHED)[0].partition(REJECTED)[0].partition(EARLIER)
    return latest + _GIVING_UP.sub("", earlier)


def _is_not_final(reply: ReplyText) -> bool:
    return reply.stop_reason == "tool_use" or not (reply.text or reply.stop_reason == "refusal")


def _drafts(replies: Sequence[ReplyText]) -> Iterator[tuple[str, str]]:
    """Each text that was meant to be final, with why it was not. The last is the current one."""
    text, previous = "", ""
    remarks: list[str] = []
    for reply in replies:
        if previous == "max_tokens" and _starts_again(text, reply.text):
            yield text, previous
            text = ""
        join = _continued if previous == "max_tokens" else _paragraphs
        text, previous = join(text, reply.text), reply.stop_reason
        if reply.stop_reason == "refusal":
            text = ""  # what led up to it is part of the same reply
        elif reply.stop_reason == "tool_use":
            remarks, text = [*remarks, text] if text else remarks, ""
        elif reply.sent_back and text:
            yield _with_remarks(remarks, text), reply.sent_back
            remarks, text = [], ""
    yield _with_remarks(remarks, text), ""


def _with_remarks(remarks: Sequence[str], final: str) -> str:
    """Text beside a tool call is the report if the final reply only closes it, or is dwarfed."""
    if not final:
        return ""
    is_closing = len(final) <= _CLOSING_CHARS and _CLOSING.search(final)
    text = final
    remarks = [remark for remark in remarks if _has_substance(_stated(remark))]
    for remark in reversed(remarks if is_closing else remarks[-1:]):
        if is_closing or len(_stated(remark)) >= max(_LONG_REMARK_CHARS, 2 * len(final)):
            text = _paragraphs(_not_restated(remark, text), text)
    return text


def _stated(remark: str) -> str:
    """Without the sentences that only announce a call, and asides in square brackets."""
    return " ".join(s for s in _SENTENCE_END.split(remark)[::2] if not _ANNOUNCEMENT.match(s))


def _starts_again(before: str, after: str) -> bool:
    """Whether `after` is another try at `before`, in other words from some point on."""
    opening = before[: 3 * _OVERLAP_CHARS]
    is_distinct = len(opening) >= _OVERLAP_CHARS and before.count(opening) == 1
    return is_distinct and after.startswith(opening) and not after.startswith(before)


def _continued(before: str, after: str) -> str:
    """A model that carries on after a cut often goes back a few words, or to the very start."""
    head = after[:_OVERLAP_CHARS]
    overlaps = [before, before.rpartition("\n")[2], _SENTENCE_END.split(before)[-1]]
    if len(head) == _OVERLAP_CHARS and before.count(head) == 1:
        overlaps.insert(1, before[before.index(head) :])
    for overlap in overlaps:
        # A few characters, or a run of the same few, may well come twice in a row.
        if len(set(overlap)) > 4 and after.startswith(overlap):
            return before + after[len(overlap) :]
    return _run_on(before, after)


def _run_on(before: str, after: str) -> str:
    is_new_sentence = before.endswith((".", "!", "?")) and re.match(r"[A-Z][a-z ]", after)
    return f"{before} {after}" if is_new_sentence else before + after


def _paragraphs(before: str, after: str) -> str:
    if not before or after.startswith(before):
        return after
    is_parted = not after or before[-1].isspace() or after[0].isspace()
    return before + after if is_parted else f"{before}\n\n{after}"


def _not_restated(text: str, later: str) -> str:
    """`text` without each sentence whose words and figures are all in one sentence of `later`."""
    sentences_with: defaultdict[str, set[int]] = defaultdict(set)
    for position, sentence in enumerate(_SENTENCE_END.split(later)[::2]):
        for term in _terms(sentence):
            sentences_with[term].add(position)

    def is_restated(sentence: str) -> bool:
        places = sorted((sentences_with[term] for term in _terms(sentence)), key=len)
        return bool(places and set.intersection(*places))

    pieces = [*_SENTENCE_END.split(text), ""]
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    rest = "".join(sentence + gap for sentence, gap in pairs if not is_restated(sentence)).strip()
    return rest if _terms(_CLOSING.sub("", rest)) else ""


def _is_rewritten(draft: str, later: str) -> bool:
    """Whether `later` covers the same ground, so that what it changes or omits was meant to go."""
    (words, figures), (later_words, later_figures) = map(_words_and_figures, (draft, later))
    return 3 * len(words & later_words) >= 2 * len(words) and 2 * len(later_figures) >= len(figures)


def _has_substance(text: str) -> bool:
    """Chinese and Japanese have no spaces, so their characters are counted."""
    is_unspaced = sum(east_asian_width(each) == "W" for each in text if each.isalpha()) > 8
    return len(text.split()) > 2 or any(map(str.isdigit, text)) or is_unspaced


def _words_and_figures(text: str) -> tuple[set[str], set[str]]:
    terms = _terms(text)
    figures = {term for term in terms if term.lstrip("-")[0].isdigit()}
    return terms - figures, figures


def _terms(text: str) -> set[str]:
    return set(_TERM.findall(text.casefold())) - _FILLERS


def _labelled(label: str, texts: Sequence[str]) -> str:
    body = "\n\n".join(filter(None, texts))
    return f"{label}\n{body}" if label and body else body
