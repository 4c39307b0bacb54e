"""Forgetting an item or a text, with the places that hold it before and after."""

import re

from arc._core.text import one_line
from arc._facade.arc import Inspection
from arc._facade.forgotten import holders
from arc._viewer.overview import Json

MAX_NAMES = 8
# An address, or capitalised words in a row.
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")
_WORD = re.compile(r"[^\W\d_](?:[\w'-]*\w)?|\S")
_OPENERS = {"The", "A", "An", "In", "On", "For", "Task", "Answer"}
_PAGES = {"task": "task", "flow": "task", "memory": "memory", "memo": "memory"}
_PAGES |= dict.fromkeys(("episode", "assignment", "batch", "code", "thread"), "episode")


async def forget(source: Inspection, item_id: str, text: str, dry_run: bool) -> Json:
    """The receipt. `held` has what is still in the store: the text, or the item's names.

    Forgetting an item erases its sentences, and a name in them may stand in others too.
    """
    memory = source.arc.memory
    if item_id:
        wording = (await memory.why(item_id)).text  # `forget` takes an unknown id as a text
        receipt = await memory.forget(item_id, dry_run=dry_run)
        names = names_in(wording)[:MAX_NAMES]
        texts = [] if dry_run else [t for t in dict.fromkeys([wording.strip(), *names]) if t[1:]]
    else:
        receipt = await memory.forget(text=text, dry_run=dry_run)
        names, texts = [], [text.strip()]
    places: dict[str, dict[tuple[str, str], Json]] = {}
    async for found, kind, name in holders(source, texts):
        place = await _place(source, kind, name)
        places.setdefault(found, {}).setdefault((place["kind"], place["id"]), place)
    held = [{"text": each, "places": list(some.values())} for each, some in places.items()]
    return receipt.model_dump() | {"held": held, "names": names}


def names_in(text: str) -> list[str]:
    """What may name a person or a firm, likeliest first. A sentence's first word is no sign."""
    runs: list[tuple[bool, list[str]]] = []
    earlier = "."
    for word in _WORD.findall(_ADDRESS.sub(",", text)):
        if word[0].isupper() and word not in _OPENERS:
            if not (runs and runs[-1][1][-1] is earlier):
                runs.append((earlier in ".!?:-", []))
            runs[-1][1].append(word)
        earlier = word
    several = [" ".join(words).removesuffix("'s") for _, words in runs if words[1:]]
    single = [
        w[0].removesuffix("'s") for opens, w in runs if not (w[1:] or opens or w[0].isupper())
    ]
    return list(dict.fromkeys([*_ADDRESS.findall(text), *several, *single]))


async def _place(source: Inspection, kind: str, name: str) -> Json:
    """A thread's assignment, code and trace are all its episode, as the page has it."""
    if kind == "log":
        kind, _, name = name.partition(":")
    page, label = _PAGES.get(kind), ""
    if kind == "session":
        turns = await source.repository.tasks.where("session_id", name)
        label = turns[0].prompt if turns else ""
        kind = "conversation"
        if len(turns) == 1:
            page, name = "orchestrator", turns[0].id
    elif page == "task" and (task := await source.repository.tasks.get(name)):
        kind, label = page, task.prompt
    elif page == "episode":
        repository = source.repository
        work = await repository.episodes.get(name) or await repository.batches.get(name)
        kind, label = kind if kind == "batch" else page, work.action if work else ""
    label = one_line(source.masker.mask(label), 80)
    return {"kind": kind, "id": name, "page": page, "label": label}
