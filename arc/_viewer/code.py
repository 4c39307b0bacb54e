"""A task's cells, commands and file writes, in order."""

from arc._core.text import one_line
from arc._facade.arc import Inspection
from arc._facade.task_results import masked_steps
from arc._viewer.overview import Json

MAX_STEPS = 500


async def code_page(source: Inspection, task_id: str) -> Json:
    placed = await masked_steps(source.repository, await source.arc.task(task_id), source.masker)
    steps = [
        {
            "episode_id": episode and episode.id,
            "action": episode and one_line(source.masker.mask(episode.action), 200),
            "tool": step.tool,
            "input": step.input,
            "has_failed": step.failed or step.raised,
            "read": list(step.read),
            "wrote": list(step.wrote),
            "typed": [figure.text for figure in step.typed],
        }
        for episode, step in placed[:MAX_STEPS]
    ]
    return {"steps": steps, "left_out": len(placed) - len(steps)}
