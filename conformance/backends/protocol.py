"""What a backend must do. Guard zones, strides and poisoning are built once, on top of this."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from conformance.spec.call import Extent, Fault
from conformance.spec.dtypes import Array
from conformance.spec.target import Device, Target

#: Work for a side stream: so many passes over so many floats take a card some milliseconds.
DELAY_PASSES, DELAY_ELEMENTS = 100, 1 << 24


class Backend(Protocol):
    """The methods that an adapter to a framework must have. Your class does not need to inherit from this one.

    Register the class under the entry-point group `conformance.backends`, and test it with `check_backend`. It has
    these class attributes:

    - `targets` lists the targets to try when the user names none. Put the plainest first.
    - `writes_strided` is optional. Set it to `False` if kernels get a copy of a strided tensor, so that they cannot
      write to it.
    """

    targets: ClassVar[tuple[str, ...]]

    def __init__(self, target: Target) -> None:
        """Open the device of `target`, or raise `Unavailable` with the reason. Import the framework here."""

    def describe(self) -> Device:
        """Return the name of the device and the versions of its software."""

    def allocate(self, contents: Array, host: bool) -> Any:
        """Return a new buffer with a copy of `contents`, which is a NumPy array with one axis.

        The buffer is in host memory if `host` is true, and otherwise on the device.
        """

    def view(self, buffer: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Any:
        """Return a tensor of the given `shape` that uses the memory of `buffer`, or raise `Unavailable`.

        The tensor starts at `offset`. The offset and the `strides` are counted in elements. With no strides, the tensor
        is dense.
        """

    def write(self, buffer: Any, contents: Array) -> None:
        """Copy the NumPy array `contents` into `buffer`, which must keep its memory.

        In a giant case, `buffer` may also be a dense view.
        """

    def read(self, tensor: Any) -> Array:
        """Return a NumPy copy of `tensor`, with the same bits.

        It may be a buffer or a tensor. For anything else, raise `TypeError`.
        """

    def address(self, tensor: Any) -> int:
        """Return the address at which the memory of `tensor` starts."""

    def synchronize(self) -> None:
        """Wait until all work on the device has finished."""


@runtime_checkable
class Compiler(Protocol):
    """A backend with a compiled mode."""

    def compile(self, kernel: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
        """Return `kernel` compiled with the implementation's `options`.

        It is called once for each sequence of calls.
        """


@runtime_checkable
class Differentiator(Protocol):
    """A backend with autograd."""

    def tracked(self, tensor: Any) -> Any:
        """Return a tensor that has the same memory as `tensor`, and whose uses autograd records."""

    def gradients(self, outputs: Sequence[Any], upstream: Sequence[Any], inputs: Sequence[Any]) -> list[Any] | None:
        """Return a gradient for each of the tracked `inputs`, with zeros for one that is not used.

        `upstream` holds a gradient for each of the `outputs`. Return `None` if autograd recorded no output.
        """


@runtime_checkable
class SignatureReader(Protocol):
    """A backend whose custom ops say which arguments they change."""

    def mutated_arguments(self, kernel: Callable[..., Any]) -> list[int]:
        """Return the positions of the arguments that `kernel` changes. A plain function has none."""


@runtime_checkable
class Translator(Protocol):
    """A backend whose kernels take dtypes or devices as arguments."""

    def constant(self, kind: str, name: str) -> Any:
        """Return the framework's own object for a constant in a captured call.

        `kind` is `"dtype"`, `"layout"` or `"device"`, and `name` says which one. The name of a device is `"target"` or
        `"host"`.
        """


@runtime_checkable
class Locator(Protocol):
    """A backend whose tensors can be on more than one device."""

    def place(self, tensor: Any) -> str:
        """Return the name of the device that holds `tensor`, such as `cpu` or `xpu:0`."""


@runtime_checkable
class Streamer(Protocol):
    """A backend whose kernels must launch on the caller's stream."""

    @property
    def has_streams(self) -> bool:
        """False for a device that has only one."""

    def on_a_side_stream(self, copies: Sequence[tuple[Any, Any]]) -> AbstractContextManager[None]:
        """In this context, the current stream is a new one. It first waits for some milliseconds.

        Then it makes the `copies`, each of which is a buffer and another one that has its contents.
        """


@runtime_checkable
class Stopwatch(Protocol):
    """A backend that can time a kernel on the device itself."""

    @property
    def has_events(self) -> bool:
        """False where only the host's clock can be used."""

    def stopwatch(self, note: Callable[[float], None]) -> AbstractContextManager[None]:
        """When this context ends, wait for the device, and give `note` the seconds that its work took."""


@runtime_checkable
class Allocator(Protocol):
    """A backend that puts guard zones around the memory that a kernel allocates itself."""

    def overruns(self) -> Sequence[tuple[int, int, bool]] | None:
        """Return the allocations whose zones have changed since the last time, or `None` if the device has no zones.

        Each has its address, its size, and whether the change lies past its end.
        """


@runtime_checkable
class SourceBuilder(Protocol):
    """A backend that can build a kernel from a source file that is not Python."""

    def build(self, source: Path, name: str) -> Callable[..., Any]:
        """Build the file `source`, and return its kernel called `name`."""


@runtime_checkable
class Emulated(Protocol):
    """A kernel whose device code runs on the CPU, where each of its accesses can be checked."""

    @property
    def function(self) -> Callable[..., Any]:
        """The op, which takes the backend's tensors."""

    @property
    def may_launch(self) -> bool:
        """False on a target where only the op's own code for the CPU may run."""

    def watching(self, extents: Sequence[Extent] | None) -> AbstractContextManager[None]:
        """Make each call in this context. `extents` says which memory each argument has, if that is known.

        It raises `Stopped` for a fault after which the kernel cannot go on.
        """

    def faults(self, number: int, gives_the_same: Callable[[], bool]) -> Sequence[Fault] | None:
        """Return the faults of the latest call, or None if it launched nothing.

        `number` is the place of that call in its sequence, and `gives_the_same` repeats it.
        """


@runtime_checkable
class Emulator(Protocol):
    """A backend that can run a device's sources with no card."""

    def emulate(self, source: Path, name: str, flags: Sequence[str]) -> Emulated:
        """Build the op `name` from the file or folder `source`. `flags` are the user's include folders and defines."""


@runtime_checkable
class Preparer(Protocol):
    """A backend that must know of a target before its framework is imported."""

    @staticmethod
    def prepare(target: Target) -> None:
        """Take note of `target`. If several targets share a process, this is called for each before any is opened."""


@runtime_checkable
class Collective(Protocol):
    """A backend with collectives of its own.

    It also sets the class attribute `listens_everywhere`. That is true if joining listens on more than loopback, so
    that the ranks need a network of their own.
    """

    listens_everywhere: ClassVar[bool]

    def join(self, rank: int, ranks: int, meeting_place: Path | None) -> None:
        """Join a group of `ranks` workers as number `rank`.

        All of them share the folder `meeting_place`. If that is `None`, stay alone and open no port.
        """
