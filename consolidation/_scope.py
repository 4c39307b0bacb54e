"""The parts of one scope's memory, wired together."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from arc._core.memory import Recollection, SearchIndex
from arc._core.models import Meter, Models
from arc._core.repository import Repository
from arc.consolidation._consolidator import Consolidator
from arc.consolidation._memory import Memory
from arc.consolidation._policies.protocol import Policy
from arc.consolidation._recall import Recall


class ScopeMemory:
    """`memory` is for the user, `recall` for running tasks, `consolidator` for their owner."""

    def __init__(
        self,
        repository: Repository,
        index: SearchIndex,
        mask: Callable[[str], str],
        *,
        policy: Policy | None = None,
        models: Models | None = None,
        billing: Callable[[str], AbstractAsyncContextManager[Meter]] | None = None,
        max_memories: int = 10_000,
        workspace: Path | None = None,
    ) -> None:
        self.consolidator = Consolidator(repository, mask)
        self.recall: Recollection = Recall(repository, index, mask)
        self.memory = Memory(repository, index, mask, self.consolidator)
