"""What `forget` reports."""

from pydantic import BaseModel

_ITEMS_SHOWN = 20


class RemovedItem(BaseModel):
    """`text` is given by a dry run only, so that a kept receipt is not another copy."""

    kind: str
    id: str
    text: str = ""


class Receipt(BaseModel):
    """What went, or in a dry run what would go. Counts are by kind of record, and `logs`."""

    scope: str
    dry_run: bool
    removed: dict[str, int]
    rewritten: dict[str, int]
    items: list[RemovedItem]
    copies_kept: list[str]

    def __str__(self) -> str:
        verbs = ("Would remove", "Would rewrite") if self.dry_run else ("Removed", "Rewrote")
        lines = [f"{verbs[0]} from scope {self.scope!r}: {_counts(self.removed)}"]
        lines += (f"  {item.id}  {item.text}".rstrip() for item in self.items[:_ITEMS_SHOWN])
        if (more := len(self.items) - _ITEMS_SHOWN) > 0:
            lines.append(f"  and {more:,} more")
        lines += [f"{verbs[1]}: {_counts(self.rewritten)}", "Not reached:"]
        return "\n".join([*lines, *(f"  {copy}" for copy in self.copies_kept)])


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "nothing"
