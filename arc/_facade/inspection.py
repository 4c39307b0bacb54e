"""What the viewer reads that `Arc` does not offer to users."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self

from arc._core.models import Models
from arc._core.records import Job
from arc._core.repository import Repository
from arc._facade.arc import Arc
from arc._tools.local.undo_copies import UndoCopies
from arc._tools.local.workspace import Workspace
from arc._tools.secrets import Masker


@dataclass(frozen=True)
class Inspection:
    """One scope of an Arc."""

    arc: Arc
    repository: Repository
    models: Models
    masker: Masker
    undo_copies: UndoCopies
    jobs: Callable[[], Awaitable[list[Job]]]

    @classmethod
    def of(cls, arc: Arc) -> Self:
        parts, scope = arc._parts, arc.settings.scope
        jobs = parts.memory(scope).consolidator.jobs
        return cls(
            arc, parts.repository(scope), parts.models, parts.masker, parts.undo_copies, jobs
        )

    @property
    def workspace(self) -> Workspace:
        return self.undo_copies.workspace
