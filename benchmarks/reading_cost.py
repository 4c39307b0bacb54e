"""What reading many documents costs with Arc, and with one agent that reads them all.

This is arithmetic on a scripted run: `arc.testing` counts the tokens (4 bytes each, with prompt
caching) and Arc's price table prices them. It says nothing about the quality of the answers.
"""

import argparse
import asyncio
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from anthropic import Anthropic
from speed.workload import KEY, prose

from arc import Arc
from arc._models.names import DEFAULT_TIERS
from arc._models.prices import built_in_prices, priced
from arc.testing import Request, ScriptedServer, call

PROMPT = "Read every document in docs/ and report on them."
READ_ONE = "Take notes on {item}"
COMBINE = "Write the report from the notes in {path}"
NOTE, REPORT = prose(320, seed=-1), prose(4_000, seed=-2)
NOTES_A_READ = 25
HANDOUTS = {  # Either way, an item takes one request.
    "Arc, `for_each` with `output`": {"output": {"note": "string"}},
    "Arc, `for_each` with `files`": {"files": ["{item}"]},
}
MAX_TOKENS_IN_ALL = 900_000  # One agent has to fit them in its window.
MAX_DOCUMENT_TOKENS = 7_000  # One Read has to return a whole document.
READ_TOOL = {
    "name": "Read",
    "description": "Read a file.",
    "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}},
}


@dataclass
class Way:
    """`reading` is priced at each tier in turn, and `fixed` at the model that it was sent to."""

    name: str
    reading: list[Request]
    fixed: list[Request] = field(default_factory=list)

    def usd(self, tier: str) -> float:
        sent = [(r, DEFAULT_TIERS[tier]) for r in self.reading] + [(r, r.model) for r in self.fixed]
        return sum(priced(r.usage, built_in_prices()[model]).cost_usd for r, model in sent)

    def line(self) -> str:
        tokens = [priced(request.usage, None) for request in self.reading + self.fixed]
        counts = [
            len(tokens),
            sum(t.input_tokens + t.cache_write_tokens for t in tokens),
            sum(t.cache_read_tokens for t in tokens),
            sum(t.output_tokens for t in tokens),
            max(t.prompt_tokens for t in tokens),
        ]
        cells = [*(f"{n:,}" for n in counts), *(f"${self.usd(t):.3f}" for t in DEFAULT_TIERS)]
        return f"| {self.name} | {' | '.join(cells)} |"


def arc_script(documents: dict[str, str], handout: dict):
    def orchestrate(request: Request):
        if request.step == 0:
            return call("Thread", action=READ_ONE, for_each="docs/*.txt", model="fast", **handout)
        path = re.search(r"\S+\.jsonl", request.results[0])[0]
        return call("Thread", action=COMBINE.format(path=path), model="fast", final=True)

    def script(request: Request):
        if "output_config" in request.body:
            return '{"changes": []}'
        if request.is_orchestrator:
            return orchestrate(request)
        path = request.prompt.split()[-1]
        if path in documents:
            if documents[path].strip() not in request.text:
                return "INCOMPLETE: I was not shown the document."
            # A note is not in its document, so a typed one needs a passage that is.
            quotes = {"note": " ".join(documents[path].split(" ")[1:9]) or documents[path]}
            return json.dumps({"note": NOTE, "_quotes": quotes}) if "output" in handout else NOTE
        if request.step:
            return REPORT
        starts = range(1, len(documents) + 1, NOTES_A_READ)
        return [call("Read", path=path, offset=at, limit=NOTES_A_READ) for at in starts]

    return script


async def with_arc(documents: dict[str, str], name: str) -> Way:
    script = arc_script(documents, HANDOUTS[name])
    with ScriptedServer(script) as server, _workspace(documents) as workspace:
        settings = {"api_key": KEY, "base_url": server.url, "index": "text", "instructions": False}
        async with Arc(workspace=workspace, **settings) as arc:
            result = await arc.run(PROMPT)
    errors = [error for request in server.requests for error in request.errors] + server.rejected
    errors += [
        episode.error or episode.status for episode in result.episodes if not episode.success
    ]
    if result.status != "completed" or errors:
        raise SystemExit(f"Arc did not read every document: {result.error or errors[:3]}")
    reading = [request for request in server.requests if "Read" in request.tools]
    fixed = [request for request in server.requests if "Read" not in request.tools]
    seen = "".join(result for request in reading for result in request.results)
    if len(reading) != len(documents) + 2 or not all(path in seen for path in documents):
        raise SystemExit("Arc did not take one request a document, and two to combine every note.")
    return Way(name, reading, fixed)


@contextmanager
def _workspace(documents: dict[str, str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "docs").mkdir()
        for path, content in documents.items():
            Path(folder, path).write_text(content, "utf-8")
        yield folder


def with_one_agent(documents: dict[str, str], a_reply: int) -> Way:
    paths = list(documents)

    def script(request: Request):
        wanted = paths[request.step * a_reply : (request.step + 1) * a_reply]
        return [call("Read", path=path) for path in wanted] or REPORT

    messages = [{"role": "user", "content": [_text("\n".join([PROMPT, *paths]))]}]
    with ScriptedServer(script) as server, Anthropic(api_key=KEY, base_url=server.url) as client:
        while True:
            reply = _ask(client, _cached(messages), tools=[READ_TOOL])
            if reply.stop_reason != "tool_use":
                return Way(f"One agent, reading {a_reply} a reply", server.requests)
            results = [
                {"type": "tool_result", "tool_use_id": c.id, "content": documents[c.input["path"]]}
                for c in reply.content
            ]
            messages.append({"role": "assistant", "content": [c.to_dict() for c in reply.content]})
            messages.append({"role": "user", "content": results})


def in_one_request(documents: dict[str, str]) -> Way:
    content = [_text(f"{path}\n{text}") for path, text in documents.items()] + [_text(PROMPT)]
    script = {"": [REPORT]}
    with ScriptedServer(script) as server, Anthropic(api_key=KEY, base_url=server.url) as client:
        _ask(client, [{"role": "user", "content": content}])
    return Way("No agent: all in one request", server.requests)


def _ask(client: Anthropic, messages: list[dict], **options):
    model = DEFAULT_TIERS["medium"]
    return client.messages.create(model=model, max_tokens=8_000, messages=messages, **options)


def _text(text: str) -> dict:
    return {"type": "text", "text": text}


def _cached(messages: list[dict]) -> list[dict]:
    """Marks where this request ends and where the last one did, so that the cache always hits."""
    marked = list(messages)
    for at in range(len(messages) - 1, -1, -2)[:2]:
        *rest, last = messages[at]["content"]
        content = [*rest, last | {"cache_control": {"type": "ephemeral"}}]
        marked[at] = {"role": "user", "content": content}
    return marked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=2_000, help="of each document")
    flags = parser.parse_args()
    count, size = flags.documents, 4 * flags.tokens
    if not (1 <= count <= 1_000 and 1 <= flags.tokens <= MAX_DOCUMENT_TOKENS):
        parser.error(f"use 1 to 1,000 documents of 1 to {MAX_DOCUMENT_TOKENS:,} tokens")
    if count * flags.tokens > MAX_TOKENS_IN_ALL:
        parser.error(f"one agent's window holds about {MAX_TOKENS_IN_ALL:,} tokens of documents")

    text = prose(count * size, seed=1)
    documents = {f"docs/{n:04}.txt": text[n * size : (n + 1) * size] for n in range(count)}
    lines = [asyncio.run(with_arc(documents, name)).line() for name in HANDOUTS]
    lines += [with_one_agent(documents, a_reply).line() for a_reply in (1, 10)]
    lines.append(in_one_request(documents).line())

    headings = ["", "Requests", "New input", "Cache reads", "Output", "Largest prompt"]
    headings += [f"Read by {tier}" for tier in DEFAULT_TIERS]
    print(f"Reading {count:,} documents of {flags.tokens:,} tokens: arithmetic on a scripted run\n")
    print(f"| {' | '.join(headings)} |", "|" + " --- |" * len(headings), *lines, sep="\n")
    print(
        f"\nEach way ends with a report of {len(REPORT) // 4:,} tokens. Arc also pays for a note "
        f"of {len(NOTE) // 4} tokens on each document (with `output`, a passage too), a thread "
        "that combines the notes and gives the answer, its orchestrator on the strong tier, and "
        "consolidation (which here keeps nothing) on the fast tier. The one agent has no system "
        "prompt, takes no notes, never compacts and never misses its cache. No model thinks."
    )


if __name__ == "__main__":
    main()
