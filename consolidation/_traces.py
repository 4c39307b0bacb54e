"""Reading the tool output in an episode's trace."""

from arc._core.models import Block, text_of
from arc._core.records import EpisodeTrace


def tool_results(trace: EpisodeTrace) -> list[tuple[Block, str]]:
    """Each call with the text of its result, oldest first. An imported trace may lack the call."""
    contents = (message.get("content") for message in trace.messages)
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    calls = {block.get("id"): block for block in blocks if block.get("type") == "tool_use"}
    return [
        (calls.get(block.get("tool_use_id"), {}), text_of(block.get("content", "")))
        for block in blocks
        if block.get("type") == "tool_result"
    ]
