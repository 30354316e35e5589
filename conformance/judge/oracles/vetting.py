"""Showing inputs to a reference before any kernel gets them. This runs in a worker."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from conformance.backends import clock
from conformance.backends.triton_interpreter import metered
from conformance.cases.poison import poisoned
from conformance.judge.comparison.calibration import widen
from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.scores import has_overflowed
from conformance.judge.oracles.watching import IndexWatch, Stray
from conformance.judge.oracles.work import TooMuchWork, Work, counted_work
from conformance.session.planning.subject import NUMPY
from conformance.spec.argument import Role
from conformance.spec.call import Arguments, Fill, Observation, Outputs, Setup
from conformance.spec.comparisons import TopK
from conformance.spec.dtypes import FLOAT64, Array, DType, bits, convert, float_arrays, is_float, same_bits
from conformance.spec.errors import DefinitionError, describe_exception, is_on_purpose, is_raised_explicitly
from conformance.spec.op import Op
from conformance.workers.serving.dirty_memory import dirty_memory
from conformance.workers.serving.foreign import backend_for, in_one_float, observe_reference, outputs_of

# As floats of any width, these bytes are large and unlike.
_DIRT = (0x55, 0xE3)
_MOST_LINES, _MOST_TIMES_THE_LINES = 1 << 19, 8


class Rejection(Enum):
    """Why the reference does not take an input."""

    RAISES = "raises"
    OVERRUNS = "writes outside its tensors"
    READS_OUTSIDE = "depends on memory outside its tensors"
    STRAYS = "indexes outside a tensor"
    TOO_MUCH_WORK = "takes too many steps"
    GIVES_NOTHING = "gives an empty result"
    RESIZES = "gives an argument another shape"
    DEPENDS_ON_ORDER = "depends on the order of rows that write to one place"
    MISREADS_LAYOUT = "gives another result in this layout"
    RANKS_INFINITY = "ranks a score that is not finite"
    BREAKS_DOWN = "crashes"
    HANGS = "does not return in time"
    NOT_LOADED = "cannot be loaded on the CPU"
    IDLE = "changes nothing on the CPU, unlike in the captured call"
    NO_ROOM = "cannot be given such an input"
    UNSTEADY = "gives other values each time"
    OVERFLOWS = "gives a value that is not finite"


class _RunFailed(Exception):
    def __init__(self, rejection: Rejection) -> None:
        self.rejection = rejection


@dataclass(frozen=True)
class Query:
    arguments: Arguments
    returned_dtypes: Mapping[str, DType] = field(default_factory=dict)  # as the kernel gives them
    may_be_overwritten: Sequence[str] = ()
    if_changed: Sequence[str] = ()  # of those, the ones that count only if this call changes them
    excused: frozenset[Stray] | None = None  # with a set, indexing is watched, and only these lines may stray
    most_lines: float = math.inf
    measures_memory: bool = False
    tries_other_guards: bool = False  # a second run shows whether it reads outside its tensors
    least_guard_bytes: int = 0
    is_native: bool = False  # the reference gets its floats in their own dtypes
    layouts: Mapping[str, str] = field(default_factory=dict)
    is_quick: bool = False  # its outputs are sent back, and its scores are not looked at
    may_be_unsteady: bool = False  # random, or uninitialised
    may_divide_by_zero: bool = True  # NumPy then gives an integer 0, where a kernel crashes


@dataclass(frozen=True)
class Answer:
    rejection: Rejection | None = None
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # of what was changed or returned
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # by returned tensor, the argument that it is
    numbers: frozenset[str] = frozenset()  # results that are Python's own numbers
    overwritten: frozenset[str] = frozenset()  # whatever these held before, no output depends on it
    not_finite: frozenset[str] = frozenset()
    resized: frozenset[str] = frozenset()  # arguments that a framework's assignment gave another shape
    unsteady: Outputs = field(default_factory=dict)  # by output, the elements that differ from call to call
    outputs: Outputs = field(default_factory=dict)
    strays: frozenset[Stray] = frozenset()
    work: Work = field(default_factory=Work)
    error: str | None = None  # what the reference raised
    error_type: str | None = None
    is_on_purpose: bool = False
    is_stated: bool = False  # the reference itself has the `assert` or the `raise`

    @property
    def has_crashed(self) -> bool:
        return self.rejection in (Rejection.BREAKS_DOWN, Rejection.HANGS, Rejection.OVERRUNS)


def most_lines_after(valid: Work) -> int:
    """Return how many lines of Python the reference may run, given the work of a valid call."""
    return max(_MOST_LINES, _MOST_TIMES_THE_LINES * valid.lines)


def vet(op: Op, queries: Sequence[Query]) -> list[Answer]:
    return [_answer(_all_read_only(op, query.arguments), query) for query in queries]


def _all_read_only(op: Op, values: Arguments) -> Op:
    """Return the forward op. With an open signature all its tensors are `In`, so a call shows which it changes.

    An array is a tensor even where the examples have None.
    """
    if not op.has_open_signature:
        return op.forward
    arguments = tuple(
        replace(each, role=Role.IN) if each.is_tensor or isinstance(values.get(each.name), np.ndarray) else each
        for each in op.forward.arguments
    )
    return replace(op.forward, arguments=arguments)


def _answer(op: Op, query: Query) -> Answer:
    try:
        seen, strays, work = _first_run(op, query)
        outputs = seen.outputs
        not_finite = frozenset(
            name for name, array in outputs.items() if is_float(array.dtype) and not np.isfinite(array).all()
        )
        given = {name: np.shape(query.arguments[name]) for name in outputs if name in query.arguments}
        answer = Answer(
            dtypes={name: array.dtype for name, array in outputs.items()},
            shapes={name: array.shape for name, array in outputs.items()},
            aliases=seen.aliases,
            numbers=seen.numbers,
            not_finite=not_finite,
            resized=frozenset(name for name, shape in given.items() if outputs[name].shape != shape),
            strays=strays,
            work=work,
        )
        if stray := _stray_that_matters(op, query, strays, outputs):
            return replace(answer, rejection=Rejection.STRAYS, error=str(stray))
        if query.is_quick and not query.tries_other_guards:
            return replace(answer, outputs=outputs)
        if not query.is_quick and _ranks_infinity(op, query.arguments):
            return replace(answer, rejection=Rejection.RANKS_INFINITY)
        if query.may_be_unsteady and (unsteady := _unsteady(op, query, outputs)):
            return replace(answer, unsteady=unsteady)
        if query.tries_other_guards:
            others = _run(op, query, query.arguments, guard_variant=1)
            if not _agree(op, query.arguments, outputs, query.arguments, others):
                return replace(answer, rejection=Rejection.READS_OUTSIDE)
    except TooMuchWork:
        return Answer(Rejection.TOO_MUCH_WORK)
    except (_RunFailed, DefinitionError) as failure:  # a ranking's scores may raise too
        rejection, error = (
            failure.rejection if isinstance(failure, _RunFailed) else Rejection.RAISES,
            failure.__cause__ or failure,
        )
        return Answer(
            rejection,
            error=describe_exception(error),
            error_type=type(error).__name__,
            is_on_purpose=is_on_purpose(error),
            is_stated=is_raised_explicitly(error),
        )
    candidates = [name for name in query.may_be_overwritten if name in outputs or name not in query.if_changed]
    overwritten = [name for name in candidates if _is_overwritten(op, query, outputs, name, most_lines_after(work))]
    dtypes = {**answer.dtypes, **{name: query.arguments[name].dtype for name in overwritten}}
    return replace(answer, dtypes=dtypes, overwritten=frozenset(overwritten), outputs=outputs if query.is_quick else {})


def _first_run(op: Op, query: Query) -> tuple[Observation, frozenset[Stray], Work]:
    fills_integers = not all(is_float(query.arguments[name].dtype) for name in query.may_be_overwritten)
    if query.excused is None and query.most_lines == math.inf and not fills_integers:
        with metered(is_bounded=False) as meter:
            seen = _observed(op, query, query.arguments, guard_variant=0)
        return seen, frozenset(), Work(interpreted_steps=meter.steps)
    watch = IndexWatch(query.arguments)
    with counted_work(query.most_lines, query.measures_memory) as work:
        seen = _observed(op if query.excused is None else watch.around(op), query, query.arguments, guard_variant=0)
    return seen, watch.strays, work


def _stray_that_matters(op: Op, query: Query, strays: frozenset[Stray], outputs: Outputs) -> Stray | None:
    """Return a line that indexed outside a tensor and is not excused, or None.

    A reference may read at a negative index, and then mask what it has read.
    """
    new = strays - (query.excused or frozenset())
    if new and all(each.wraps for each in new):
        redirected = _run(IndexWatch(query.arguments, new).around(op), query, query.arguments, guard_variant=0)
        if _agree(replace(op, compare={}), query.arguments, outputs, query.arguments, redirected):
            return None
    return min(new, default=None)


def _unsteady(op: Op, query: Query, outputs: Outputs) -> dict[str, Array]:
    """Return, by output, the elements that differ from call to call.

    Uninitialised elements follow what new memory holds. A random output differs even where that is the same.
    """

    def with_memory_of(byte: int) -> Outputs:
        with dirty_memory(backend_for(op.reference_target or NUMPY), outputs.values(), byte):
            return {**query.arguments, **_run(op, query, query.arguments, guard_variant=0)}

    def differences(one: Outputs, other: Outputs, name: str) -> Array:
        if name not in other or one[name].shape != other[name].shape or one[name].dtype != other[name].dtype:
            return np.ones((), bool)
        # Threads may add up in another order each time.
        is_alike = are_close(other[name], one[name])
        return np.zeros((), bool) if is_alike else np.asarray(bits(one[name]) != bits(other[name]))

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


def _is_overwritten(op: Op, query: Query, outputs: Outputs, name: str, most_lines: int) -> bool:
    """Return whether the reference's results stay the same whatever the tensor `name` held before.

    Zeros come first, because a tensor that is read after all may be an index, and poison would be a wild one.
    """
    given = query.arguments[name]
    fills = [Fill.ZEROS, Fill.POISON, *([] if given.dtype.kind in "iu" else [Fill.OTHER_POISON])]
    for fill in fills if given.size else ():
        filled = poisoned(given.shape, given.dtype, fill)
        if same_bits(filled, given):
            continue
        arguments = {**query.arguments, name: filled}
        try:
            # Zeros in a list of links make a loop with no end.
            with nullcontext() if is_float(given.dtype) else counted_work(most_lines, is_thorough=False):
                others = _run(op, query, arguments, guard_variant=0)
        except (_RunFailed, TooMuchWork):
            return False
        if not _agree(op, query.arguments, outputs, arguments, others, name):
            return False
    return bool(given.size)


def _run(op: Op, query: Query, arguments: Arguments, guard_variant: int) -> dict[str, Array]:
    return _observed(op, query, arguments, guard_variant).outputs


def _as_taken(op: Op, query: Query, arguments: Arguments) -> Arguments:
    """Return the arguments in the floats that the reference is to get."""
    if op.reference_is_kernel or query.is_native:
        return arguments
    wide = {name: widen(array, FLOAT64) for name, array in float_arrays(arguments).items()}
    return in_one_float(op, {**arguments, **wide}, arguments)


def _observed(op: Op, query: Query, arguments: Arguments, guard_variant: int) -> Observation:
    """Run the reference. The outputs are what it changed or returned, in the dtypes that a kernel must give."""
    clock.start()
    try:
        with np.errstate(all="ignore", divide="ignore" if query.may_divide_by_zero else "raise"):
            setup = Setup(layouts=query.layouts)
            seen = observe_reference(op, _as_taken(op, query, arguments), setup, guard_variant, query.least_guard_bytes)
        outputs = outputs_of(op, seen)
    except DefinitionError as error:
        raise _RunFailed(Rejection.OVERRUNS) from error
    except (Exception, SystemExit) as error:
        raise _RunFailed(Rejection.RAISES) from error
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
    """Return whether two runs gave close outputs. One with a comparison of its own may differ, unless in `also`."""
    one, other = {**arguments, **outputs}, {**other_arguments, **others}
    names = {*outputs, *others, *also}
    if not names <= one.keys() & other.keys():
        return False
    return all(are_close(other[name], one[name]) for name in names if name in also or name not in op.compare)
