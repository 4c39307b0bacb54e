"""The plain forms of characters, so that texts which differ only in spelling compare equal."""

import re
import unicodedata

_ASCII_DROPPED = bytes(c for c in range(1, 128) if not chr(c).isalnum() and chr(c) != "\n")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_VARIANTS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u00a0\u2007\u2009\u202f\u3000\u2010\u2011\u2012\u2013\u2019\u02bc\u066b\u066c\uffe5",
    "     ----''.,¥",
)
_VARIANT = re.compile(f"[{''.join(map(chr, _VARIANTS))}]+")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_FIRST_UNSPACED = "\u2e80"  # Chinese, Japanese and Korean come after it


class _Letters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", chr(code)).casefold().translate(_STROKED)
        self[code] = "".join(
            str(unicodedata.decimal(c, c))
            for c in ("" if chr(code) in "™℠" else parts)
            # Accents go, but the vowel and voicing marks of other scripts tell words apart.
            if c.isalnum() or (c >= "\u0900" and unicodedata.category(c).startswith("M"))
        )
        return self[code]


LETTERS = _Letters({0: "\0"})  # what `letters` makes of each character


def letters_by_line(text: str) -> list[str]:
    """Each line's letters and digits, in lower case and without accents. NUL is kept."""
    text = text.encode(errors="replace").translate(None, _ASCII_DROPPED).lower().decode()
    if not text.isascii():
        text = _NON_ASCII.sub(lambda run: run[0].translate(LETTERS), text)
    return text.split("\n")


def letters(text: str) -> str:
    return "".join(letters_by_line(text))


def narrow(text: str) -> str:
    """The text with ASCII for full-width forms and typographic marks. No position changes."""
    return text if text.isascii() else _VARIANT.sub(lambda run: run[0].translate(_VARIANTS), text)


def is_unspaced(character: str) -> bool:
    """Whether it is of a script in which a word may begin anywhere."""
    return _FIRST_UNSPACED <= character < "\ufb00" or "\u0e00" <= character <= "\u0eff"
