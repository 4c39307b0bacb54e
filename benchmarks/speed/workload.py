"""The work that every contestant does, and the plan that the server plays."""

import http.client
import itertools
import json
import random
from dataclasses import dataclass
from typing import Any

MODEL = "claude-sonnet-5-6"
MAX_TOKENS = 4_096
KEY = "scripted-key"
PARENT_PROMPT = "Hand out the items."
ITEM_PROMPT = "Work through item {item}."
ANSWER = "All the work is done."
_CORPUS_BYTES = 2**21


@dataclass(frozen=True)
class Plan:
    """`threads` conversations, each of `steps` tool calls and then an answer."""

    threads: int = 1
    steps: int = 0
    page_bytes: int = 2_048
    latency: float = 0.0
    at_once: int = 1
    # How a parent starts the threads: by its tool's name, or "for_each". None means no parent.
    handout: str | None = None
    extraction: bool = False  # each request holds an invoice, and the other fields do not apply

    @property
    def calls(self) -> int:
        return self.threads * self.steps

    @property
    def requests(self) -> int:
        return self.calls + self.threads + (2 if self.handout else 0)

    @property
    def prompt(self) -> str:
        return PARENT_PROMPT if self.handout else ITEM_PROMPT.format(item=0)


def prose(size: int, seed: int) -> str:
    """Made-up words with Zipf frequencies, so that it compresses about as prose does."""
    chance = random.Random(seed)
    syllables = [a + b for a in "bcdfghjklmnprstvwz" for b in ("a", "e", "i", "o", "u", "an", "er")]
    words = ["".join(chance.choices(syllables, k=chance.randint(1, 4))) for _ in range(8_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    picked = chance.choices(words, cum_weights=weights, k=size // 3 + 1)
    lines = (" ".join(picked[at : at + 12]) for at in range(0, len(picked), 12))
    return ".\n".join(lines)[:size]


class Pages:
    """The one tool. Its text is made beforehand, so a call costs next to nothing."""

    def __init__(self) -> None:
        self.calls: list[tuple[int, int]] = []
        self._plan = Plan()
        self._text = ""

    def prepare(self, plan: Plan, seed: int) -> None:
        self.calls, self._plan = [], plan
        pages = min(plan.calls, max(plan.steps, _CORPUS_BYTES // plan.page_bytes))
        self._text = prose(pages * plan.page_bytes, seed) if pages else ""

    def tool(self) -> Any:
        async def read_page(item: int, page: int) -> str:
            """Read one page of an item."""
            self.calls.append((item, page))
            size = self._plan.page_bytes
            start = (item * self._plan.steps + page) * size % len(self._text)
            return self._text[start : start + size]

        return read_page


def control(port: int, plan: Plan | None = None) -> dict[str, Any]:
    """The server's counts so far. Giving a plan starts them afresh."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("POST", "/control", json.dumps(plan and vars(plan)))
        return json.load(connection.getresponse())
    finally:
        connection.close()
