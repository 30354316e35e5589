"""The results of a run in progress."""

import json
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conformance.model.errors import UsageError
from conformance.model.result import Result
from conformance.stored.results import Run, encode_result, write_encoded

_LEAST_PAUSE = 0.2
# Checkpoints take at most this share of the time, however long the file grows.
_TIME_SHARE = 0.05


class Spool:
    """Results are kept on disk, so that memory stays flat."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0
        self._amended: dict[int, Result] = {}
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._due = 0.0

    def append(self, result: Result) -> int:
        """Returns its position."""
        with self._lock:
            self._file.write(encode_result(result))
            self._count += 1
            return self._count - 1

    def amend(self, position: int, result: Result) -> None:
        self._amended[position] = result

    def checkpoint(self, path: Path, run: Run) -> None:
        """Save the results so far soon, even if the next kernel never returns, so that a kill loses none of them."""
        with self._lock:
            if self._timer is None and (path.is_file() or not path.exists()):
                self._timer = threading.Timer(self._due - time.monotonic(), self._save_checkpoint, (path, run))
                self._timer.daemon = True
                self._timer.start()

    def _save_checkpoint(self, path: Path, run: Run) -> None:
        started = time.monotonic()
        # The last save reports a file that cannot be written.
        with self._lock, suppress(UsageError):
            if self._timer is not None:
                self.save(path, run)
        self._due = started + max(_LEAST_PAUSE, (time.monotonic() - started) / _TIME_SHARE)

    def save(self, path: Path, run: Run) -> None:
        with self._lock:
            write_encoded(path, [run], self._lines())

    def _lines(self) -> Iterator[bytes]:
        with self._lock:
            # Whatever reads the spool supersedes a checkpoint that is waiting.
            self._timer = None
            self._file.seek(0)
            try:
                for position, line in enumerate(self._file):
                    yield encode_result(self._amended[position]) if position in self._amended else line
            finally:
                self._file.seek(0, 2)

    def __iter__(self) -> Iterator[Result]:
        return (Result(**json.loads(line)) for line in self._lines())

    def __del__(self) -> None:
        self._file.close()
