"""Finds figures in tool output, and judges whether a match could be chance.

Short outputs are searched first, and read whole. In the rest, one pattern finds the digits that
could round to a figure, and only those are read as numbers.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from arc._core.records import Figure
from arc._sources.characters import narrow
from arc._sources.figures_written import LONG, WrittenFigure, cells_apart, sizes_of
from arc._sources.numbers import NumberInText, numbers_in
from arc._sources.shown import ShownFile

_READ_WHOLE_CHARS = 8_000
_SEARCHED_FOR_ALL_CHARS = 150_000  # past these, a figure that would be chance is not looked for
_SAMPLE_CHARS, _SAMPLE_PARTS = 12_000, 30
_FEW_NUMBERS = 60  # among so few, a match always counts
_MOST_CHANCE = (0.2, 0.2, 0.1, 0.05)  # by significant digits, from one to four or more
_TRIES = 100  # for the same digits, which every date of a log may hold
_RARE = 3  # a word that an output has so seldom is a label
_MARGIN = 24
_RUN_CHARS = 400
_SHAPE = bytes(c if chr(c) in "0123456789.e" else 101 if c == 69 else 32 for c in range(256))
_DIGIT = re.compile(r"\d")
_SPACED_GROUP = re.compile(r"(?<=\d) (?=\d{3})")


class FigureIndex:
    """Figures by their values, so that a number is not compared with each of them."""

    def __init__(self, figures: Iterable[WrittenFigure]) -> None:
        self._by_step: dict[Decimal, dict[int, list[WrittenFigure]]] = {}
        for figure in figures:
            for value, step, _ in figure.targets:
                self._by_step.setdefault(step, {}).setdefault(int(value / step), []).append(figure)

    def matching(self, number: NumberInText) -> Iterator[WrittenFigure]:
        for size in sizes_of(number):
            for step, figures in self._by_step.items():
                below = int(size / step)
                for figure in (*figures.get(below, ()), *figures.get(below + 1, ())):
                    if figure.matches(number):
                        yield figure


@dataclass
class SourceText:
    """One text that a model was shown. `origin` is what a figure that is found in it is told."""

    origin: Figure
    raw: str
    load: Callable[[], list[ShownFile]]  # the same without Arc's own words, which takes longer
    at: float = 0.0
    is_echo: Callable[[NumberInText], bool] = lambda _: False

    @classmethod
    def of(cls, origin: Figure, text: str, **details: Any) -> "SourceText":
        def load() -> list[ShownFile]:
            file = ShownFile("")
            file.add(text, 1, "", is_document=False)
            return [file]

        return cls(origin, text, load, **details)

    @cached_property
    def files(self) -> list[ShownFile]:
        return self.load()

    @cached_property
    def lower(self) -> str:
        return self.raw.lower()


@dataclass
class FigureMatch:
    source: SourceText
    file: ShownFile
    number: NumberInText
    is_exact: bool
    is_labelled: bool  # its line has a word that also stands beside the figure
    is_chance: bool = False

    @property
    def rank(self) -> tuple[bool, bool]:
        return self.is_labelled, self.is_exact

    def cited(self) -> Figure:
        file, start, origin = self.file, self.number.start, self.source.origin
        where: dict[str, Any] = {"excerpt": file.passage_at([(start, self.number.end)])}
        if origin.call_id:
            where["line"] = file.line_at(start)
        if file.path:
            where |= {"path": file.path, "place": file.place_at(start)}
        return origin.model_copy(update=where)


def find_figures(
    figures: Sequence[WrittenFigure], sources: Iterable[SourceText], trust_exact: bool = False
) -> dict[WrittenFigure, FigureMatch | None]:
    """The best match of each figure that has one, in the shortest outputs that hold it.

    None says that the search was given up, since any match would have been chance. With
    `trust_exact`, an exact match is never put down to chance, which is slow to judge.
    """
    found: dict[WrittenFigure, FigureMatch | None] = {}
    pending, pool = list(figures), list[SourceText]()
    with_digits = (each for each in sources if _DIGIT.search(each.raw)) if pending else ()
    for _, group in groupby(sorted(with_digits, key=_size_class), key=_size_class):
        if not pending:
            break
        stage, searched = list(group), sum(len(each.raw) for each in pool)
        pool += stage
        density = _Density(list(pool))
        best = _best_matches(pending, stage, searched, _SEARCHED_FOR_ALL_CHARS)
        if sum(len(each.raw) for each in pool) > _SEARCHED_FOR_ALL_CHARS:
            dense = {each for each in pending if density.explains(each, is_exact=False)}
            rare = [each for each in pending if each not in dense and each not in best]
            best |= _best_matches(rare, stage, _SEARCHED_FOR_ALL_CHARS, math.inf)
            found = dict.fromkeys(dense) | found
        for figure, match in best.items():
            is_sure = match.is_labelled or (trust_exact and match.is_exact)
            match.is_chance = not is_sure and (
                density.explains(figure, match.is_exact) or density.is_in_a_run(figure, match)
            )
            if not (found.get(figure) and match.is_chance):
                found[figure] = match
        pending = [f for f in pending if (kept := found.get(f)) is None or kept.is_chance]
    return found


def _size_class(source: SourceText) -> int:
    return max(len(source.raw), 255).bit_length() // 2


def _best_matches(
    figures: list[WrittenFigure], stage: list[SourceText], searched: int, most: float
) -> dict[WrittenFigure, FigureMatch]:
    """Search on until `most` characters have been, of which `searched` are done."""
    best: dict[WrittenFigure, FigureMatch] = {}
    search = _Search(figures)
    for source in stage:
        room, searched = most - searched, searched + len(source.raw)
        if room <= 0 or not figures:
            break
        for file, number in search.numbers(source, room, searched <= _READ_WHOLE_CHARS):
            for figure in search.index.matching(number):
                if source.at >= figure.at or source.is_echo(number):
                    continue
                is_labelled = searched <= _SEARCHED_FOR_ALL_CHARS and _is_labelled(
                    figure, source, file, number
                )
                match = FigureMatch(source, file, number, figure.equals(number), is_labelled)
                if figure not in best or match.rank > best[figure].rank:
                    best[figure] = match
    return best


def _is_labelled(
    figure: WrittenFigure, source: SourceText, file: ShownFile, number: NumberInText
) -> bool:
    before = file.text[max(number.start - 80, 0) : number.start].rpartition("\n")[2]
    line = (before + file.text[number.start : number.end + 30].partition("\n")[0]).lower()
    return any(word in line and source.lower.count(word) <= _RARE for word in figure.words)


class _Search:
    """Reads the numbers that may be these figures."""

    def __init__(self, figures: list[WrittenFigure]) -> None:
        self.index = FigureIndex(figures)
        self._figures = figures
        self._tries = Counter[bytes]()

    def numbers(
        self, source: SourceText, room: float, whole: bool
    ) -> Iterator[tuple[ShownFile, NumberInText]]:
        """Those of the first `room` characters. With `whole`, every one."""
        end = int(min(room, 2 * len(source.raw)))
        if whole:
            yield from ((file, each) for file in source.files for each in _all_numbers(file.text))
        elif self._pattern.search(_shape(source.raw[:end])):
            for file in source.files:
                for hit in self._pattern.finditer(_shape(file.text[:end])):
                    self._tries[hit[0]] += 1
                    if self._tries[hit[0]] <= _TRIES:
                        yield from ((file, each) for each in _numbers_at(file.text, hit.start()))

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        tree: dict[str, Any] = {}
        for value, step, _ in {target for each in self._figures for target in each.targets}:
            for spelling in _spellings(value, step):
                node = tree
                for atom in (*spelling, ""):
                    node = node.setdefault(atom, {})
        return re.compile(f" (?:\\.(?=[1-9]))?{_alternatives(tree)}".encode())


def _shape(text: str) -> bytes:
    """Digits, points and exponents, with spaces for the rest, and one more at the start."""
    return b" " + narrow(text).encode("ascii", "replace").translate(_SHAPE)


def _spellings(value: Decimal, step: Decimal) -> Iterator[list[str]]:
    """Patterns for the shapes of all that rounds to a value, as a list of atoms each."""
    units, power = int(value / step), step.adjusted()
    shifts = [0, *([2] if value < 1 else [])]  # the source may be a percentage, or in millions
    shifts += [-n for n in (3, 6, 9) if value >= 10**n and int(value) % 10 ** (n - 2) == 0]
    shifts *= abs(power) < 30  # otherwise it is only ever written with an exponent
    for digits, last in ((str(units), power), (f"{units - 1}h", power - 1))[: 1 + bool(units)]:
        digits = digits.lstrip("0") or "0"
        for shift in shifts:
            places = -(last + shift)
            padded = digits.rjust(places + 1, "0") + "d" * -places
            whole, fraction = (padded[:-places], padded[-places:]) if places > 0 else (padded, "")
            atoms = []
            for left, digit in zip(range(len(whole), 0, -1), whole, strict=True):
                is_group = left < len(whole) and left > 2 and (left % 3 == 0 or left % 2 == 1)
                atoms += ["[ .]?", digit] if is_group else [digit]
            tail = ["[ .]", *fraction.rstrip("0")] if fraction.strip("0") else [r"(?!\d)"]
            yield _atoms([*atoms, *tail])
            if whole == "0" and fraction.strip("0"):
                yield _atoms([r"\.", *tail[1:]])
        rest = digits[1:].rstrip("0")
        yield _atoms([digits[0], *(["[ .]", *rest] if rest else []), r"(?=[.\d]*e ?\d)"])


def _atoms(parts: list[str]) -> list[str]:
    return [{"h": "[5-9]", "d": r"\d"}.get(part, part) for part in parts]


def _alternatives(tree: dict[str, Any]) -> str:
    if "" in tree:
        return ""
    branches = [atom + _alternatives(rest) for atom, rest in tree.items()]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


def _numbers(text: str) -> Iterator[NumberInText]:
    """Also as separate values where a program may have printed them so: `12 345`, `a,1,2`."""
    yield from numbers_in(text)
    start = 0
    for line in text.split("\n"):
        if (apart := _SPACED_GROUP.sub(";", cells_apart(line))) != line:
            yield from (_moved(each, start) for each in numbers_in(apart))
        start += len(line) + 1


@lru_cache(maxsize=64)
def _all_numbers(text: str) -> tuple[NumberInText, ...]:
    """Of a short text. Siblings are given the same request, and mostly the same notes."""
    return tuple(_numbers(text))


def _numbers_at(text: str, position: int) -> Iterator[NumberInText]:
    start = max(position - _MARGIN, 0)
    start += text[start:position].rfind("\n") + 1
    window = text[start : position + 2 * _MARGIN].partition("\n")[0]
    for number in _numbers(window):
        if number.start <= position - start + 1 and position - start < number.end:
            yield _moved(number, start)


def _moved(number: NumberInText, by: int) -> NumberInText:
    return number._replace(start=number.start + by, end=number.end + by)


class _Sample(NamedTuple):
    sizes: list[float]  # in order
    scale: float  # how many times as much text there is


@dataclass
class _Density:
    """How thickly the numbers of some outputs lie."""

    sources: list[SourceText]

    def explains(self, figure: WrittenFigure, is_exact: bool) -> bool:
        """Whether a wrong figure of about this size and precision could well match as closely."""
        return self._chance(figure, is_exact) > _MOST_CHANCE[min(figure.digits, LONG) - 1]

    def is_in_a_run(self, figure: WrittenFigure, match: FigureMatch) -> bool:
        """Whether it stands among its neighbours, like a row's number. A sample may miss that."""
        if self._sample.scale == 1:
            return False
        start, step = match.number.start, max(each.step for each in figure.targets)
        around = _numbers(match.file.text[max(start - _RUN_CHARS, 0) : start + _RUN_CHARS])
        offsets = {round((each.value - match.number.value) / step) for each in around}
        return offsets >= {-2, -1, 1, 2}

    def _chance(self, figure: WrittenFigure, is_exact: bool) -> float:
        sizes, scale = self._sample
        if len(sizes) * scale <= _FEW_NUMBERS:
            return 0.0
        chance = 0.0
        for target in figure.targets:
            value, step = float(target.value), float(target.step)
            reach = max(10 * step, value / 5)
            low, high = max(value - reach, 0), value + reach
            near = sizes[bisect_left(sizes, low) : bisect_right(sizes, high)]
            units = [size / step for size in near]
            off = 1e-6 if is_exact or target.is_exact else 1
            taken = {round(each) for each in units if abs(each - round(each)) < off}
            chance += len(taken - {round(value / step)}) * scale * step / (high - low)
        return chance

    @cached_property
    def _sample(self) -> _Sample:
        text = "\n".join(each.raw for each in self.sources)
        total = len(text)
        if total > _SAMPLE_CHARS:
            starts = range(0, total, math.ceil(total / _SAMPLE_PARTS))
            text = "\n".join(text[at : at + _SAMPLE_CHARS // _SAMPLE_PARTS] for at in starts)
        apart = _SPACED_GROUP.sub(";", "\n".join(map(cells_apart, text.split("\n"))))
        sizes = sorted(float(abs(each.value)) for each in numbers_in(apart))
        return _Sample(sizes, max(total / max(len(text), 1), 1))
