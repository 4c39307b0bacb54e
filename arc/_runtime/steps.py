"""The steps of a thread that are kept with its episode, so that they can be run again."""

from collections.abc import Container, Mapping, Sequence

from arc._core.evidence import Evidence
from arc._core.records import Figure, Step
from arc._core.transcript import FinishedCall
from arc._tools.secrets import Masker

_WITHOUT_EFFECT = ("Read", "Grep", "Glob", "ReadSandbox", "AskUser", "TellUser")


def steps_of(
    calls: Sequence[FinishedCall],
    builtin: Container[str],
    typed: Mapping[str, list[Figure]],
    masker: Masker,
) -> list[Step]:
    """`builtin` names Arc's own tools, and `typed` has each call's figures by its id."""
    steps = []
    for call, result in calls:
        is_own, seen = call["name"] in builtin, result.evidence or Evidence()
        if result.invalid or (is_own and call["name"] in _WITHOUT_EFFECT):
            continue
        steps.append(
            Step(
                call_id=call["id"],
                tool=call["name"],
                input=masker.mask_json(call["input"]) if is_own else {},
                at=result.at,
                failed=result.is_error,
                read={path: seen.opened.get(path, seen.hashes.get(path, "")) for path in seen.read},
                wrote={path: seen.hashes.get(path, "") for path in seen.modified},
                typed=typed.get(call["id"], []),
            )
        )
    return steps
