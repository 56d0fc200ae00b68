"""A container's log file, in the format that the kubelet reads and rotates."""

from datetime import UTC, datetime
from pathlib import Path

_LONGEST_ENTRY = 16 << 10


class Log:
    """Each entry is `TIME STREAM F TEXT`, or has P for F if the next entry continues its line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("ab", buffering=0)
        self._unfinished: dict[str, bytes] = {}

    def write(self, stream: str, data: bytes) -> None:
        """Add a stream's output. Empty `data` is its end."""
        *lines, rest = (self._unfinished.pop(stream, b"") + data).split(b"\n")
        entries = [(b"F", line) for line in lines]
        if not data and rest:
            entries.append((b"F", rest))
        elif len(rest) >= _LONGEST_ENTRY:
            entries.append((b"P", rest))
        else:
            self._unfinished[stream] = rest
        prefix = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {stream}".encode()
        self._file.write(b"".join(b"%s %s %s\n" % (prefix, *entry) for entry in entries))

    def reopen(self) -> None:
        """Start a new file, since the kubelet has renamed the old one."""
        old, self._file = self._file, self._path.open("ab", buffering=0)
        old.close()

    def close(self) -> None:
        self._file.close()
