"""A callable that claims to meet an op's contract."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from conformance.model.comparisons import Allowance, Tolerance
from conformance.model.target import Target

REFERENCE = "reference"
MODES = ("eager", "compiled")


@dataclass(frozen=True)
class Limits:
    """The part of an op's input space that an implementation takes, and why.

    `allow` maps `dtype`, a size or a choice to a list of values, or a size to a `Size`. `without` lists tags.
    """

    reason: str
    allow: Mapping[str, Any] = field(default_factory=dict)
    without: Sequence[str] = ()

    def __str__(self) -> str:
        parts = [f"{name} {_allowed(values)}" for name, values in self.allow.items()]
        parts += [f"no {tag} cases" for tag in self.without]
        return f"limited to {'; '.join(parts)}: {self.reason}"


def _allowed(values: Any) -> str:
    if not isinstance(values, Sequence):
        return str(values)
    return "in " + ", ".join(str(each if isinstance(each, type) else getattr(each, "dtype", each)) for each in values)


@dataclass(frozen=True)
class Implementation:
    """`source` is `file.py:name`, `package.module:name`, `file.cc:name` or a callable.

    Without one, the op's own reference runs as the kernel. `targets` are patterns such as `torch` or `paddle:xpu`.
    `device` is a prefix that the device's name must have, or several of which it must have one.
    """

    name: str
    source: "str | Callable[..., Any] | Loader | None" = None
    targets: Sequence[str] = ("numpy",)
    modes: Sequence[str] = ("eager",)
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    limits: Limits | None = None
    tolerance: Mapping[str, Tolerance] = field(default_factory=dict)
    device: str | Sequence[str] | None = None
    allowance: Mapping[str, Allowance] = field(default_factory=dict)
    launcher: Sequence[str] = ()  # the words before its worker's command
    environment: Mapping[str, str] = field(default_factory=dict)  # of its worker

    @property
    def device_prefixes(self) -> tuple[str, ...]:
        return (self.device,) if isinstance(self.device, str) else tuple(self.device or ())

    def runs_on(self, target: Target) -> bool:
        return any(Target.parse(pattern).covers(target) for pattern in self.targets)


@dataclass(frozen=True)
class LoadRequest:
    """What a loader is asked for."""

    op: str
    arguments: tuple[str, ...]
    target: Target


@dataclass(frozen=True)
class Loader:
    build: Callable[[LoadRequest], Callable[..., Any]]


def loader(build: Callable[[LoadRequest], Callable[..., Any]]) -> Loader:
    """Mark a function that builds a kernel. It runs once in the worker, outside the timeout, and may raise
    `Unavailable`."""
    return Loader(build)
