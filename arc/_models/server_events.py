"""Server-sent events, a chunk at a time.

The SDK's decoder resumes several async generators for each event, which was a tenth of what a wide
run cost.
"""


class EventReader:
    def __init__(self) -> None:
        self._unended: list[bytes] = []  # the pieces of a line
        self._name = b""
        self._data: list[bytes] = []

    def events_in(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name and data of each event that this chunk completes. Lines end in LF or CRLF."""
        self._unended.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unended).split(b"\n")
        self._unended, events = [rest], []
        for line in lines:
            field, _, value = line.removesuffix(b"\r").partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.removeprefix(b" ")
            elif line in (b"", b"\r"):
                events.append((self._name, b"\n".join(self._data)))
                self._name, self._data = b"", []
        return events
