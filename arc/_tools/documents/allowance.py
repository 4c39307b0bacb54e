"""The images that one thread may see: each stays in all its later requests."""

from arc._core.errors import ToolError
from arc._tools.context import ToolContext
from arc._tools.documents.limits import MAX_THREAD_IMAGES


class ImageAllowance:
    def __init__(self) -> None:
        self._shown = 0

    def take(self, name: str, context: ToolContext) -> None:
        # The tally covers calls in flight; the evidence covers those before a resume.
        self._shown = max(self._shown, context.thread._evidence.images)
        if self._shown >= MAX_THREAD_IMAGES:
            raise ToolError(
                f"{name} was not shown: a thread can see {MAX_THREAD_IMAGES} images. Report what "
                "you have seen and which images remain, so that another thread can read those."
            )
        self._shown += 1
        context.evidence.images = 1
