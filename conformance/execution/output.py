"""The end of what a worker prints. Only that much is kept, so a flood of output fills neither memory nor the disk."""

import os
import select
import threading

_KEPT_BYTES = 1 << 14
_READ_BYTES = 1 << 20


class OutputTail:
    """A thread keeps the pipe empty, so that printing never holds the worker up."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._kept = b""
        self._is_open = True
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def clear(self) -> None:
        self._read()
        self._kept = b""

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
            self._kept = (self._kept + new)[-_KEPT_BYTES:]
