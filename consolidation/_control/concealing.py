"""Taking what was forgotten out of a text from outside the store, such as a user's file."""

from collections.abc import Iterator, Sequence

from arc._core.records import Forgotten
from arc.consolidation._control.eraser import MARKER, Eraser, folded, readings
from arc.consolidation._control.forgotten import _digest
from arc.consolidation._statements import sentences
from arc.consolidation._wording import fingerprint


def concealed(text: str, marks: Sequence[Forgotten]) -> str:
    """It hashes each stretch of the text, once for each forgotten literal text."""
    literals = Eraser(_literals(text, marks), whole_words=False)
    statements = Eraser(_statements(text, marks), whole_words=True)
    return statements.erase(literals.erase(text))


def _literals(text: str, marks: Sequence[Forgotten]) -> Iterator[str]:
    parts = [part for each in readings(text) for part in folded(each).split(MARKER)]
    for mark in (each for each in marks if each.length):
        size, digests = mark.length, set(mark.digests)
        stretches = (part[at : at + size] for part in parts for at in range(len(part) - size + 1))
        yield from (each for each in stretches if _digest(mark.salt, each) in digests)


def _statements(text: str, marks: Sequence[Forgotten]) -> Iterator[str]:
    known = [(mark.salt, set(mark.digests)) for mark in marks if not mark.length]
    for line in set(text.splitlines()) if known else ():
        for part in {line, *sentences(line)}:
            key = fingerprint(part)
            if any(_digest(salt, key) in digests for salt, digests in known):
                yield part
