"""The running digest of a conversation, which signs thinking and keys the cache."""

import hashlib
import json

from arc.testing._blocks import THINKING, Json, blocks_of, size_of, tokens_in, unmarked
from arc.testing._errors import require

_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Prefix:
    """A request's tools, system and messages, in that order, block by block.

    `digests[i]` and `tokens[i]` cover everything up to and including block `i`. Building one
    verifies every thinking block. Signatures hold no secret, so any server accepts them.
    """

    def __init__(self, body: Json) -> None:
        self.digests: list[bytes] = []
        self.tokens: list[int] = []
        self.markers: dict[int, str] = {}
        self._hash = hashlib.sha256()
        self._size = 0
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        self._drops_mismatches = binding.get("prefix_mismatch_behavior") == "drop_block"
        for tool in body.get("tools") or ():
            self.add("tools", tool)
        for block in blocks_of(body.get("system")):
            self.add("instructions", block)
        for index, message in enumerate(body["messages"]):
            for position, block in enumerate(blocks_of(message["content"])):
                if block["type"] in THINKING:
                    self._verify(block, f"messages.{index}.content.{position}")
                self.add(message["role"], block)
        self._mark(body.get("cache_control"))

    def add(self, role: str, block: Json) -> None:
        self._hash.update((role + _canonical(unmarked(block))).encode())
        self._size += size_of(block)
        self.digests.append(self._hash.digest())
        self.tokens.append(tokens_in(self._size))
        self._mark(block.get("cache_control"))

    def sign(self, thinking: str) -> str:
        """A signature for thinking that comes next: where it belongs, then a seal over both."""
        binding = self._hash.hexdigest()[:32]
        return binding + _seal(binding, thinking)

    def _verify(self, block: Json, where: str) -> None:
        signature = block["signature" if block["type"] == "thinking" else "data"]
        binding, seal = signature[:32], signature[32:]
        invalid = f"Invalid `signature` in `{block['type']}` block"
        require(seal == _seal(binding, block.get("thinking", "")), where, invalid)
        require(
            self._drops_mismatches or self._hash.hexdigest()[:32] == binding,
            where,
            f"{invalid}. The block is bound to a different conversation.",
        )

    def _mark(self, marker: Json | None) -> None:
        if marker is None:
            return
        check = marker.get("type") == "ephemeral" and marker.get("ttl", "5m") in ("5m", "1h")
        require(check, "cache_control", 'type must be "ephemeral", and ttl "5m" or "1h"')
        self.markers.setdefault(len(self.digests) - 1, marker.get("ttl", "5m"))


def _seal(binding: str, thinking: str) -> str:
    return hashlib.sha256((binding + thinking).encode()).hexdigest()[:32]
