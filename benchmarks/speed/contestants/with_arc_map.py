"""`Arc.map` with its default store, guards, sandbox, limits and model."""

import asyncio
import time

from invoices import ACTION, GLOB
from pydantic import BaseModel
from workload import KEY

from arc import Arc


class Invoice(BaseModel):
    number: str
    total: float


def extract(url, folder, out, settings):
    given = {"workspace": folder, "api_key": KEY, "base_url": url}
    given["instructions"] = False  # or the figures would depend on the user's own file
    return asyncio.run(_extract(out, given | settings))


async def _extract(out, settings):
    async with Arc(**settings) as arc:
        result = await arc.map(ACTION, GLOB, output_type=Invoice, out=out)
        answered = time.perf_counter()
    failures = [row.error for row in result.rows if row.status != "completed"]
    if result.status != "completed" or failures:
        raise RuntimeError(f"Arc ended {result.status}: {result.error or failures[:3]}")
    for row in result.rows:
        if [source.status for source in row.sources.values()] != ["found", "found"]:
            raise RuntimeError(f"Arc did not find both values in {row.item}: {row.sources}")
    return [(row.item, dict(row.output)) for row in result.rows], answered
