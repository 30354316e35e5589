"""What a backend must do. Guard zones, strides and poisoning are built once, on top of this."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from conformance.model.dtypes import Array
from conformance.model.target import Device, Target


class Backend(Protocol):
    """A backend whose kernels get a copy of a strided tensor also sets `writes_strided = False`."""

    #: The targets to try when the user names none, with the plainest first.
    targets: ClassVar[tuple[str, ...]]

    def __init__(self, target: Target) -> None:
        """Open the device, or raise `Unavailable` with the reason."""

    def describe(self) -> Device: ...

    def allocate(self, contents: Array, host: bool) -> Any:
        """A new buffer that holds a copy of a one-dimensional array, on the device or in host memory."""

    def view(self, buffer: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Any:
        """A tensor on the buffer's own memory, or `Unavailable`. Counts are in elements; no strides means dense."""

    def write(self, buffer: Any, contents: Array) -> None:
        """Replace a buffer's contents, keeping its memory."""

    def read(self, tensor: Any) -> Array:
        """A copy of a buffer or a tensor, with the same bits. Anything else is a `TypeError`."""

    def address(self, tensor: Any) -> int:
        """Where the tensor's memory starts."""

    def synchronize(self) -> None:
        """Wait for all work on the device."""


@runtime_checkable
class Compiler(Protocol):
    """A backend with a compiled mode."""

    def compile(self, kernel: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
        """Called once for each sequence of calls."""


@runtime_checkable
class Differentiator(Protocol):
    """A backend with autograd."""

    def tracked(self, tensor: Any) -> Any:
        """A tensor on the same memory, whose uses autograd records."""

    def gradients(self, outputs: Sequence[Any], upstream: Sequence[Any], inputs: Sequence[Any]) -> list[Any] | None:
        """One for each tracked input, with zeros for an unused one. None where autograd recorded no output."""


@runtime_checkable
class SignatureReader(Protocol):
    """A backend whose custom ops say which arguments they change."""

    def mutated_arguments(self, kernel: Callable[..., Any]) -> list[int]:
        """Their places in the call. A function that is no custom op has none."""


@runtime_checkable
class Translator(Protocol):
    """A backend whose kernels take dtypes or devices as arguments."""

    def constant(self, kind: str, name: str) -> Any:
        """Its own object for a `dtype` or a `layout`, or for the `device` named `target` or `host`."""


@runtime_checkable
class Locator(Protocol):
    """A backend whose tensors can be on more than one device."""

    def place(self, tensor: Any) -> str:
        """The name of the device that holds the tensor, such as `cpu` or `xpu:0`."""


@runtime_checkable
class SourceBuilder(Protocol):
    """A backend that can build a kernel from a source file that is not Python."""

    def build(self, source: Path, name: str) -> Callable[..., Any]: ...


@runtime_checkable
class Preparer(Protocol):
    """A backend that must know of a target before its framework is imported."""

    @staticmethod
    def prepare(target: Target) -> None:
        """Called for every target before any is opened, where several will share a process."""


@runtime_checkable
class Collective(Protocol):
    """A backend with collectives of its own."""

    #: Whether joining listens on more than loopback, so that ranks need a network of their own.
    listens_everywhere: ClassVar[bool]

    def join(self, rank: int, ranks: int, meeting_place: Path | None) -> None:
        """Join the other ranks, which share the folder `meeting_place`. Without one, stand alone and open no port."""
