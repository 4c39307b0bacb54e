"""The page's lists: the tasks and what needs a person, which it polls, and the memories."""

from typing import Any

from arc._core.records import Question, Task
from arc._core.text import clip, exact, one_line
from arc._facade.arc import Inspection

Json = dict[str, Any]

_MAX_QUESTIONS = 100
_MAX_DAMAGE = 5


async def overview(source: Inspection, limit: int) -> Json:
    tasks = await source.arc.tasks(limit + 1)
    questions = await source.repository.open_questions()
    asking = {question.task_id for question in questions}
    first = questions[:_MAX_QUESTIONS]
    askers = await source.repository.tasks.get_many(sorted({each.task_id for each in first}))
    prompts = {task.id: _title(source, task) for task in askers}
    jobs, policy = await source.jobs(), source.arc.settings.policy
    return {
        "scope": source.repository.scope,
        "tasks": [
            {
                "id": task.id,
                "prompt": _title(source, task),
                "status": task.status,
                "is_waiting": task.id in asking and task.status in ("running", "paused"),
                "created_at": task.created_at,
                "updated_at": task.updated_at,
            }
            for task in tasks[:limit]
        ],
        "has_more": len(tasks) > limit,
        "questions": [_spelled_out(q) | {"prompt": prompts.get(q.task_id, "")} for q in first],
        "question_count": len(questions),
        "policy": policy if isinstance(policy, str) else type(policy).__name__,
        "job_count": len(jobs),
        "failed_jobs": [job for job in jobs if job.error],
        "damage": sorted(source.damage)[:_MAX_DAMAGE],
    }


def _title(source: Inspection, task: Task) -> str:
    return one_line(source.masker.mask(task.prompt or task.flow or ""), 160)


def _spelled_out(question: Question) -> Json:
    """Nobody should approve a command that has characters they cannot see."""
    shown = exact(question.question) if question.kind == "approval" else question.question
    return question.model_dump() | {"question": shown}


_TEXT_CHARS = 400


async def memory_list(source: Inspection, query: str, history: bool, limit: int) -> Json:
    memory = source.arc.memory
    if query.strip():
        hits = await memory.search(query, limit + 1)
        items = [
            {"id": hit.id, "kind": hit.kind, "text": hit.text, "at": hit.created_at} for hit in hits
        ]
        memories = await source.repository.memories.get_many([hit.id for hit in hits])
    else:
        memories = await memory.list(limit + 1, history=history)
        items = [
            {
                "id": each.id,
                "kind": each.category,
                "text": source.masker.mask(each.content),
                "at": each.updated_at,
                "is_past": not each.active,
            }
            for each in memories
        ]
    verdicts = {each.id: each.model_dump(include={"good_tasks", "bad_tasks"}) for each in memories}
    items = [item | verdicts.get(str(item["id"]), {}) for item in items]
    return {
        "items": [item | {"text": clip(str(item["text"]), _TEXT_CHARS)} for item in items[:limit]],
        "has_more": len(items) > limit,
    }
