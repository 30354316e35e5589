"""An op that was built for the emulator, and the watch over its calls."""

import ctypes
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from conformance.backends.emulator.build import runtime_library
from conformance.backends.emulator.findings import ReportLine, Wording
from conformance.spec.call import Extent, Fault, Stopped
from conformance.spec.errors import CannotCall

# In turn, in place of the usual NaN. Each repeats two bytes: a large number, its negative, and zero.
_OTHER_FILLINGS = (0x7B7B, 0xFBFB, 0)
_UNWRITTEN = "unwritten"


class _Tensor(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("start", "size", "buffer", "buffer_size")),
        ("is_on_host", ctypes.c_bool),
    )


@cache
def runtime() -> ctypes.CDLL:
    library = ctypes.CDLL(str(runtime_library()))
    library.emu_end.restype = ctypes.c_char_p
    library.emu_has_launched.restype = ctypes.c_bool
    return library


@dataclass(eq=False)
class EmulatedKernel:
    function: Callable[..., Any]
    library: Path
    #: False where the op gets a CPU's tensors, to run its code for the CPU.
    may_launch: bool = True
    device_number: int = 0
    #: It is told when the op starts and ends, so that the runtime hears of the tensors that the op makes.
    watch_allocations: Callable[[bool], object] = bool

    def __post_init__(self) -> None:
        self._findings: list[ReportLine] = []
        self._extents: Sequence[Extent] = ()
        self._refilled: tuple[Collection[str], int] = ((), 0)

    @contextmanager
    def watching(self, extents: Sequence[Extent] | None) -> Iterator[None]:
        """Make one call in here. With no `extents`, its accesses are not checked."""
        self._extents, (keys, filling) = extents or (), self._refilled
        tensors = [_Tensor(x.address, x.size, x.buffer_address, x.buffer_size, x.is_on_host) for x in self._extents]
        given = None if extents is None else (_Tensor * len(tensors))(*tensors)
        refilled = "".join(f" {key} " for key in keys).encode()
        library = os.fsencode(self.library)
        runtime().emu_begin(library, self.may_launch, self.device_number, given, len(tensors), refilled, filling)
        self.watch_allocations(True)
        try:
            yield
        finally:
            self.watch_allocations(False)
            self._findings = [msgspec.json.decode(line, type=ReportLine) for line in runtime().emu_end().splitlines()]
            for finding in (each for each in self._findings if each.stops):
                raise self._as_error(finding) from None

    def faults(self, number: int, gives_the_same: Callable[[], bool]) -> list[Fault] | None:
        """Return the faults of the latest call, which has this number in its sequence. None if it launched nothing.

        A kernel may load memory that was never written, and never use it. So that counts only if the results change
        when such memory starts with other values. `gives_the_same` makes the call again.
        """
        if not runtime().emu_has_launched():
            return None
        findings, extents = self._findings, self._extents
        faults = [Wording(each, self.library, extents).fault for each in findings if each.kind != _UNWRITTEN]
        suspects = {each.place.key: each for each in findings if each.kind == _UNWRITTEN and each.place}

        def matter(keys: Collection[str]) -> bool:
            self._refilled = (keys, _OTHER_FILLINGS[number % len(_OTHER_FILLINGS)])
            try:
                return not gives_the_same()
            except Stopped:
                return True
            finally:
                self._refilled = ((), 0)

        if suspects and matter(suspects) and not matter(()):
            # The first to be read has passed its values on to the others.
            key = next((each for each in suspects if len(suspects) == 1 or matter([each])), next(iter(suspects)))
            fault = Wording(suspects[key], self.library, extents).fault
            faults.append(replace(fault, message=f"{fault.message}\nThe results depend on that value."))
        return faults

    def _as_error(self, finding: ReportLine) -> Exception:
        wording = Wording(finding, self.library, self._extents)
        if finding.kind == "not-modelled":
            return CannotCall(f"{wording.line}: the emulator does not model {finding.detail}")
        if finding.kind == "no-cpu-code":
            return CannotCall(
                f"it has no code for the CPU: given a CPU's tensors, it launches a kernel at {wording.line}"
            )
        earlier = (Wording(each, self.library, self._extents) for each in self._findings if not each.stops)
        hints = "".join(f"\nBefore that, {each.sentences}" for each in list(earlier)[:2])
        return Stopped(replace(wording.fault, message=wording.fault.message + hints))
