"""A backend and a device."""

import re
from dataclasses import dataclass, field, replace

from conformance.spec.errors import UsageError

_TARGET = re.compile(r"([a-z]\w*)(?::([a-z]\w*))?(?::(\d+))?")


@dataclass(frozen=True)
class Target:
    """A backend and a device. A backend gets one when it is opened, and a loader finds one in its request.

    `str(target)` is its usual name, such as `paddle:xpu:0`.

    - `backend` is the name of the backend, such as `"paddle"`.
    - `device` is the kind of device, such as `"xpu"`. It is `None` in `numpy` and in `opencl:0`.
    - `index` is the number of the device. It is `None` in `numpy` and in `paddle:cpu`.
    """

    backend: str
    device: str | None = None
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        match = _TARGET.fullmatch(text.strip().lower())
        if not match:
            raise UsageError(f"{text!r} is not a target; write it like numpy, paddle:cpu, paddle:xpu:0 or opencl:0")
        backend, device, index = match.groups()
        return cls(backend, device, None if index is None else int(index))

    def covers(self, other: "Target") -> bool:
        """Return whether this, as a pattern, matches `other`: `paddle` is any Paddle target, `paddle:xpu` any XPU."""
        return (
            self.backend == other.backend and self.device in (None, other.device) and self.index in (None, other.index)
        )

    @property
    def is_host(self) -> bool:
        """Whether kernels run on the worker's own processor, with no queue or driver between."""
        return self.backend == "numpy" or self.device == "cpu"

    def shifted(self, offset: int) -> "Target":
        """The device `offset` places further on. A target with no index, such as a CPU, is shared."""
        return self if self.index is None else replace(self, index=self.index + offset)

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.backend, self.device, self.index) if part is not None)


@dataclass(frozen=True)
class Device:
    """What a backend says about the device that it opened. Results record it.

    - `name` is the name of the device. The `device` of an `Implementation` is compared with it.
    - `versions` maps the name of each library or driver to its version.
    - `emulated` is true if the device is not real hardware. Reports then say so.
    - `count` is the number of devices of this kind on the machine.
    - `settings` lists the settings that were on when it was opened and that may change results, such as TF32.
    """

    name: str
    versions: dict[str, str] = field(default_factory=dict)
    emulated: bool = False
    count: int = 1
    settings: tuple[str, ...] = ()
