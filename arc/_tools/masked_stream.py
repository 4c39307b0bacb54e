"""Masking text that arrives in pieces, any of which may end in the middle of a secret."""

import re

from arc._tools.secrets import Masker

_WINDOW = 700  # longer than any assignment that is masked
_WORD_END = re.compile(r"(?s).*[^!-~]")
_UNFINISHED_SHAPE = re.compile(
    r"(?i)(?<!\S)(?:(?:api|access|secret|private|account) ?\S*|\S*bearer ?\S*|"
    r"(?:\S+ )?\S*(?:pass\w*|pwd|secret|token|key|authorization)[\\\"'\]]*[ \t]*(?:[=:].*)?)\Z"
)


class MaskedStream:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = ""
        self._retry_at = 0  # keeps a long run that cannot be released linear

    def push(self, text: str) -> str:
        """The masked text that nothing still to come can change."""
        self._held += text
        held, mask = self._held, self._masker.mask
        if len(held) < self._retry_at:
            return ""
        cut = self._settled_length()
        ready = mask(held[:cut]) if cut else ""
        if not ready or ready + mask(held[cut:]) != mask(held):
            self._retry_at = len(held) * 5 // 4 if len(held) > 100 else 0
            return ""
        self._held, self._retry_at = held[cut:], 0
        return ready

    def finish(self) -> str:
        held, self._held, self._retry_at = self._held, "", 0
        return self._masker.mask(held) if held else ""

    def _settled_length(self) -> int:
        held = self._held
        words = _WORD_END.match(held)
        cuts = [words.end() if words else 0]
        if (begin := held.rfind("-----BEGIN")) >= 0 and not re.search("END .*-----", held[begin:]):
            cuts.append(begin)
        if shape := _UNFINISHED_SHAPE.search(held, max(len(held) - _WINDOW, 0)):
            cuts.append(shape.start())
        for phrase in self._masker.phrases:
            start = held.find(phrase[0], max(len(held) - len(phrase), 0))
            while start >= 0 and not phrase.startswith(held[start:]):
                start = held.find(phrase[0], start + 1)
            if start >= 0:
                cuts.append(start)
        return min(cuts)
