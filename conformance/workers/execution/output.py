"""The end of what a worker prints. Only that much is kept, so a flood of output fills neither memory nor the disk."""

import os
import re
import select
import threading

_KEPT_BYTES = 1 << 14
_READ_BYTES, _LONGEST_LINE = 1 << 20, 1 << 10


class OutputTail:
    """The end of a worker's output. A thread keeps the pipe empty, so that printing never holds the worker up."""

    def __init__(self, headline: re.Pattern[bytes]) -> None:
        self._headline = headline
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._kept = self._report = self._line = b""
        self._is_open = True
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def clear(self) -> None:
        """Forget the output so far. A sanitizer's report stays until it is taken."""
        self._read()
        self._kept = b""

    def take_report(self) -> str:
        """Return what follows a sanitizer's first headline. The end of a long log would not hold that."""
        self._read()
        with self._lock:
            report, self._report = self._report, b""
        return report.decode(errors="replace")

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
            else:
                recent = self._line + new
                found = self._headline.search(recent)
                self._report = recent[found.start() :][:_KEPT_BYTES] if found else b""
                self._line = b"" if found else recent[recent.rfind(b"\n") + 1 :][-_LONGEST_LINE:]
            self._kept = (self._kept + new)[-_KEPT_BYTES:]
