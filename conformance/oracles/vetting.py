"""Showing inputs to the reference of an inferred op before any kernel gets them. This runs in a worker."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from conformance.backends import clock
from conformance.comparison.calibration import widen
from conformance.comparison.stated import compare_stated
from conformance.inputs.poison import poisoned
from conformance.model.argument import Role
from conformance.model.call import Arguments, Fill, Observation, Outputs, Setup
from conformance.model.comparisons import TopK
from conformance.model.dtypes import FLOAT64, Array, DType, bits, convert, is_float
from conformance.model.errors import DefinitionError, describe_exception, is_on_purpose
from conformance.model.op import Op
from conformance.oracles.scores import has_overflowed
from conformance.planning.subject import NUMPY
from conformance.worker.dirty_memory import dirty_memory
from conformance.worker.foreign import backend_for, in_one_float, observe_reference, outputs_of

# As floats of any width, these bytes are large and unlike.
_DIRT = (0x55, 0xE3)


class Veto(Enum):
    """Why the reference does not take an input."""

    RAISES = "raises"
    OVERRUNS = "writes outside its tensors"
    READS_OUTSIDE = "depends on memory outside its tensors"
    TOO_SLOW = "takes too long"
    RANKS_INFINITY = "ranks a score that is not finite"
    BREAKS_DOWN = "crashes or hangs"
    NOT_LOADED = "cannot be loaded on the CPU"
    IDLE = "changes nothing on the CPU, unlike in the captured call"
    NO_ROOM = "has no room"
    UNSTEADY = "gives other values each time"
    OVERFLOWS = "gives a value that is not finite"


class _RunFailed(Exception):
    def __init__(self, veto: Veto) -> None:
        self.veto = veto


@dataclass(frozen=True)
class Query:
    arguments: Arguments
    returned_dtypes: Mapping[str, DType] = field(default_factory=dict)  # as the kernel gives them
    may_be_overwritten: Sequence[str] = ()
    if_changed: Sequence[str] = ()  # of those, the ones that count only if this call changes them
    most_seconds: float = math.inf
    is_native: bool = False  # the reference gets its floats in their own dtypes
    is_quick: bool = False  # one run, whose outputs are sent back
    may_be_unsteady: bool = False  # random, or uninitialised


@dataclass(frozen=True)
class Answer:
    veto: Veto | None = None
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # of what was changed or returned
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # by returned tensor, the argument that it is
    numbers: frozenset[str] = frozenset()  # results that are Python's own numbers
    overwritten: frozenset[str] = frozenset()  # whatever these held before, no output depends on it
    not_finite: frozenset[str] = frozenset()
    unsteady: Outputs = field(default_factory=dict)  # by output, the elements that differ from call to call
    outputs: Outputs = field(default_factory=dict)
    seconds: float = 0.0
    error: str | None = None  # what the reference raised
    error_type: str | None = None
    is_on_purpose: bool = False

    @property
    def has_crashed(self) -> bool:
        return self.veto in (Veto.BREAKS_DOWN, Veto.OVERRUNS)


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
    arguments = tuple(replace(each, role=Role.IN) if each.is_tensor else each for each in op.forward.arguments)
    return replace(op.forward, arguments=arguments)


def _answer(op: Op, query: Query) -> Answer:
    try:
        started = time.process_time()
        seen = _observed(op, query, query.arguments, guard_variant=0)
        outputs, seconds = seen.outputs, time.process_time() - started
        not_finite = frozenset(
            name for name, array in outputs.items() if is_float(array.dtype) and not np.isfinite(array).all()
        )
        answer = Answer(
            dtypes={name: array.dtype for name, array in outputs.items()},
            shapes={name: array.shape for name, array in outputs.items()},
            aliases=seen.aliases,
            numbers=seen.numbers,
            not_finite=not_finite,
            seconds=seconds,
        )
        if query.is_quick:
            return replace(answer, outputs=outputs)
        if seconds > query.most_seconds:
            return replace(answer, veto=Veto.TOO_SLOW)
        if _ranks_infinity(op, query.arguments):
            return replace(answer, veto=Veto.RANKS_INFINITY)
        if query.may_be_unsteady and (unsteady := _unsteady(op, query, outputs)):
            return replace(answer, unsteady=unsteady)
        if not _agree(op, query.arguments, outputs, query.arguments, _run(op, query, query.arguments, guard_variant=1)):
            return replace(answer, veto=Veto.READS_OUTSIDE)
    except (_RunFailed, DefinitionError) as failure:  # a ranking's scores may raise too
        veto, error = failure.veto if isinstance(failure, _RunFailed) else Veto.RAISES, failure.__cause__ or failure
        return Answer(
            veto, error=describe_exception(error), error_type=type(error).__name__, is_on_purpose=is_on_purpose(error)
        )
    candidates = [name for name in query.may_be_overwritten if name in outputs or name not in query.if_changed]
    overwritten = [name for name in candidates if _is_overwritten(op, query, outputs, name)]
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

    # The first run may have met either of these bytes, left over from an earlier call.
    dirty, other = with_memory_of(_DIRT[0]), with_memory_of(_DIRT[1])
    if not any(differences(outputs, each, name).any() for name in outputs for each in (dirty, other)):
        return {}
    again = with_memory_of(_DIRT[0])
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
        except _RunFailed:
            return False
    return bool(given.size)


def _run(op: Op, query: Query, arguments: Arguments, guard_variant: int) -> dict[str, Array]:
    return _observed(op, query, arguments, guard_variant).outputs


def _observed(op: Op, query: Query, arguments: Arguments, guard_variant: int) -> Observation:
    """Its outputs are what was changed or returned, in the dtypes that a kernel must give."""
    values = arguments
    if not (op.reference_is_kernel or query.is_native):
        floats = [name for name, value in arguments.items() if isinstance(value, np.ndarray) and is_float(value.dtype)]
        values = in_one_float(
            op, {**arguments, **{name: widen(arguments[name], FLOAT64) for name in floats}}, arguments
        )
    clock.start()
    try:
        with np.errstate(all="ignore"):
            seen = observe_reference(op, values, Setup(), guard_variant)
        outputs = outputs_of(op, seen)
    except DefinitionError as error:
        raise _RunFailed(Veto.OVERRUNS) from error
    except (Exception, SystemExit) as error:
        raise _RunFailed(Veto.RAISES) from error
    for name, array in outputs.items():
        dtype = arguments[name].dtype if name in arguments else query.returned_dtypes.get(name, array.dtype)
        rounded = convert(array, dtype)
        # A number that the kernel's dtype cannot hold must not wrap around to what the kernel gave.
        if (is_float(array.dtype) and is_float(dtype)) or (name in seen.numbers and np.array_equal(rounded, array)):
            outputs[name] = rounded
    return replace(seen, outputs=outputs)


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
