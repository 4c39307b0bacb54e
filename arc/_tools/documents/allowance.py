"""The images that one thread may see: each stays in all its later requests."""

from arc._core.errors import ToolError
from arc._core.evidence import Evidence
from arc._tools.documents.kinds import IMAGE, named_kind
from arc._tools.documents.limits import MAX_THREAD_IMAGES


class ImageAllowance:
    def __init__(self) -> None:
        self._shown = 0

    def take(self, name: str, evidence: Evidence) -> None:
        # A resumed thread starts a new tally, and its evidence names the images it has read.
        self._shown = max(self._shown, sum(named_kind(path) == IMAGE for path in evidence.read))
        if self._shown >= MAX_THREAD_IMAGES:
            raise ToolError(
                f"{name} was not shown: a thread can see {MAX_THREAD_IMAGES} images. Report what "
                "you have seen and which images remain, so that another thread can read those."
            )
        self._shown += 1
