"""The policy that needs no model."""

from arc.consolidation._findings import draw_findings
from arc.consolidation._policies.protocol import Add, Batch, Change


class Rules:
    def propose(self, batch: Batch) -> list[Change]:
        return [
            Add(finding.text, [episode.id])
            for episode in batch.episodes
            for finding in draw_findings(episode, batch.prompt, batch.recalled)
        ]
