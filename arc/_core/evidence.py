"""What tools observe while they work. A model's claims never go in here."""

from pydantic import BaseModel

from arc._core.records import Artifact


class Evidence(BaseModel):
    """Paths are relative to the workspace, with forward slashes."""

    read: list[str] = []
    modified: list[str] = []
    hashes: dict[str, str] = {}  # SHA-256 as last seen
    artifacts: dict[str, Artifact] = {}
    warnings: list[str] = []
    recalled: list[str] = []  # ids of the notes that were shown
    collected: list[str] = []  # background episodes that were handed over
    images: int = 0  # shown to the model
    exit_code: int | None = None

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
