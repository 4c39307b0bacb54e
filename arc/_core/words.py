"""The words, sentences and passages of a text, as both the search index and recall take them."""

import itertools
import re

# Negations and words such as "before" are absent on purpose: they change what a statement says.
_STOP_TEXT = """
a about also am an and any are as at be been being but by can could d did do does for from had has
have here how i in into is it its just ll m me my now of on or our re s so than that the their them
then there these they this those to us ve very was we were what when which will with would you your
"""
STOP_WORDS = frozenset(_STOP_TEXT.split())

# Thai, Lao, kana, Han and Hangul: spaces do not mark where their words end.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af]+"
)

PASSAGE_CHARS = 300
MAX_PASSAGES = 256

# Not after an abbreviation such as "J.", "No." or "e.g.", nor after the number of a list's item,
# nor before an aside in brackets.
_SENTENCE_END = re.compile(
    r"\n\s*|[\u3002\uff01\uff1f](?! \()\s*"
    r"|[.!?](?<!\b[A-Za-z]\.)(?<!\b[A-Z][a-z]\.)(?<!\bvs\.)(?<!^\d\.)(?<!^\d\d\.)"
    r"\s++(?![a-z]++\s|\()",
    re.MULTILINE,
)


def pairs_of(run: str) -> list[str]:
    """What stands for words in a script without spaces."""
    return [first + second for first, second in itertools.pairwise(run)]


def sentences_of(text: str) -> list[str]:
    """Sentences and lines, with the space after each, so that together they are the text.

    One longer than a passage is cut between words, as half a figure would read as another figure.
    """
    found, start = [], 0
    for end in (*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)):
        while end - start > PASSAGE_CHARS:
            limit = start + PASSAGE_CHARS
            cut = text.rfind(" ", start, limit) + 1 or text.rfind("\uff0c", start, limit) + 1
            found.append(text[start : cut or limit])
            start = cut or limit
        if end > start:
            found.append(text[start:end])
        start = end
    return found


def passages_of(text: str) -> list[list[str]]:
    """Its sentences, in one or more runs of similar length. In a huge text the runs are longer."""
    count = min(-(-len(text) // PASSAGE_CHARS), MAX_PASSAGES)
    passages: dict[int, list[str]] = {}
    start = 0
    for sentence in sentences_of(text):
        middle = start + len(sentence) // 2
        passages.setdefault(middle * count // len(text), []).append(sentence)
        start += len(sentence)
    return list(passages.values()) or [[]]
