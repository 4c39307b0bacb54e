"""The content of a paragraph: its runs, fields, links, controls and references, as spans."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from arc._tools.documents.equations import equation_text
from arc._tools.documents.package import Element, attribute, tag
from arc._tools.documents.word.document import WordDocument
from arc._tools.documents.word.fields import Field, check_box, with_anchor
from arc._tools.documents.word.graphics import WordGraphics, is_floating
from arc._tools.documents.word.properties import OFF, alternative, child, is_on
from arc._tools.documents.word.spans import CHANGE_TAGS, CHANGES, Marks, TextRun, by_author
from arc._tools.documents.word.styles import RunFormat
from arc._tools.documents.word.symbols import capitals, shown_text, symbol

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_CHARACTERS["pgNum"] = "[page number]"
_NOTES = {"footnoteReference": "footnote", "endnoteReference": "endnote"}


@dataclass
class Content:
    spans: list[TextRun] = field(default_factory=list)
    floating: list[TextRun] = field(default_factory=list)  # shown after the text, so none is split
    reformatted: list[str] = field(default_factory=list)  # as in "formatting changed by Ann"

    def note_formatting(self, change: Element | None) -> None:
        if change is not None:
            self.reformatted.append(by_author("formatting changed", change))


class RunReader:
    """Reads the paragraphs under one root, in order, since a field can span several."""

    def __init__(
        self, document: WordDocument, part: str, root: Element, graphics: WordGraphics
    ) -> None:
        self._document, self._part, self._graphics = document, part, graphics
        self._unended = _unended_fields(root)
        self._fields: list[Field] = []
        self._content, self._style = Content(), ""
        self._follows_equation = False
        self._readers: dict[str, Callable[[Element, Marks], None]] = {
            "r": self._run,
            "hyperlink": self._hyperlink,
            "fldSimple": self._simple_field,
            "fldChar": self._field_character,
            "instrText": self._instruction,
            "delInstrText": self._instruction,
            "sdt": self._control,
            "ruby": self._ruby,
            "commentReference": self._comment,
            "commentRangeStart": lambda start, _: document.comments.begin_range(start),
            "commentRangeEnd": lambda end, _: document.comments.end_range(end),
            "subDoc": self._subdocument,
            "contentPart": lambda _, marks: self._add("[Ink drawing]", marks),
            **dict.fromkeys(("oMath", "oMathPara"), self._equation),
            **dict.fromkeys(("drawing", "pict", "object"), self._graphic),
        }

    def read(
        self, paragraph: Iterable[Element], style: str, marks: Marks, content: Content
    ) -> None:
        """Add a paragraph to `content`."""
        self._content, self._style = content, style
        self._children(paragraph, marks)
        self._document.comments.quote(" ")

    def _children(
        self, parent: Iterable[Element], marks: Marks, form: RunFormat | None = None
    ) -> None:
        for element in parent:
            name = tag(element)
            if name in ("t", "delText", "sym"):
                self._add(_text(element, form), marks)
            elif name in self._readers:
                self._readers[name](element, marks)
            elif name in _CHARACTERS:
                self._add(_CHARACTERS[name], marks)
            elif name in _NOTES:
                if self._note(element, marks):
                    break
            elif name in CHANGES:
                self._children(element, marks.changed(element), form)
            elif name == "AlternateContent":
                self._children(alternative(element), marks, form)
            elif not name.endswith("Pr"):
                self._children(element, marks, form)

    def _add(self, text: str, marks: Marks, *, floats: bool = False) -> None:
        if not text:
            return
        for open_field in reversed(self._fields):
            if not open_field.is_in_result:
                open_field.instruction += text
                return
            open_field.has_result |= not text.isspace()
            if open_field.link and not marks.link:
                marks = marks._replace(link=open_field.link)
        if floats:
            self._content.floating.append(TextRun(text, marks))
            return
        if self._follows_equation:
            self._separate(text)
        self._follows_equation = False
        self._content.spans.append(TextRun(text, marks))
        self._document.comments.quote(text, bool(marks.removed))

    def _separate(self, text: str) -> None:
        """Keep an equation apart from the text beside it: 1 and 3/4 are not 13/4."""
        spans = self._content.spans
        if spans and spans[-1].text[-1].isalnum() and text[:1].isalnum():
            spans.append(TextRun(" ", spans[-1].marks))

    def _run(self, run: Element, marks: Marks) -> None:
        properties = child(run, "rPr")
        form = self._document.styles.run(properties, self._style)
        if form.is_hidden or form.is_struck or form.is_highlighted or form.script:
            marks = marks._replace(
                is_hidden=form.is_hidden,
                is_struck=form.is_struck,
                is_highlighted=form.is_highlighted,
                script=form.script,
            )
        if not (marks.added or marks.removed):
            self._content.note_formatting(child(properties, "rPrChange"))
        self._children(run, marks, form)

    def _hyperlink(self, link: Element, marks: Marks) -> None:
        target = self._document.target(self._part, attribute(link, "id"))
        self._children(link, marks._replace(link=with_anchor(target, attribute(link, "anchor"))))

    def _simple_field(self, element: Element, marks: Marks) -> None:
        simple, outer = Field(attribute(element, "instr")), self._fields
        if len(element):
            simple.begin_result()
        self._fields = [*outer, simple]
        self._children(element, marks)
        self._fields = outer
        self._add(simple.computed(), marks)

    def _field_character(self, element: Element, marks: Marks) -> None:
        kind = attribute(element, "fldCharType")
        if kind == "begin" and element not in self._unended:
            self._fields.append(Field(form=child(element, "ffData")))
        elif kind == "separate" and self._fields:
            self._fields[-1].begin_result()
        elif kind == "end" and self._fields:
            self._add(self._fields.pop().computed(), marks)

    def _instruction(self, element: Element, marks: Marks) -> None:
        unfinished = [each for each in self._fields if not each.is_in_result]
        if unfinished:
            unfinished[-1].add_instruction(element.text or "", is_removed=bool(marks.removed))

    def _control(self, control: Element, marks: Marks) -> None:
        box = child(control, "sdtPr", "checkbox")
        if box is not None and next(control.iter(*CHANGE_TAGS), None) is None:
            self._add(check_box(is_on(box, "checked")), marks)
        else:
            self._children(control, within_control(control, marks))

    def _ruby(self, ruby: Element, marks: Marks) -> None:
        for base in ruby.iterchildren("{*}rubyBase"):
            self._children(base, marks)
        for reading in ruby.iterchildren("{*}rt"):
            self._add("(", marks)
            self._children(reading, marks)
            self._add(")", marks)

    def _equation(self, equation: Element, marks: Marks) -> None:
        text = equation_text(equation)
        self._separate(text)
        self._add(text, marks)
        self._follows_equation = True

    def _graphic(self, graphic: Element, marks: Marks) -> None:
        text = self._graphics.text(graphic)
        floats = is_floating(graphic) or "\n" in text or text.startswith("[Text box")
        self._add(text, marks._replace(script=""), floats=floats)

    def _note(self, reference: Element, marks: Marks) -> bool:
        """Whether the rest of the run was taken as the note's own mark, such as an asterisk."""
        custom_mark = ""
        if attribute(reference, "customMarkFollows") not in ("", *OFF):
            rest = reference.itersiblings("{*}t", "{*}delText", "{*}sym")
            custom_mark = "".join(_text(each, None) for each in rest).strip() or "with own mark"
        notes = self._document.notes[_NOTES[tag(reference)]]
        label = notes.reference(attribute(reference, "id"), marks, custom_mark)
        self._add(label, marks._replace(script=""))
        return bool(custom_mark)

    def _comment(self, reference: Element, marks: Marks) -> None:
        label = self._document.comments.label(attribute(reference, "id"))
        self._content.spans.append(TextRun(f"[{label}]", Marks(marks.added, marks.removed)))

    def _subdocument(self, element: Element, marks: Marks) -> None:
        target = self._document.target(self._part, attribute(element, "id"))
        self._add(self._document.unread("Subdocument", target), marks)


def within_control(control: Element, marks: Marks) -> Marks:
    """A control that nobody filled in shows a prompt, which must not pass for an answer."""
    is_prompt = is_on(control, "sdtPr", "showingPlcHdr")
    return marks._replace(is_placeholder=True) if is_prompt else marks


def _text(element: Element, form: RunFormat | None) -> str:
    if tag(element) == "sym":
        try:
            return symbol(int(attribute(element, "char"), 16), attribute(element, "font"))
        except ValueError:
            return "[Unknown symbol]"
    text: str = (element.text or "").replace("\n", " ")
    if form is None:
        return text
    shown = shown_text(text, form.font)
    return capitals(text) if form.is_capitals and shown == text else shown


def _unended_fields(root: Element) -> list[Element]:
    """The starts of fields that never end, whose instructions would swallow all later text."""
    begun = []
    for character in root.iter("{*}fldChar"):
        kind = attribute(character, "fldCharType")
        if kind == "begin":
            begun.append(character)
        elif kind == "end" and begun:
            begun.pop()
    return begun
