"""Each module's `contestant` sets one framework up, and yields two functions.

`run()` does the plan and returns the answer. `settle()` waits for any work that outlasts it.

A module of the extraction rows has `extract` instead. It writes the file `out`, and returns each
invoice's path with its values, and the `perf_counter` at which it had them.
"""


async def nothing_to_settle() -> None:
    """For a framework that does no work in the background."""
