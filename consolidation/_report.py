"""What a consolidation did."""

from pydantic import BaseModel


class ConsolidationReport(BaseModel):
    """What a consolidation did, and what it left."""

    episodes: int = 0
    memos: int = 0
    memories_added: int = 0
    memories_reinforced: int = 0
    memories_superseded: int = 0
    memories_retired: int = 0
    rejected: list[str] = []  # changes that a policy proposed, and why they did not pass
    pending: int = 0  # jobs that will be tried later
    errors: list[str] = []


def add_work(report: ConsolidationReport, more: ConsolidationReport) -> None:
    """`pending` and `errors` describe the present, so they do not add up."""
    for name in ConsolidationReport.model_fields.keys() - {"pending", "errors"}:
        setattr(report, name, getattr(report, name) + getattr(more, name))
