"""The end of what a worker prints. Only that much is kept, so a flood of output fills neither memory nor the disk."""

import os
import select
import threading

from conformance.backends.sanitizers import HEADLINE

_KEPT_BYTES = 1 << 14
_READ_BYTES, _LONGEST_LINE = 1 << 20, 1 << 10


class OutputTail:
    """A thread keeps the pipe empty, so that printing never holds the worker up."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._kept = self._report = b""
        self._is_open = True
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def clear(self) -> None:
        self._read()
        self._kept = self._report = b""

    def report(self) -> str:
        """What follows a sanitizer's first headline. The end of a long log would not hold that."""
        self._read()
        return self._report.decode(errors="replace")

    def text(self) -> str:
        self._read()
        return self._kept.decode(errors="replace")

    def _keep_reading(self) -> None:
        poller = select.poll()
        poller.register(self._reader, select.POLLIN)
        while self._is_open:
            poller.poll()
            self._read()
        os.close(self._reader)

    def _read(self) -> None:
        with self._lock:
            try:
                new = os.read(self._reader, _READ_BYTES) if self._is_open else b""
            except BlockingIOError:
                return
            self._is_open = bool(new)
            if self._report:
                self._report = (self._report + new)[:_KEPT_BYTES]
            elif b"==" in new or b"runtime error" in new or b"Sanitizer" in new:
                recent = self._kept[-_LONGEST_LINE:] + new
                self._report = recent[found.start() :][:_KEPT_BYTES] if (found := HEADLINE.search(recent)) else b""
            self._kept = (self._kept + new)[-_KEPT_BYTES:]
