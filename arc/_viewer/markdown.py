"""Markdown as a tree of plain nodes, which `page/markdown.js` draws.

A node is a string, or `{"tag", "children"}` with perhaps `href`, `start`, `align` or `mark`. No
HTML is made or passed on, so none can reach the page, and an image is only ever a link.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from arc._viewer.overview import Json

Node = str | Json
_Range = tuple[int, int, int]  # its start and end in the source, and the caller's number for it

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
# The parser keeps no positions, so ranges go through it between noncharacters.
_OPEN, _BODY, _CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
_MARKED = re.compile(f"{_OPEN}([0-9]+){_BODY}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_RESERVED = str.maketrans(dict.fromkeys(_OPEN + _BODY + _CLOSE, "\ufffd"))
_MAX_REPARSED_CHARS = 2_000_000


def render(
    text: str, mask: Callable[[str], str], marks: Iterable[tuple[int, int]] = ()
) -> list[Node]:
    """`mask` goes over the whole text first, since markup can split a secret.

    The nth of `marks`, a start and an end in `text`, becomes `{"tag": "mark", "mark": n}`. One
    that overlaps an earlier one, or would change how the text reads, is left as plain text.
    """
    text = text.translate(_RESERVED)
    plain = best = _parsed(mask(text))
    kept: list[_Range] = []
    waiting, tries = [_apart(marks, len(text))], max(_MAX_REPARSED_CHARS // (len(text) + 1), 1)
    while waiting and tries:
        if not (ranges := waiting.pop()):
            continue
        tries -= 1
        nodes = _parsed(mask(_with_ranges(text, [*kept, *ranges])))
        if _unmarked(nodes) == plain:
            best, kept = nodes, [*kept, *ranges]
        elif half := len(ranges) // 2:
            waiting += [ranges[half:], ranges[:half]]
    return best


def element(tag: str, *children: Node) -> Json:
    return {"tag": tag, "children": list(children)}


def _apart(marks: Iterable[tuple[int, int]], length: int) -> list[_Range]:
    ranges: list[_Range] = []
    for start, end, number in sorted((*mark, number) for number, mark in enumerate(marks)):
        if (ranges[-1][1] if ranges else 0) <= start < end <= length:
            ranges.append((start, end, number))
    return ranges


def _with_ranges(text: str, ranges: Sequence[_Range]) -> str:
    pieces, done = [], 0
    for start, end, number in ranges:
        pieces += [text[done:start], f"{_OPEN}{number}{_BODY}{text[start:end]}{_CLOSE}"]
        done = end
    return "".join([*pieces, text[done:]])


def _parsed(text: str) -> list[Node]:
    return _children(SyntaxTreeNode(_PARSER.parse(text)))


def _children(parent: SyntaxTreeNode) -> list[Node]:
    return _joined(node for child in parent.children for node in _nodes(child))


def _nodes(node: SyntaxTreeNode) -> list[Node]:
    match node.type:
        case "text":
            return list(_split(node.content))
        case "softbreak" | "hardbreak":  # models write a line break where they mean one
            return [element("br")]
        case "code_inline":
            return [element("code", *_joined(_split(node.content)))]
        case "fence" | "code_block":
            return [element("pre", *_joined(_split(node.content)))]
        case "link" | "image":
            target = str(node.attrs.get("href", node.attrs.get("src")))
            return [element("a", *(_children(node) or [target])) | {"href": target}]
    if node.type == "inline" or node.hidden:
        return _children(node)
    made = element(node.tag, *_children(node))
    if "start" in node.attrs:
        made["start"] = node.attrs["start"]
    if "style" in node.attrs:
        made["align"] = str(node.attrs["style"]).removeprefix("text-align:")
    return [made]


def _split(text: str) -> Iterator[Node]:
    done = 0
    for match in _MARKED.finditer(text):
        yield text[done : match.start()]
        yield element("mark", match[2]) | {"mark": int(match[1])}
        done = match.end()
    yield text[done:]


def _joined(nodes: Iterable[Node]) -> list[Node]:
    joined: list[Node] = []
    for node in filter(None, nodes):
        if isinstance(node, str) and joined and isinstance(joined[-1], str):
            joined[-1] += node
        else:
            joined.append(node)
    return joined


def _unmarked(nodes: Iterable[Node]) -> list[Node]:
    def bare(node: Node) -> list[Node]:
        if isinstance(node, str):
            return [node]
        children = _unmarked(node["children"])
        return children if "mark" in node else [node | {"children": children}]

    return _joined(each for node in nodes for each in bare(node))
