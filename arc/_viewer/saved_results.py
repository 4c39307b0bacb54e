"""A task's grids, figures and code, as a saved page holds them."""

from collections.abc import Collection

from arc._facade.arc import Inspection
from arc._viewer.code import code_page
from arc._viewer.figures import figures_page
from arc._viewer.html import encoded
from arc._viewer.overview import Json
from arc._viewer.rows import grid_page, rows_page


async def saved_results(source: Inspection, task: Json, room: int) -> dict[str, str]:
    """Encoded pages by name, in about `room` bytes. What does not fit is cut, and says so."""
    task_id, masker = task["task"]["id"], source.masker
    own = {lane["id"] for lane in task["lanes"]}
    figures = await figures_page(source, task_id)
    for figure in (*figures["answer"], *figures["in_files"]):
        without_others_words(figure, own)
    figures["calls"] = {key: call for key, call in figures["calls"].items() if call["id"] in own}
    pages = {"figures": encoded(figures, masker)}
    room -= len(pages["figures"])
    batches = [lane["id"] for lane in task["lanes"] if lane["kind"] == "batch"]
    for batch_id in dict.fromkeys([*task["grids"], *batches]):
        grid = await _grid(source, batch_id, room)
        pages, room = pages | grid, room - sum(map(len, grid.values()))
    code = await code_page(source, task_id)
    if len(text := encoded(code, masker)) > room:
        text = encoded({"steps": [], "left_out": len(code["steps"]) + code["left_out"]}, masker)
    return pages | {"code": text}


def without_others_words(figure: Json, own_episodes: Collection[str]) -> None:
    """An excerpt may quote a recalled note, an instruction file or an earlier task's output."""
    if figure["episode_id"] not in own_episodes or figure["status"] == "given":
        figure["excerpt"] = ""


async def _grid(source: Inspection, batch_id: str, room: int) -> dict[str, str]:
    """Passages go first, and then the last rows."""
    grid = await grid_page(source, batch_id)
    assert grid
    count = total = len(grid["items"])
    rows = await rows_page(source, batch_id, f"0-{total}", with_sources=True)
    while True:
        pages = {f"grid/{batch_id}": grid, f"rows/{batch_id}": rows}
        texts = {name: encoded(page, source.masker) for name, page in pages.items()}
        if (size := sum(map(len, texts.values()))) <= room or not count:
            return texts
        if grid.get("is_shortened"):
            count = count * max(room, 0) * 9 // (size * 10)
        rows = [row | {"sources": None} for row in rows if row["at"] < count]
        grid |= {name: grid[name][:count] for name in ("items", "episode_ids")}
        grid |= {"is_shortened": True, "unsaved": total - count}
