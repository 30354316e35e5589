"""Running a reference that takes a framework's tensors, as if it took NumPy's."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from conformance.backends import clock
from conformance.backends.lookup import backend_class
from conformance.backends.protocol import Backend
from conformance.spec.call import Arguments, Observation, Setup
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, convert, float_arrays
from conformance.spec.errors import DefinitionError
from conformance.spec.leaves import assembled
from conformance.spec.op import Op
from conformance.spec.target import Target
from conformance.workers.serving.buffers import Buffers


@cache
def backend_for(target: Target) -> Backend:
    return backend_class(target.backend)(target)


def observe_reference(
    op: Op, values: Arguments, setup: Setup, guard_variant: int = 0, least_guard_bytes: int = 0
) -> Observation:
    """Call the op's reference as a kernel is called. It gets guard zones, as it may be a native kernel."""
    assert op.reference is not None
    backend = backend_for(op.reference_target or Target("numpy"))
    buffers = Buffers(
        backend,
        op if op.reference_is_kernel else _unpacked(op),
        setup,
        guard_variant,
        least_guard_bytes=least_guard_bytes,
    )
    # Rebinding frees the widened arrays, which the buffers have copied.
    values = buffers.place(values, new_buffers=True)
    return buffers.observe(op.reference(**assembled(values)))


def outputs_of(op: Op, observation: Observation) -> dict[str, Array]:
    """Return what the reference changed or returned. Raises `DefinitionError` where it did what it must not."""
    for name in observation.problems.keys() - observation.outputs.keys():
        raise DefinitionError(observation.problems[name])
    for name in observation.overruns:
        raise DefinitionError(f"it writes outside {name}")
    if op.has_open_signature:
        return observation.outputs | observation.overwritten
    for name in observation.overwritten:
        raise DefinitionError(f"it changes {name}, which is declared In")
    return observation.outputs


def shared_by_reference(op: Op, call: tuple[Arguments, Setup]) -> frozenset[tuple[str, str]]:
    """Return what shares memory in the reference's call. A cast or a reshape copies only in some dtypes and layouts."""
    op, (arguments, setup) = op.forward, call
    widened = {**arguments, **{name: convert(array, FLOAT64) for name, array in float_arrays(arguments).items()}}
    for values in (arguments, in_one_float(op, widened, arguments)):
        clock.start()
        with suppress(Exception), np.errstate(all="ignore"):
            own = {name: value for name, value in values.items() if name in op.named}
            return observe_reference(op, own, replace(setup, tiling=None)).shares
    return frozenset()


def _unpacked(op: Op) -> Op:
    if not any(each.packing for each in op.named.values()):
        return op
    arguments, returns = (tuple(replace(each, packing=None) for each in part) for part in (op.arguments, op.returns))
    return replace(op, arguments=arguments, returns=returns)


def in_one_float(op: Op, widened: Arguments, original: Arguments) -> dict[str, Any]:
    """Return the arguments with all floats in one dtype, or each in its own if the op has no `widest_float`.

    Frameworks refuse to mix float32 with float64, where NumPy promotes.
    """
    floats = float_arrays(widened)
    if op.widest_float is None:
        return {**widened, **{name: convert(widened[name], original[name].dtype) for name in floats}}
    common = op.widest_float if any(widened[name].dtype == FLOAT64 for name in floats) else FLOAT32
    return {**widened, **{name: convert(widened[name], common) for name in floats}}
