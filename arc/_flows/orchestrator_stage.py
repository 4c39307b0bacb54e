"""A stage that is a turn of the orchestrator, in the task's session."""

from arc._core.errors import ModelError
from arc._core.records import Visit
from arc._flows.calls import Outcome, Step, typed_output
from arc._flows.outputs import output_type
from arc._flows.templates import as_text, render
from arc._orchestration.orchestrator import Orchestrator


async def open_turn(step: Step) -> None:
    prompt = render(step.stage.orchestrator or "", step.values)
    await _orchestrator(step).begin(prompt, None, step.sections)


async def run_turn(step: Step) -> Outcome:
    orchestrator, session, pool = _orchestrator(step), step.running.session, step.pool
    if not session.transcript.turn.ending:
        try:
            await orchestrator.run()
        except ModelError as error:
            session.end("failed", error=str(error))
    for each in pool.calls:
        if each.background and each.id not in pool.ended:
            await pool.cancel(each.id)
    ending = session.transcript.turn.ending or {}
    outcome = {key: value for key, value in ending.items() if key in Visit.model_fields}
    if orchestrator.output_type and outcome["status"] == "completed":
        document = ending.get("document") or as_text(ending.get("output"))
        # Checked again, since a tool may finish the turn with anything.
        outcome |= typed_output(document, orchestrator.output_type)
    return outcome


def _orchestrator(step: Step) -> Orchestrator:
    return Orchestrator(step.running, step.pool, output_type(step.stage.output))
