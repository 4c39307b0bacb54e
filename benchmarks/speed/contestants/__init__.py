"""Each module's `contestant` sets one framework up, and yields two functions.

`run()` does the plan and returns the answer. `settle()` waits for any work that outlasts it.
"""


async def nothing_to_settle() -> None:
    """For a framework that does no work in the background."""
