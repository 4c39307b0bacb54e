"""Whether an item's earlier result still holds, and keeping a new one for later tasks.

The key covers the whole first request and the version of each file in it. What the model went on
to read is covered by making those calls again, and comparing their results.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from arc._agent.tool_executor import ToolExecutor
from arc._core.entries import ToolResultEntry
from arc._core.models import Block
from arc._core.records import Episode, ReusableResult, ValueSource, unverified_in
from arc._core.transcript import Turn
from arc._runtime.given_files import call_for_thread
from arc._runtime.running import RunningTask
from arc._tools.secrets import MASK

READING_TOOLS = frozenset({"Read", "Grep", "Glob"})


@dataclass(frozen=True)
class Reuse:
    """One item's, once its first message is written. `model` is the first that it is sent to."""

    running: RunningTask
    turn: Turn
    model: str
    system: str
    tools: Sequence[Block]

    async def earlier(self, executor: ToolExecutor, expected: type[BaseModel]) -> Episode | None:
        """The episode that answered this very request, if all that it read is as it was."""
        repository = self.running.runtime.repository.lenient
        if not (self._is_possible and self.running.runtime.replay.allows_reuse):
            return None
        kept = await repository.reusable.get(await self._key())
        episode = kept and await repository.episodes.get(kept.episode_id)
        if not (kept and episode and self._only_reads(call["name"] for call in kept.calls)):
            return None
        results = [
            await call_for_thread(executor, "check", call["name"], call["input"])
            for call in kept.calls
        ]
        if await self._fingerprint(episode.output, episode.sources, results) != kept.fingerprint:
            return None
        try:  # a validator of the user's is no part of the schema, and may have changed
            expected.model_validate_json(to_json(episode.output))
        except ValidationError:
            return None
        return episode

    async def keep(self, episode_id: str) -> None:
        """Stage a new result for later tasks. One that is unfit still withdraws the last."""
        ending, calls = self.turn.ending, self.turn.calls
        if not (self._is_possible and ending and ending.status == "completed" and ending.document):
            return
        table, journal = self.running.runtime.repository.reusable, self.running.journal
        key = await self._key()
        if unverified_in(ending.sources) or not self._only_reads(c["name"] for c, _ in calls):
            return journal.stage(table.remove(key))
        made = [{"name": call["name"], "input": call["input"]} for call, _ in calls]
        results = [result for _, result in calls]
        fingerprint = await self._fingerprint(from_json(ending.document), ending.sources, results)
        kept = ReusableResult(id=key, episode_id=episode_id, calls=made, fingerprint=fingerprint)
        journal.stage(table.put(kept))

    @property
    def _is_possible(self) -> bool:
        """Not if a hook may show the model what the key does not cover."""
        is_reshaped = "transform_context" in self.running.runtime.hooks.named
        return not is_reshaped and self._only_reads(call["name"] for call, _ in self.turn.given)

    def _only_reads(self, names: Iterable[str]) -> bool:
        return set(names) <= READING_TOOLS.intersection(self.running.runtime.toolset.builtin_names)

    async def _key(self) -> str:
        runtime, given = self.running.runtime, [result for _, result in self.turn.given]
        model = runtime.models.resolve(self.model).model
        traits = [runtime.settings.models.get(name) for name in (self.model, model)]
        reviewers = [hook.label for hook in runtime.hooks.named.get("before_turn_end", ())]
        request = [model, traits, reviewers, self.system, self.tools, self.turn.opening]
        return f"reuse_{_digest(request, await self._inputs(given))}"

    async def _fingerprint(
        self, output: Any, sources: Mapping[str, ValueSource], results: Sequence[ToolResultEntry]
    ) -> str:
        """The same for an answer as for its episode, which holds it masked."""
        answer = self.running.runtime.masker.mask_json([output, to_jsonable_python(sources)])
        return _digest(answer, [result.content for result in results], await self._inputs(results))

    async def _inputs(self, results: Sequence[ToolResultEntry]) -> list[Any]:
        """The versions of the files that these calls read, and their folders' instructions."""
        seen = [result.evidence for result in results if result.evidence]
        nested = await self.running.inputs.nested_instructions(p for e in seen for p in e.read)
        return [[each.hashes for each in seen], [each.text for each in nested.values()]]


def _digest(*parts: Any) -> str:
    # A mask's suffix differs from process to process.
    text = MASK.sub("[masked]", to_json(parts).decode())
    return hashlib.sha256(text.encode()).hexdigest()[:40]
