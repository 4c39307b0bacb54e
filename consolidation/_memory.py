"""`arc.memory`: one scope's memory, as its user sees it."""

import builtins
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from arc._core.errors import ConfigError
from arc._core.memory import Notes, Recollection, SearchIndex
from arc._core.models import Models
from arc._core.records import Episode, Hit, HitKind, LongTermMemory
from arc._core.repository import Repository
from arc._core.text import did_you_mean
from arc.consolidation._asking import Billing
from arc.consolidation._consolidator import Consolidator
from arc.consolidation._control.forget import Copies, Forgetting
from arc.consolidation._control.ingest import IngestReport, ingest
from arc.consolidation._control.receipt import Receipt
from arc.consolidation._control.revise import correct, restore
from arc.consolidation._control.why import Provenance, why
from arc.consolidation._long_term import keep_note
from arc.consolidation._policies.protocol import Policy
from arc.consolidation._recalling.finder import KINDS
from arc.consolidation._recalling.recall import Recall
from arc.consolidation._report import ConsolidationReport


class Memory:
    """Search what earlier tasks found, add to it, trace it, correct it and forget it.

    Get one from `Arc.memory`.
    """

    def __init__(self, _scope: "ScopeMemory") -> None:
        self._scope = _scope
        self._repository, self._mask = _scope.repository, _scope.mask

    async def search(
        self, query: str, limit: int = 10, kinds: Sequence[HitKind] | None = None
    ) -> builtins.list[Hit]:
        """The best matches among memories, memos and episodes, or among the given `kinds`."""
        _check_text("query", query)
        _check_limit(limit)
        chosen = _checked(kinds)
        if not chosen or not query.strip():
            return []
        return await self._scope.finder.hits(query, limit, chosen)

    async def recall(self, prompt: str) -> str:
        """The notes that a task with this prompt would be shown. Empty if there are none."""
        _check_text("prompt", prompt)
        scope = self._scope
        notes = await scope.recall.notes(prompt, scope.recall_tokens)
        return (await scope.with_code(notes) if scope.with_code else notes).text

    async def list(
        self, limit: int | None = None, *, history: bool = False, category: str | None = None
    ) -> builtins.list[LongTermMemory]:
        """Long-term memories, newest first. `history` adds those superseded or retired."""
        if limit is not None:
            _check_limit(limit)
        key = ("category", category) if category else None if history else ("active", "True")
        memories = await self._repository.lenient.memories.recent(None if category else limit, key)
        return [memory for memory in memories if history or memory.active][:limit]

    async def why(self, id: str) -> Provenance:
        """The memos, episodes and tool output behind a memory, a memo or an episode."""
        _check_text("id", id)
        return await why(self._repository, id, self._mask)

    async def correct(self, id: str, text: str) -> LongTermMemory:
        """Supersede a memory, which stays in history. Returns the new one."""
        _check_text("id", id)
        return await correct(self._repository, id, text, self._mask)

    async def restore(self, id: str) -> LongTermMemory:
        """Make a superseded or retired memory active again. What superseded it stays active."""
        _check_text("id", id)
        return await restore(self._repository, id)

    async def forget(
        self,
        id: str | None = None,
        *,
        text: str | None = None,
        everything: bool = False,
        dry_run: bool = False,
    ) -> Receipt:
        """Erase an item, a literal text or the whole scope, for good.

        An `id` that no item has, and that is not shaped like one of Arc's, is taken as text.
        """
        given = [each for each in (id, text) if each is not None]
        if len(given) + (everything is True) != 1 or not all(isinstance(g, str) for g in given):
            raise ConfigError("Say what to forget: one of an id, a text, or everything.")
        scope = self._scope
        forgetting = Forgetting(
            scope.repository, scope.index, scope.copies, scope.undo_folder, id, text
        )
        return await (forgetting.preview() if dry_run else forgetting.run())

    async def ingest(self, episodes: Iterable[Episode | Mapping[str, Any]]) -> IngestReport:
        """Store episodes made elsewhere, and queue them for `consolidate`. Safe to repeat."""
        return await ingest(self._repository, episodes, self._mask)

    async def remember(self, text: str) -> LongTermMemory:
        """Store a fact, with secrets masked. A repeat returns the memory that is already there."""
        _check_text("text", text)
        return await keep_note(self._repository, text, self._mask)

    async def consolidate(self, *, retry_failed: bool = False) -> ConsolidationReport:
        """Run every pending job that can run, and wait for it and for any in progress."""
        return await self._scope.consolidator.flush(retry_failed=retry_failed)


class ScopeMemory:
    """The parts of one scope's memory, wired together.

    `memory` is for the user, `recall` for running tasks, `consolidator` for their owner.
    """

    def __init__(
        self,
        repository: Repository,
        index: SearchIndex,
        mask: Callable[[str], str],
        *,
        policy: Policy | None = None,
        models: Models | None = None,
        billing: Billing | None = None,
        max_memories: int = 10_000,
        recall_tokens: int = 2_000,
        with_code: Callable[[Notes], Awaitable[Notes]] | None = None,
        workspace: Path | None = None,
        undo_folder: Path | None = None,
        copies: Copies | None = None,
    ) -> None:
        self.repository, self.index, self.mask = repository, index, mask
        self.recall_tokens, self.with_code = recall_tokens, with_code
        self.undo_folder, self.copies = undo_folder, copies
        self.consolidator = Consolidator(
            repository,
            mask,
            index=index,
            policy=policy,
            models=models,
            billing=billing,
            max_memories=max_memories,
        )
        recall = Recall(repository, index, mask, workspace)
        self.recall: Recollection = recall
        self.finder = recall.finder
        self.memory = Memory(self)


def _check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise ConfigError(f"{name} must be a string, not {type(value).__name__}.")


def _check_limit(limit: int) -> None:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a whole number of 1 or more, not {limit!r}.")


def _checked(kinds: Sequence[HitKind] | None) -> Sequence[HitKind]:
    if kinds is None:
        return KINDS
    names: Sequence[str] = [kinds] if isinstance(kinds, str) else kinds
    for name in names:
        if name not in KINDS:
            hint = did_you_mean(str(name), KINDS)
            raise ConfigError(f"Unknown kind {name!r}: the kinds are {', '.join(KINDS)}.{hint}")
    return [kind for kind in KINDS if kind in names]
