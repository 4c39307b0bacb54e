"""What tools observe while they work. A model's claims never go in here."""

from typing import Any

from pydantic import BaseModel, Field

from arc._core.records import Artifact

Span = tuple[int, int]  # of a file's text, in characters, from one position up to another
END = 2**53 - 1  # stands for the end of any text
WHOLE: Span = (0, END)
NO_TEXT: Span = (0, 0)  # the thread opened the file, but no known part of it was shown
UNAPPLIED = "the change was made only in a sandbox, and was not applied"


class Evidence(BaseModel):
    """Paths are relative to the workspace, with forward slashes."""

    read: list[str] = Field(default_factory=list)
    modified: list[str] = Field(default_factory=list)
    hashes: dict[str, str] = Field(default_factory=dict)  # SHA-256 as last seen
    # For those of `hashes` that were not seen whole, the parts that were. It may be none.
    partial: dict[str, list[Span]] = Field(default_factory=dict)
    # The versions that commands read. The model has not seen them, so Write does not go by these.
    opened: dict[str, str] = Field(default_factory=dict)
    inferred: list[str] = Field(default_factory=list)  # of those, the ones that code only named
    previewed: dict[str, str] = Field(
        default_factory=dict
    )  # nor by these, of which it saw a little
    # Why each of the sandbox's changes has not come home. An empty reason withdraws an earlier one.
    left_behind: dict[str, str] = Field(default_factory=dict)
    replaced: dict[str, str] = Field(default_factory=dict)  # where each earlier version is kept
    has_state: bool = False  # variables or a sandbox's own files, which a resume would lose
    written: dict[str, str] = Field(default_factory=dict)  # SHA-256 of content that is all Arc's
    artifacts: dict[str, Artifact] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    recalled: list[str] = Field(default_factory=list)  # ids of the notes that were shown
    collected: list[str] = Field(default_factory=list)  # background episodes that were handed over
    exit_code: int | None = None

    def observed(self) -> dict[str, Any]:
        """Only the fields that hold something, as the journal keeps them."""
        held = {name for name, value in self.__dict__.items() if value}
        held |= set() if self.exit_code is None else {"exit_code"}
        return self.model_dump(include=held) if held else {}

    def saw(self, path: str, sha256: str) -> None:
        if path not in self.read:
            self.read.append(path)
        self.hashes[path] = sha256

    def changed(self, path: str, sha256: str | None) -> None:
        """`sha256` is None for a file that was deleted."""
        self.modified.append(path)
        self.hashes[path] = sha256 or ""

    def _wrote(self, path: str, sha256: str) -> None:
        """The call supplied the file's whole content."""
        self.changed(path, sha256)
        self.written[path] = sha256

    def _knows(self, path: str, sha256: str) -> bool:
        """Whether all of this version has been seen."""
        return self.hashes.get(path) == sha256 and path not in self.partial

    def _opened(self, path: str, sha256: str) -> bool:
        """Whether a command was seen to read this version."""
        return self.opened.get(path) == sha256 and path not in self.inferred

    @property
    def _versions(self) -> dict[str, str]:
        """Each file as the thread or its commands last saw it."""
        opened = {path: version for path, version in self.opened.items() if version}
        written = {path: self.hashes[path] for path in self.modified if path in self.hashes}
        return self.previewed | self.hashes | opened | written

    def absorb(self, later: "Evidence") -> None:
        self.read = list(dict.fromkeys(self.read + later.read))
        self.modified = list(dict.fromkeys(self.modified + later.modified))
        self.warnings = list(dict.fromkeys(self.warnings + later.warnings))
        self.collected += later.collected
        for path, sha256 in later.hashes.items():
            spans = later.partial.get(path, [WHOLE])
            if self.hashes.get(path) == sha256:
                spans = _merged([*spans, *self.partial.get(path, [WHOLE])])
            if spans == [WHOLE]:
                self.partial.pop(path, None)
            else:
                self.partial[path] = spans
        self.hashes.update(later.hashes)
        observed = later.opened.keys() - set(later.inferred)
        self.inferred = [
            p for p in dict.fromkeys(self.inferred + later.inferred) if p not in observed
        ]
        self.opened.update(later.opened)
        self.previewed.update(later.previewed)
        reasons = self.left_behind | dict.fromkeys(later.modified, "") | later.left_behind
        self.left_behind = {path: reason for path, reason in reasons.items() if reason}
        self.replaced = later.replaced | self.replaced
        self.has_state |= later.has_state
        self.written.update(later.written)
        self.artifacts.update(later.artifacts)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
