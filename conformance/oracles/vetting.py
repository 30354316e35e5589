"""Showing inputs to the reference of an inferred op before any kernel gets them. This runs in a worker."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.backends import clock
from conformance.comparison.calibration import widen
from conformance.comparison.stated import compare_stated
from conformance.inputs.poison import poisoned
from conformance.model.argument import Role
from conformance.model.call import Arguments, Fill, Outputs
from conformance.model.comparisons import TopK
from conformance.model.dtypes import FLOAT64, Array, DType, bits, convert, is_float
from conformance.model.errors import DefinitionError, describe_exception
from conformance.model.op import Op
from conformance.oracles.scores import has_overflowed
from conformance.planning.subject import NUMPY
from conformance.worker.dirty_memory import dirty_memory
from conformance.worker.foreign import backend_for, call_on_target

OVERRUNS, READS_OUTSIDE = "writes outside its tensors", "depends on memory outside its tensors"
# As floats of any width, these bytes are large and unlike.
_DIRT = (0x55, 0xE3)


@dataclass(frozen=True)
class Query:
    arguments: Arguments
    returned_dtypes: Mapping[str, DType] = field(default_factory=dict)  # as the kernel gives them
    may_be_overwritten: Sequence[str] = ()
    most_seconds: float = math.inf
    is_quick: bool = False  # one run, whose outputs are sent back
    may_be_unsteady: bool = False  # random, or uninitialised


@dataclass(frozen=True)
class Answer:
    veto: str | None = None
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # of what was changed or returned
    overwritten: frozenset[str] = frozenset()  # whatever these held before, no output depends on it
    not_finite: frozenset[str] = frozenset()
    unsteady: Outputs = field(default_factory=dict)  # by output, the elements that differ from call to call
    outputs: Outputs = field(default_factory=dict)
    seconds: float = 0.0
    error: str | None = None  # what the reference raised


def vet(op: Op, queries: Sequence[Query]) -> list[Answer]:
    return [_answer(_all_read_only(op), query) for query in queries]


def find_flip(op: Op, call: tuple[Arguments, str]) -> int | None:
    """Bisect a threshold for the least value at which a flag flips. It is most likely a count of slots."""
    op, (arguments, threshold) = _all_read_only(op), call

    def flags_at(value: int) -> dict[str, bytes]:
        changed = {**arguments, threshold: np.full_like(arguments[threshold], value)}
        after = {**arguments, **_answer(op, Query(changed, is_quick=True)).outputs}
        return {name: each.tobytes() for name, each in after.items() if getattr(each, "dtype", None) == np.bool_}

    at_zero = flags_at(0)
    low, high = 0, 2 + max(len(array) for array in arguments.values() if isinstance(array, np.ndarray) and array.ndim)
    if flags_at(high) == at_zero:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if flags_at(middle) == at_zero else (low, middle)
    return high


def _all_read_only(op: Op) -> Op:
    """A call then shows which tensors it changes."""
    arguments = tuple(replace(each, role=Role.IN) if each.is_tensor else each for each in op.arguments)
    return replace(op, arguments=arguments, reference_target=op.reference_target or NUMPY)


def _answer(op: Op, query: Query) -> Answer:
    try:
        started = time.process_time()
        outputs = _run(op, query, query.arguments, guard_variant=0)
        seconds = time.process_time() - started
        not_finite = frozenset(
            name for name, array in outputs.items() if is_float(array.dtype) and not np.isfinite(array).all()
        )
        answer = Answer(
            None, {name: array.dtype for name, array in outputs.items()}, not_finite=not_finite, seconds=seconds
        )
        if query.is_quick:
            return replace(answer, outputs=outputs)
        if seconds > query.most_seconds:
            return replace(answer, veto="takes too long")
        if _ranks_infinity(op, query.arguments):
            return replace(answer, veto="ranks a score that is not finite")
        if query.may_be_unsteady and (unsteady := _unsteady(op, query, outputs)):
            return replace(answer, unsteady=unsteady)
        if not _agree(op, query.arguments, outputs, query.arguments, _run(op, query, query.arguments, guard_variant=1)):
            return replace(answer, veto=READS_OUTSIDE)
    except DefinitionError as error:
        return Answer(str(error), error=describe_exception(error.__cause__) if error.__cause__ else None)
    overwritten = [name for name in query.may_be_overwritten if _is_overwritten(op, query, outputs, name)]
    dtypes = {**answer.dtypes, **{name: query.arguments[name].dtype for name in overwritten}}
    return replace(answer, dtypes=dtypes, overwritten=frozenset(overwritten))


def _unsteady(op: Op, query: Query, outputs: Outputs) -> dict[str, Array]:
    """Uninitialised elements follow what new memory holds. A random output differs even where that is the same."""

    def with_memory_of(byte: int) -> Outputs:
        with dirty_memory(backend_for(op.reference_target or NUMPY), outputs.values(), byte):
            return {**query.arguments, **_run(op, query, query.arguments, guard_variant=0)}

    def differences(one: Outputs, other: Outputs, name: str) -> Array:
        if name not in other or one[name].shape != other[name].shape or one[name].dtype != other[name].dtype:
            return np.ones((), bool)
        # Threads may add up in another order each time.
        verdict = compare_stated(other[name], one[name], None)
        return np.zeros((), bool) if verdict.passed else np.asarray(bits(one[name]) != bits(other[name]))

    dirty = with_memory_of(_DIRT[0])
    if not any(differences(outputs, dirty, name).any() for name in outputs):
        return {}
    again, other = with_memory_of(_DIRT[0]), with_memory_of(_DIRT[1])
    masks = {
        name: differences(dirty, again, name).any()
        | differences(outputs, dirty, name)
        | differences(outputs, other, name)
        for name in outputs
        if name in dirty
    }
    return {name: np.asarray(mask) for name, mask in masks.items() if mask.any()}


def _ranks_infinity(op: Op, arguments: Arguments) -> bool:
    rankings = [each for each in op.compare.values() if isinstance(each, TopK)]
    return any(has_overflowed(each, arguments) for each in rankings)


def _is_overwritten(op: Op, query: Query, outputs: Outputs, name: str) -> bool:
    """Zeros come first, because a tensor that is read after all may be an index, and poison would be a wild one."""
    given = query.arguments[name]
    fills = (
        np.zeros_like(given),
        poisoned(given.shape, given.dtype),
        poisoned(given.shape, given.dtype, Fill.OTHER_POISON),
    )
    for filled in fills[: 2 if given.dtype.kind in "iu" else 3] if given.size else ():
        arguments = {**query.arguments, name: filled}
        try:
            if not _agree(op, query.arguments, outputs, arguments, _run(op, query, arguments, guard_variant=0), name):
                return False
        except DefinitionError:
            return False
    return bool(given.size)


def _run(op: Op, query: Query, arguments: Arguments, guard_variant: int) -> dict[str, Array]:
    """In the dtypes that a kernel would give."""
    floats = [name for name, value in arguments.items() if isinstance(value, np.ndarray) and is_float(value.dtype)]
    widened = {name: widen(arguments[name], FLOAT64) for name in ([] if op.reference_is_kernel else floats)}
    clock.start()
    try:
        with np.errstate(all="ignore"):
            outputs = call_on_target(op, {**arguments, **widened}, guard_variant)
    except DefinitionError as error:
        raise DefinitionError(OVERRUNS) from error
    except (Exception, SystemExit) as error:
        raise DefinitionError(f"raises {type(error).__name__}") from error
    for name, array in outputs.items():
        dtype = arguments[name].dtype if name in arguments else query.returned_dtypes.get(name, array.dtype)
        rounded = convert(array, dtype)
        # An integer that the kernel's dtype cannot hold must not wrap around to what the kernel gave.
        if is_float(array.dtype) or is_float(dtype) or np.array_equal(rounded, array):
            outputs[name] = rounded
    return outputs


def _agree(
    op: Op, arguments: Arguments, outputs: Outputs, other_arguments: Arguments, others: Outputs, *also: str
) -> bool:
    """An output with a comparison of its own may differ from call to call."""
    one, other = {**arguments, **outputs}, {**other_arguments, **others}
    names = {*outputs, *others, *also}
    if not names <= one.keys() & other.keys():
        return False
    return all(
        compare_stated(other[name], one[name], None).passed for name in names if name in also or name not in op.compare
    )
