"""A callable that claims to meet an op's contract."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from conformance.spec.comparisons import Allowance, Tolerance
from conformance.spec.target import Target

REFERENCE = "reference"
MODES = ("eager", "compiled")


@dataclass(frozen=True)
class Limits:
    """The part of an op's inputs that one implementation takes.

    Its cases stay within these limits, and reports show them.

    - `reason` says why the implementation is limited.
    - `allow` maps `"dtype"`, a size or a choice to the list of its allowed values. A size may also map to a `Size`.
    - `without` lists the tags of the cases to leave out, such as `"extreme"` or `"giant"`.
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
    """A kernel that claims to meet an op's contract.

    - `name` is the name that reports show, and that `--impl` selects.
    - `source` is the kernel: a callable, a loader, `"file.py:name"`, `"package.module:name"` or `"file.cc:name"`. In an
      op's declaration, a file is relative to the op's file. With no source, the op's own reference runs as the kernel,
      and a graph runs stage by stage.
    - `targets` lists patterns for the targets that it runs on, such as `"torch"` or `"paddle:xpu"`.
    - `modes` lists `"eager"`, `"compiled"` or both.
    - `compile_options` are passed to `torch.compile` or `paddle.jit.to_static` in compiled mode.
    - `limits` says which of the op's inputs it takes, if it does not take them all.
    - `tolerance` maps the name of an output to a `Tolerance`, which replaces the calibrated limit.
    - `device` is a prefix that the name of the device must have, such as `"Ascend910B"`. With a list, one of the
      prefixes must match.
    - `allowance` maps the name of an output to an `Allowance`, which adds to the calibrated limit.
    - `launcher` lists the words to put before the command that starts its worker, such as a sanitizer's.
    - `environment` holds environment variables for that worker.
    - `exact_allocations` gives each tensor an allocation of its own size, with no guard zones.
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
    launcher: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    exact_allocations: bool = False

    @property
    def device_prefixes(self) -> tuple[str, ...]:
        return (self.device,) if isinstance(self.device, str) else tuple(self.device or ())

    def runs_on(self, target: Target) -> bool:
        return any(Target.parse(pattern).covers(target) for pattern in self.targets)


@dataclass(frozen=True)
class LoadRequest:
    """What a loader gets.

    - `op` is the name of the op.
    - `arguments` holds the names of the op's arguments, in their order.
    - `target` is the target that the kernel will run on.
    """

    op: str
    arguments: tuple[str, ...]
    target: Target


@dataclass(frozen=True)
class Loader:
    build: Callable[[LoadRequest], Callable[..., Any]]
    emulates_on: Target | None = None


def loader(build: Callable[[LoadRequest], Callable[..., Any]]) -> Loader:
    """Mark a function that builds a kernel. Use the result wherever a kernel is expected.

    `build` takes a `LoadRequest` and returns the kernel. It runs once in the worker, and the timeout of a call does not
    apply to it. It may raise `Unavailable` to skip the implementation.
    """
    return Loader(build)
