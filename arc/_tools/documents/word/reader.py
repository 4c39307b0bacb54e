"""A Word document as lines: its body, then its headers, footers, notes and comments."""

from collections.abc import Iterator

from arc._tools.documents.lines import Line, Source, Unread, hidden, section
from arc._tools.documents.package import Element, Package, attribute, tag
from arc._tools.documents.word.blocks import Story
from arc._tools.documents.word.document import WordDocument
from arc._tools.documents.word.notes import Footnotes
from arc._tools.documents.word.properties import OFF, is_on
from arc._tools.documents.word.spans import CHANGE_TAGS, by_author, shortened

_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")
_LAYOUT_CHANGES = ("sectPrChange", "tblPrChange", "trPrChange", "tcPrChange", "cellMerge")
_REVISIONS = [*CHANGE_TAGS, *(f"{{*}}{n}" for n in ("rPrChange", "pPrChange", *_LAYOUT_CHANGES))]
_QUOTE_CHARS = 80


def word_lines(source: Source) -> Iterator[Line]:
    document = WordDocument(Package(source.file), source.deadline)
    try:
        yield from _changes_notice(document)
        yield from Story(document, document.main).lines(document.root(document.main))
        for kind in ("header", "footer"):
            yield from _titled(kind, _margin_lines(document, kind))
        for notes in document.notes.values():
            yield from _titled(f"{notes.kind}s", _note_lines(document, notes))
        yield from _titled("comments", _comment_lines(document))
    except TimeoutError:
        yield Unread("Reading stopped here, at the time limit. Get the rest with Bash.")
        return
    if document.unread_objects:
        yield Unread(
            'What is marked "not read" above may hold more text. The document is a ZIP archive: '
            "unzip the named part in Bash, or look at the pages."
        )


def _changes_notice(document: WordDocument) -> Iterator[str]:
    parts = [document.main, *(part for kind in _PARTS for part in document.parts(kind))]
    changes = [change for part in parts for change in document.root(part).iter(*_REVISIONS)]
    authors = dict.fromkeys(attribute(each, "author") or "an unnamed author" for each in changes)
    if authors:
        is_relaid = any(tag(change) in _LAYOUT_CHANGES for change in changes)
        exception = ", except those to the layout of pages or tables" if is_relaid else ""
        yield (
            f"[This document has tracked changes by {'; '.join(authors)}. They are marked where "
            f"they stand{exception}; ¶ is a paragraph break. Numbers are as if all were accepted.]"
        )


def _titled(title: str, lines: Iterator[str]) -> Iterator[Line]:
    for index, line in enumerate(lines):
        if index == 0:
            yield section(title.capitalize())
        yield line


def _margin_lines(document: WordDocument, kind: str) -> Iterator[str]:
    """Each different header or footer once. Word keeps some that no page shows."""
    shown = _shown_margins(document, kind)
    seen = set()
    for part in dict.fromkeys([*shown, *document.parts(kind)]):
        lines = tuple(Story(document, part).texts(document.root(part)))
        if lines not in seen:
            seen.add(lines)
            yield from lines if part in shown else map(hidden, filter(None, lines))


def _shown_margins(document: WordDocument, kind: str) -> list[str]:
    shown = []
    current: dict[str, str] = {}  # a section inherits those that it does not name
    for properties in document.sections:
        for reference in properties.iterchildren(f"{{*}}{kind}Reference"):
            part = document.target(document.main, attribute(reference, "id"))
            current[attribute(reference, "type") or "default"] = part
        uses = {
            "first": is_on(properties, "titlePg"),
            "even": is_on(document.settings, "evenAndOddHeaders"),
        }
        shown += [part for pages, part in current.items() if uses.get(pages, True)]
    return [part for part in dict.fromkeys(shown) if part in document.package]


def _note_lines(document: WordDocument, notes: Footnotes) -> Iterator[str]:
    for part in document.parts(f"{notes.kind}s"):
        story, by_id = Story(document, part), _by_id(document.root(part))
        for key, label in list(notes.labels.items()):
            if key in by_id:
                yield from _labelled(label, story.texts(by_id.pop(key), notes.marks[key]))
        for note in by_id.values():
            if attribute(note, "type") in ("", "normal") and (texts := story.texts(note)):
                yield from _labelled(f"{notes.kind} that nothing refers to", texts)


def _comment_lines(document: WordDocument) -> Iterator[str]:
    comments = document.comments
    for part in document.parts("comments"):
        story, by_id = Story(document, part), _by_id(document.root(part))
        states = _comment_states(document, by_id)
        for key in dict.fromkeys([*comments.numbers, *by_id]):
            if key in by_id:
                details = [by_author(comments.label(key), by_id[key]), *states.get(key, ())]
                if quote := shortened(comments.quoted(key), _QUOTE_CHARS):
                    details.append(f'on "{quote}"')
                yield from _labelled(", ".join(details), story.texts(by_id[key]))


def _comment_states(document: WordDocument, by_id: dict[str, Element]) -> dict[str, list[str]]:
    """Which comments are replies or resolved. Word records that by their paragraphs' ids."""
    owners = {
        attribute(paragraph, "paraId"): key
        for key, comment in by_id.items()
        for paragraph in comment.iter("{*}p")
        if attribute(paragraph, "paraId")
    }
    states: dict[str, list[str]] = {}
    extended = document.related("commentsExtended")
    for entry in () if extended is None else extended:
        state = states.setdefault(owners.get(attribute(entry, "paraId"), ""), [])
        if parent := owners.get(attribute(entry, "paraIdParent")):
            state.append(f"replying to {document.comments.label(parent)}")
        if attribute(entry, "done") not in ("", *OFF):
            state.append("resolved")
    return states


def _by_id(root: Element) -> dict[str, Element]:
    kind = tag(root).removesuffix("s")
    return {attribute(element, "id"): element for element in root.iter(f"{{*}}{kind}")}


def _labelled(label: str, texts: list[str]) -> Iterator[str]:
    yield f"[{label}] {texts[0] if texts else ''}".strip()
    yield from (f"  {text}" for text in texts[1:])
