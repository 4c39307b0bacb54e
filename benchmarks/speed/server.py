"""A Messages server that costs almost nothing, so that the clients are what is measured.

It parses no history: a tool call's id holds its item and step, and the last id in a request says
what comes next. An extraction is answered from the invoice in the request. It prints its port, and
serves until its standard input closes.
"""

import asyncio
import json
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

import invoices
from workload import ANSWER, ITEM_PROMPT, Plan

Block = dict[str, Any]

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_CALL_ID = re.compile(rb"toolu_(page|hand)_\d+_(\d+)_(\d+)")
_ITEM = re.compile(ITEM_PROMPT.format(item=r"(\d+)").encode())
_MODEL = re.compile(rb'"model": ?"([^"]+)"')
_STREAM = re.compile(rb'"stream": ?true')
_EDGE_BYTES = 2**15
_DELTA_CHARS = 16


class Script:
    """Plays one plan, and counts what a run is verified by."""

    def __init__(self, plan: Plan, serial: int) -> None:
        self.plan, self._serial = plan, serial
        self._cpu = time.process_time()
        self.counts: dict[str, Any] = {"requests": 0, "consolidations": 0, "streamed": 0}
        self.counts["bytes"] = 0
        self.counts |= {"problems": [], "first_request_at": None, "prefix_bytes": None}

    def report(self) -> dict[str, Any]:
        return {**self.counts, "server_cpu": time.process_time() - self._cpu}

    def reply(self, body: bytes) -> list[Block]:
        self.counts["first_request_at"] = self.counts["first_request_at"] or time.time()
        self.counts["bytes"] += len(body)
        at = body.rfind(b'"tool_use_id"')
        if at < 0 and b'"json_schema"' in body:
            self.counts["consolidations"] += 1
            return [_text(_one_new_memory(body))]
        self.counts["requests"] += 1
        if self.plan.extraction:
            return [self._extracted(json.loads(body))]
        if at < 0:
            return self._opening(body)
        kind, item, step = _CALL_ID.search(body, at).groups()
        if kind == b"hand":
            return [_text(ANSWER)]
        if len(body) < (int(step) + 1) * self.plan.page_bytes:
            raise ValueError("a request is too short to hold the pages read so far")
        return self._step(int(item), int(step) + 1)

    def _extracted(self, request: Block) -> Block:
        """As JSON in the text, or through the tool that the request forces."""
        values = invoices.read(_json(request["messages"]))
        if name := request.get("tool_choice", {}).get("name"):
            return self._call("rows", self.counts["requests"], 0, name, values)
        return _text(_json(values))

    def _opening(self, body: bytes) -> list[Block]:
        if self.plan.handout and self.counts["requests"] == 1:
            return self._handout()
        if self.counts["prefix_bytes"] is None:
            self.counts["prefix_bytes"] = prefix_bytes(json.loads(body))
        return self._step(int(_ITEM.findall(body)[-1]), 0)

    def _step(self, item: int, step: int) -> list[Block]:
        if step == self.plan.steps:
            return [_text(f"Item {item} has {step} pages. {ANSWER}")]
        return [self._call("page", item, step, "read_page", {"item": item, "page": step})]

    def _handout(self) -> list[Block]:
        name, items = self.plan.handout, range(self.plan.threads)
        if name == "for_each":
            given = {"action": ITEM_PROMPT, "for_each": [str(item) for item in items]}
            return [self._call("hand", 0, 0, "Thread", given)]
        field, extra = "action", {}
        if name == "task":
            field, extra = "description", {"subagent_type": "general-purpose"}
        return [
            self._call("hand", item, 0, name, {field: ITEM_PROMPT.format(item=item), **extra})
            for item in items
        ]

    def _call(self, kind: str, item: int, step: int, name: str, given: Block) -> Block:
        call_id = f"toolu_{kind}_{self._serial}_{item}_{step}"
        return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def prefix_bytes(request: Block) -> int:
    """Of its system prompt and tools."""
    return sum(len(_json(request[key]).encode()) for key in ("system", "tools") if key in request)


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _one_new_memory(body: bytes) -> str:
    episode = json.loads(json.loads(body)["messages"][0]["content"][0]["text"])["episodes"][0]
    change = {"op": "add", "memory_id": "", "category": "fact", "reason": ""}
    change |= {"content": episode["report"], "episode_ids": [episode["id"]]}
    return _json({"changes": [change]})


def _events(message: Block) -> Iterator[Block]:
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, whole, kind, field = {"text": ""}, block["text"], "text_delta", "text"
        else:
            empty, whole = {"input": {}}, _json(block["input"])
            kind, field = "input_json_delta", "partial_json"
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for at in range(0, len(whole), _DELTA_CHARS):
            delta = {"type": kind, field: whole[at : at + _DELTA_CHARS]}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _response(text: str, kind: str = "application/json", status: str = "200 OK") -> bytes:
    body = text.encode()
    head = f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


class Api:
    def __init__(self) -> None:
        self._serial = 0
        self.script = Script(Plan(), self._serial)

    def control(self, body: bytes) -> bytes:
        report = self.script.report()
        if plan := json.loads(body):
            self._serial += 1
            self.script = Script(Plan(**plan), self._serial)
        return _response(_json(report))

    def messages(self, body: bytes) -> bytes:
        # Clients put the other fields before or after the history.
        edges = body if len(body) < 2 * _EDGE_BYTES else body[:_EDGE_BYTES] + body[-_EDGE_BYTES:]
        try:
            model, content = _MODEL.search(edges)[1].decode(), self.script.reply(body)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            problem = f"The request is not part of the plan: {error!r}"
            self.script.counts["problems"].append(problem)
            failure = {"type": "invalid_request_error", "message": problem}
            return _response(_json({"type": "error", "error": failure}), status="400 Bad Request")
        message = {
            "id": f"msg_{self._serial}_{self.script.counts['requests']}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "tool_use" if content[0]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": len(body) // 4, "output_tokens": 20 * len(content)},
        }
        if not _STREAM.search(edges):
            return _response(_json(message))
        self.script.counts["streamed"] += 1
        events = (f"event: {e['type']}\ndata: {_json(e)}\n\n" for e in _events(message))
        return _response("".join(events), "text/event-stream")


class Connection(asyncio.Protocol):
    def __init__(self, api: Api) -> None:
        self._api = api
        self._head: bytes | None = None
        self._chunks: list[bytes] = []
        self._missing = 0

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._head is None:
            head, ended, data = b"".join([*self._chunks, data]).partition(b"\r\n\r\n")
            if not ended:
                self._chunks = [head]
                return
            self._head, self._chunks, self._missing = head, [], int(_LENGTH.search(head)[1])
        self._chunks.append(data)
        self._missing -= len(data)
        if self._missing <= 0:
            head, body = self._head, b"".join(self._chunks)
            self._head, self._chunks = None, []
            self._answer(head, body)

    def _answer(self, head: bytes, body: bytes) -> None:
        if head.startswith(b"POST /control"):
            self._transport.write(self._api.control(body))
        elif latency := self._api.script.plan.latency:
            loop = asyncio.get_running_loop()
            loop.call_at(loop.time() + latency, self._transport.write, self._api.messages(body))
        else:
            self._transport.write(self._api.messages(body))


async def main() -> None:
    api, loop = Api(), asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: Connection(api), "127.0.0.1", 0, backlog=4096
    ) as up:
        print(up.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
