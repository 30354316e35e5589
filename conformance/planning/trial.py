"""A case made concrete: its sets of inputs, and the sequence of calls that tries them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from conformance.inputs.binding import conform, without_column
from conformance.inputs.generate import bytes_needed, digest, generate, setup_for
from conformance.inputs.poison import with_poison
from conformance.model.argument import Argument, Role
from conformance.model.call import Arguments, Call, Purpose, Setup
from conformance.model.case import Case
from conformance.model.dtypes import Array
from conformance.model.errors import UsageError, unknown_name
from conformance.model.op import Op
from conformance.model.result import POISON, REPEAT, REUSE
from conformance.oracles.expected import Expected, arguments_of_rank
from conformance.oracles.graph_expected import GraphExpected
from conformance.planning.settings import NUMPY_REFERENCE, STORED_REFERENCE, Settings
from conformance.stored.bundle import is_bundle, read_bundle
from conformance.stored.files import in_mebibytes
from conformance.stored.tensors import read_call

# Small cases get a third set of inputs and more repeats, because those cost them almost nothing.
_SMALL_WORK = 1 << 15
_LARGE_WORK = 1 << 21
_REPEATS = 2
# A rare race needs many calls to show again. A replay repeats this many elements' worth, within bounds.
_REPLAY_ELEMENTS, _MOST_REPLAY_REPEATS = 1 << 21, 100
# Inputs are held by the runner and by the worker, placed on the device, read back, and widened for the reference.
_COPIES_IN_MEMORY = 16


@dataclass(eq=False)
class Trial:
    op: Op
    case: Case
    data: Sequence[Arguments]
    calls: Sequence[Call]
    setup: Setup
    longest: int  # the most terms that a sum can have
    ranks: int = 1
    given: Sequence[Mapping[str, Array]] = ()  # stored outputs, for each set of inputs
    given_by: str = STORED_REFERENCE
    #: By reference, what each set of inputs should give. Every subject that runs this trial shares it.
    expectations: dict[object, list[Expected]] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return self.digest_of(0)

    def digest_of(self, data: int) -> str:
        return digest([self.data[data], self.setup.environment])

    def present(self, tensors: Sequence[Argument]) -> list[Argument]:
        """Those that are not None in this case."""
        return [tensor for tensor in tensors if self.data[0].get(tensor.name, ...) is not None]

    def arguments_for(self, call: Call) -> Arguments:
        return with_poison(self.op, self.data[call.data], call.poison)

    def sequence_for(self, rank: int, calls: Sequence[Call]) -> list[tuple[Arguments, bool]]:
        """Calls with equal inputs share their arrays, which then cross to the worker once."""
        data = [arguments_of_rank(self.op, arguments, rank) for arguments in self.data]
        kinds = {(call.data, call.poison) for call in calls}
        poisoned = {(number, poison): with_poison(self.op, data[number], poison) for number, poison in kinds}
        return [(poisoned[call.data, call.poison], call.new_buffers) for call in calls]

    def expect(self, given: Sequence[Mapping[str, Array]] = (), use_reference: bool = True) -> list[Expected]:
        pairs = list(zip(self.data, given or [{}] * len(self.data), strict=True))
        if self.op.wiring is not None:
            return [
                GraphExpected(self.op, arguments, self.ranks, self.longest, outputs) for arguments, outputs in pairs
            ]
        use_reference &= self.op.reference is not None
        return [
            Expected(self.op, arguments, self.setup.environment, self.longest, outputs, use_reference)
            for arguments, outputs in pairs
        ]


def make_trial(op: Op, case: Case, settings: Settings) -> Trial:
    ranks = (settings.ranks or 1) if op.has_ranks else 1
    if case.path is not None:
        return (_from_bundle if is_bundle(case.path) else _from_file)(op, case, case.path, ranks, settings)
    if (needed := bytes_needed(op, case, ranks) * _COPIES_IN_MEMORY) > settings.memory_limit:
        limit = in_mebibytes(settings.memory_limit)
        raise UsageError(f"case {case.id} would need about {in_mebibytes(needed)}, past the memory limit of {limit}")
    sets = 1 if REUSE in settings.skipped_checks else 3 if case.work <= _SMALL_WORK else 2
    data = [generate(op, case, settings.seed, number, ranks) for number in range(sets)]
    calls = plan_calls(op, sets, _REPEATS if case.work <= _LARGE_WORK else 0, settings.skipped_checks)
    sizes = [case.params[name] for name in (*op.sizes, *op.derived)]
    return Trial(op, case, data, calls, setup_for(op, case), max([_longest_axis(data[0]), *sizes]), ranks)


def plan_calls(op: Op, sets: int, repeats: int, skipped_checks: Collection[str] = ()) -> list[Call]:
    """New data in the same buffers shows stale values, and new data in new buffers shows stale pointers."""
    first, second = (-1, -1) if POISON in skipped_checks else (None, 1)
    calls = [Call(0, Purpose.FIRST, first)]
    if sets > 1:
        calls += [Call(1, Purpose.SAME_BUFFERS, second), Call(2 % sets, Purpose.NEW_BUFFERS, first)]
    has_outs = any(tensor.role is Role.OUT for tensor in op.tensors)
    if has_outs and first != second and (repeats or sets == 1):
        # Stored inputs come with starting values of their own, so they need both poisons.
        calls += [Call(0, Purpose.OTHER_POISON, poison) for poison in ((1, 0) if sets == 1 else (1,))]
    return calls + [Call(0, Purpose.REPEAT, first)] * (0 if REPEAT in skipped_checks else repeats)


def with_repeats(calls: Sequence[Call], data: Sequence[Arguments]) -> list[Call]:
    last = calls[-1]
    repeats = min(1 + _REPLAY_ELEMENTS // (1 + _elements(data[last.data])), _MOST_REPLAY_REPEATS)
    return [*calls, *[Call(last.data, Purpose.REPEAT, last.poison)] * repeats]


def _from_file(op: Op, case: Case, path: Path, ranks: int, settings: Settings) -> Trial:
    inputs, outputs = read_call(path, settings.memory_limit // _COPIES_IN_MEMORY)
    try:
        arguments, layouts = conform(op, inputs, ranks)
        given = {name: _conform_output(op, name, array, arguments, ranks) for name, array in outputs.items()}
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    setup = Setup(layouts, {name: op.choices[name][0] for name in op.environment})
    calls = plan_calls(op, 1, _REPEATS, settings.skipped_checks)
    return Trial(op, case, [arguments], calls, setup, _longest_axis(arguments), ranks, [given] if given else ())


def _conform_output(op: Op, name: str, array: Array, arguments: Arguments, ranks: int) -> Array:
    if name not in op.named or not op.named[name].is_output:
        raise unknown_name(f"output of {op.name}", name, [output.name for output in op.outputs])
    dtype = op.output_dtype(op.named[name], arguments)
    array = array.view(dtype) if array.dtype.kind == "V" and array.itemsize == dtype.itemsize else array
    array = without_column(op, op.named[name], array)
    declared = arguments[name].ndim - 1 if name in arguments else len(op.named[name].shape or array.shape[1:])
    array = array[None] if op.has_ranks and ranks == 1 and array.ndim == declared else array
    shape = arguments[name].shape if name in arguments else array.shape
    if (array.dtype, array.shape) != (dtype, shape):
        raise UsageError(f"out.{name} is {array.dtype} {list(array.shape)}, and must be {dtype} {list(shape)}")
    return array


def _from_bundle(op: Op, case: Case, path: Path, ranks: int, settings: Settings) -> Trial:
    bundle = read_bundle(path, settings.memory_limit)
    if bundle.origin.op != op.name:
        raise UsageError(f"{path} is a bundle of {bundle.origin.op}, not of {op.name}")
    try:
        data = [conform(op, arguments, ranks)[0] for arguments in bundle.data]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    given = () if bundle.expected_from == NUMPY_REFERENCE and op.has_reference else bundle.expected
    calls = with_repeats(bundle.calls, data)
    return Trial(op, case, data, calls, bundle.setup, bundle.longest, ranks, given, bundle.expected_from)


def _longest_axis(arguments: Arguments) -> int:
    return max(
        (max(value.shape, default=1) for value in arguments.values() if isinstance(value, np.ndarray)), default=1
    )


def _elements(arguments: Arguments) -> int:
    return sum(value.size for value in arguments.values() if isinstance(value, np.ndarray))
