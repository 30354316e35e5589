"""An emulated device for tests: host memory, which is gone once a file named `lost` exists."""

import os
from pathlib import Path

from conformance import Device, Unavailable
from conformance.backends.numpy_backend import NumpyBackend


class Acme(NumpyBackend):
    targets = ("acme:0",)

    def __init__(self, target):
        if Path("lost").exists() or Path(f"lost-{target.index}").exists():
            raise RuntimeError("the device has fallen off the bus")
        self._index = target.index
        os.environ["ACME_DEVICE"] = str(target.index)

    def describe(self):
        return Device("Acme 2" if Path(f"newer-{self._index}").exists() else "Acme", emulated=True, count=2)

    def allocate(self, contents, host):
        if Path("lost").exists():
            raise Unavailable("the device has fallen off the bus")
        return contents.copy()
