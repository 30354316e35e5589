"""Saving a run's results as it goes, so that a kill loses none of them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from conformance.spec.errors import UsageError

_LEAST_PAUSE = 0.2
# Checkpoints take at most this share of the time, however long the file grows.
_TIME_SHARE = 0.05


class Checkpoints:
    """Calls `save` after changes. A thread does that, because the next kernel may never return."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self._thread.start()

    def note_change(self) -> None:
        self._changed.set()

    def stop(self) -> None:
        self._stopped.set()
        self._changed.set()
        self._thread.join()

    def _keep_saving(self) -> None:
        while self._changed.wait() and not self._stopped.is_set():
            self._changed.clear()
            started = time.monotonic()
            # The last save of the run reports a file that cannot be written.
            with suppress(UsageError):
                self._save()
            if self._stopped.wait(max(_LEAST_PAUSE, (time.monotonic() - started) / _TIME_SHARE)):
                return
