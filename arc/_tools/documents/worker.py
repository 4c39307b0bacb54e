"""The child process: a file on standard input, its text or the reason for none as JSON."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import BinaryIO

from arc._tools.documents import limits
from arc._tools.documents.limits import UnreadableError


def main(container: str, seconds: float) -> None:
    # The CPU limit ends this process even if its parent is gone.
    bounds = {resource.RLIMIT_AS: limits.MAX_MEMORY_BYTES, resource.RLIMIT_CPU: int(seconds) + 5}
    for which, most in {**bounds, resource.RLIMIT_CORE: 0}.items():
        with suppress(ValueError, OSError):  # already lower, or not supported
            resource.setrlimit(which, (most, most))
    # openpyxl would load it for nothing, and it reserves memory for every core.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    sys.stdin.buffer.seek(0)
    try:
        with redirect_stdout(sys.stderr):
            answer = _parse(sys.stdin.buffer, container, time.monotonic() + seconds / 2)
    except UnreadableError as error:
        answer = {"error": str(error)}
    except MemoryError:
        answer = {"error": f"needs over {limits.MAX_MEMORY_BYTES // 10**9} GB of memory to parse."}
    except Exception as error:  # parsers raise anything at all on damaged input
        answer = {"error": f"is corrupt or cut short ({_cause(error)}). Ask for another copy."}
    json.dump(answer, sys.stdout)


def _parse(file: BinaryIO, container: str, deadline: float) -> dict[str, str]:
    if container == "image":
        from arc._tools.documents.images import fitted

        return fitted(file)
    if container == "pdf":
        from arc._tools.documents.kinds import PDF
        from arc._tools.documents.pdf import pdf_lines

        kind, lines = PDF, pdf_lines(file, deadline)
    else:
        from arc._tools.documents.office import office_lines

        kind, lines = office_lines(file, container, deadline)
    return {"kind": kind, "text": _gather(lines)}


def _gather(lines: Iterator[str]) -> str:
    kept, room = [], limits.MAX_CHARS
    for line in lines:
        kept.append(line[:room])
        room -= len(line) + 1
        if room < 0:
            kept.append(f"[Cut at {limits.MAX_CHARS:,} characters. Get the rest with Bash.]")
            break
    text = "\n".join(kept).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    return text + "\n" if text.strip() else "[The document has no text.]"


def _cause(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
