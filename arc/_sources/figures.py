"""Says where each figure came from. The runtime gives it the sources, the nearest first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from arc._core.records import Figure
from arc._sources.figures_search import FigureIndex, FigureMatch, SourceText, find_figures
from arc._sources.figures_written import LONG, WrittenFigure, is_date_or_id
from arc._sources.numbers import NumberInText, numbers_in

CHANCE = "May be chance, among so many numbers: "
_GIVEN_UP = "Among so many numbers, any match would be chance."
_SHORT_OUTPUT_CHARS = 60


@dataclass
class FigureTracer:
    """Each step looks only for the figures that have no source yet."""

    figures: Sequence[WrittenFigure]
    copied: set[WrittenFigure] = field(default_factory=set)  # those of `figures` that are in code
    sources: dict[WrittenFigure, Figure] = field(default_factory=dict)
    _doubtful: dict[WrittenFigure, str] = field(default_factory=dict)

    @property
    def pending(self) -> list[WrittenFigure]:
        return [each for each in self.figures if each not in self.sources]

    def search_outputs(self, outputs: Iterable[SourceText]) -> None:
        for figure, match in find_figures(self.pending, outputs).items():
            if match is None:
                self._doubtful.setdefault(figure, _GIVEN_UP)
            elif figure in self.copied:
                if _is_copy(figure, match):
                    self.sources[figure] = match.cited()
            elif match.is_chance:
                self._doubtful.setdefault(figure, CHANCE + match.cited().excerpt)
            else:
                self.sources[figure] = match.cited()

    def search_given(self, texts: Iterable[SourceText], only_code: bool = False) -> None:
        """With `only_code`, it settles the numbers that code has from the user, and no others."""
        figures = [each for each in self.pending if not only_code or each in self.copied]
        for figure, match in find_figures(figures, texts, trust_exact=True).items():
            may_round = figure.digits > 1 and not only_code
            if match and (match.is_exact or (may_round and not match.is_chance)):
                self.sources[figure] = match.cited()

    def search_traced(self, traced: Iterable[Figure]) -> None:
        """Take over the sources of earlier figures, the observed ones first."""
        index = FigureIndex(self.pending)
        for earlier in sorted(traced, key=lambda each: each.status != "observed"):
            for number in numbers_in(earlier.text):
                for figure in index.matching(number):
                    if not _repeats(figure, earlier, number):
                        continue
                    if figure in self.copied and not _may_copy(figure, earlier):
                        continue
                    if earlier.status != "unverified":
                        self.sources.setdefault(figure, earlier)
                    elif earlier.excerpt:
                        self._doubtful.setdefault(figure, earlier.excerpt)

    def of_those_in(self, text: str) -> "FigureTracer":
        """A tracer for the pending figures that a text holds. It shares this one's findings."""
        told = find_figures(self.pending, [SourceText.of(Figure(text="", status="given"), text)])
        return FigureTracer(list(told), self.copied, self.sources, self._doubtful)

    def result(self, figure: WrittenFigure, file: str = "") -> Figure:
        unverified = Figure(text="", status="unverified", excerpt=self._doubtful.get(figure, ""))
        place = {"text": figure.text, "start": figure.start, "file": file}
        return self.sources.get(figure, unverified).model_copy(update=place)


def could_be_copied(figure: WrittenFigure) -> bool:
    """Whether a number in a call's input is worth looking for in earlier output."""
    if figure.role in ("setting", "threshold") and figure.is_ordinary:
        return False
    is_counter = figure.role == "value" and figure.text in ("0", "1")
    return not (is_counter or is_date_or_id(figure))


def could_be_worked_out(figure: WrittenFigure) -> bool:
    """Whether a typed number that no output held looks like a result, and not like a constant."""
    if figure.role == "text":
        has_unit = figure.is_money or figure.readings[0].is_percent
        return not figure.is_ordinary and (figure.digits >= LONG - 1 or has_unit)
    return figure.role == "value" and figure.digits > LONG


def _repeats(figure: WrittenFigure, earlier: Figure, number: NumberInText) -> bool:
    """The earlier figure may itself be rounded, so it cannot vouch for further digits."""
    step = number.precision / (100 if number.is_percent else 1)
    is_finer = all(
        each.precision / (100 if each.is_percent else 1) < step for each in figure.readings
    )
    if is_finer or (earlier.file and figure.digits < LONG):
        return False
    return figure.equals(number) or (figure.digits > 1 and earlier.status != "unverified")


def _is_copy(figure: WrittenFigure, match: FigureMatch) -> bool:
    """The more a number looks like a constant, the more it takes to call it copied."""
    if figure.is_ordinary:
        is_alone = figure.role == "text" and len(match.source.raw) <= _SHORT_OUTPUT_CHARS
        is_stated = match.is_exact or figure.role == "text"
        return is_stated and (match.is_labelled or is_alone)
    if figure.role == "text" or figure.digits >= LONG:
        return True
    if figure.role == "value" or figure.digits == LONG - 1:
        return not match.is_chance
    return match.is_labelled


def _may_copy(figure: WrittenFigure, earlier: Figure) -> bool:
    """Like `_is_copy`, for a figure that a report has stated."""
    is_plain = figure.role != "text" and figure.is_ordinary
    if is_plain or (figure.role in ("setting", "threshold") and figure.digits < LONG - 1):
        return any(word in earlier.excerpt.lower() for word in figure.words)
    return True
