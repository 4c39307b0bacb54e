"""What tools observe while they work. A model's claims never go in here."""

from typing import Any

from pydantic import BaseModel, Field

from arc._core.records import Artifact


class Evidence(BaseModel):
    """Paths are relative to the workspace, with forward slashes."""

    read: list[str] = Field(default_factory=list)
    modified: list[str] = Field(default_factory=list)
    hashes: dict[str, str] = Field(default_factory=dict)  # SHA-256 as last seen
    artifacts: dict[str, Artifact] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    recalled: list[str] = Field(default_factory=list)  # ids of the notes that were shown
    collected: list[str] = Field(default_factory=list)  # background episodes that were handed over
    images: int = 0  # shown to the model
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

    def absorb(self, later: "Evidence") -> None:
        self.read = list(dict.fromkeys(self.read + later.read))
        self.modified = list(dict.fromkeys(self.modified + later.modified))
        self.warnings = list(dict.fromkeys(self.warnings + later.warnings))
        self.collected += later.collected
        self.images += later.images
        self.hashes.update(later.hashes)
        self.artifacts.update(later.artifacts)
