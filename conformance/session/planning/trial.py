"""A case made concrete: its sets of inputs, and the sequence of calls that tries them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from conformance.cases.binding import bind_sizes, conform, conform_outputs
from conformance.cases.draws import reseeded
from conformance.cases.generate import bytes_needed, digest, generate, setup_for
from conformance.cases.giant import tiled_bytes
from conformance.cases.poison import refilled
from conformance.files.bundle import is_bundle, read_bundle
from conformance.files.examples import inferred_op
from conformance.files.files import in_mebibytes
from conformance.files.tensors import read_call
from conformance.session.planning.settings import COPIES_IN_MEMORY, Settings
from conformance.spec.argument import Argument, Role
from conformance.spec.call import Arguments, Call, Fill, Outputs, Purpose, Setup
from conformance.spec.case import ADDED, RECORDED, Case
from conformance.spec.dtypes import Array, DType
from conformance.spec.errors import UsageError
from conformance.spec.op import Op
from conformance.spec.result import POISON, REPEAT, REUSE

# Small cases get a third set of inputs and more repeats, because those cost them almost nothing.
_SMALL_WORK = 1 << 15
_LARGE_WORK = 1 << 21
_REPEATS = 2
# A rare race needs many calls to show again. A replay repeats this many elements' worth, within bounds.
_REPLAY_ELEMENTS, _MOST_REPLAY_REPEATS = 1 << 21, 100


@dataclass(frozen=True, eq=False)
class InputSet:
    arguments: Arguments
    # For inputs that were read and not generated: the file or bundle, and which of its sets this is.
    path: Path | None = None
    number: int = 0
    output_dtypes: Mapping[str, DType] = field(
        default_factory=dict
    )  # for an open signature, as its reference showed them
    is_example: bool = False  # exactly as it was given
    is_rejected: bool = False  # the vetting kernel broke down on it, or did not run
    unsteady: Outputs = field(default_factory=dict)  # by output of a captured op, the elements that it does not define
    ambiguous: Outputs = field(default_factory=dict)  # by output, the elements that depend on how a tie is broken


@dataclass(frozen=True, eq=False)
class Trial:
    op: Op
    case: Case
    inputs: Sequence[InputSet]
    calls: Sequence[Call]
    setup: Setup
    sum_length: int  # the most terms that a sum can have
    ranks: int = 1
    is_timed: bool = False

    @cached_property
    def digest(self) -> str:
        return self.digest_of(0)

    def digest_of(self, input_set: int) -> str:
        return digest([self.inputs[input_set].arguments, self.setup.environment])

    def present(self, tensors: Sequence[Argument], input_set: int = 0) -> list[Argument]:
        """Return the tensors that are not None in this case."""
        arguments = self.inputs[input_set].arguments
        return [
            each for each in tensors if each.role is Role.RETURNED or isinstance(arguments.get(each.name), np.ndarray)
        ]

    def arguments_for(self, call: Call, rank: int) -> Arguments:
        return refilled(self.op, self.op.arguments_of_rank(self.inputs[call.input_set].arguments, rank), call.fill)

    def has_declared_form(self, output: Argument, array: Array, input_set: int) -> bool:
        if self.op.has_open_signature:
            return True
        arguments = self.inputs[input_set].arguments
        shape = output.shape_for(bind_sizes(self.op, arguments))
        return array.dtype == self.op.output_dtype(output, arguments) and shape in (None, array.shape)


def make_trial(op: Op, case: Case, settings: Settings) -> Trial:
    if case.path is not None:
        read = _from_bundle if is_bundle(case.path) else _from_file
        return read(op, case, case.path, settings)
    ranks = settings.ranks_for(op)
    require_memory_for(op, case, settings)
    sets = 3 if case.work <= _SMALL_WORK else 2
    if REUSE in settings.skipped_checks or case.edits:
        sets = 1
    inputs = [InputSet(generate(op, case, settings.seed, number, ranks)) for number in range(sets)]
    return assembled_trial(op, case, inputs, setup_for(op, case), settings)


def require_memory_for(op: Op, case: Case, settings: Settings) -> None:
    _require_memory(case, bytes_needed(op, case, settings.ranks_for(op)) * COPIES_IN_MEMORY, settings.memory_limit)


def assembled_trial(op: Op, case: Case, inputs: Sequence[InputSet], setup: Setup, settings: Settings) -> Trial:
    sizes = [case.params.get(name, 1) for name in (*op.sizes, *op.derived)]
    sizes += [_longest_axis(each.arguments) for each in (inputs if op.measured else inputs[:1])]
    repeats = _REPEATS if case.work <= _LARGE_WORK and ADDED not in case.tags else 0
    trial = Trial(
        op=op,
        case=case,
        inputs=inputs,
        calls=plan_calls(op, len(inputs), repeats, settings.skipped_checks),
        setup=setup,
        sum_length=max(sizes),
        ranks=settings.ranks_for(op),
    )
    return _with_other_seeds(trial)


def _with_other_seeds(trial: Trial) -> Trial:
    others = [
        replace(trial.inputs[0], arguments=each) for each in reseeded(trial.op, trial.case, trial.inputs[0].arguments)
    ]
    calls = [Call(len(trial.inputs) + number, Purpose.OTHER_SEED, trial.calls[0].fill) for number in range(len(others))]
    return replace(trial, inputs=[*trial.inputs, *others], calls=[*trial.calls, *calls]) if others else trial


def plan_calls(op: Op, sets: int, repeats: int, skipped_checks: Collection[str] = ()) -> list[Call]:
    """Return the sequence of calls for a trial with this many sets of inputs.

    New data in the same buffers shows stale values, and new data in new buffers shows stale pointers.
    """
    first, second = (Fill.ZEROS, Fill.ZEROS) if POISON in skipped_checks else (Fill.AS_GIVEN, Fill.OTHER_POISON)
    calls = [Call(0, Purpose.FIRST, first)]
    if sets > 1:
        calls += [Call(1, Purpose.SAME_BUFFERS, second), Call(2 % sets, Purpose.NEW_BUFFERS, first)]
    if first is not second and any(tensor.role is Role.OUT for tensor in op.tensors):
        if repeats or sets == 1:
            calls.append(Call(0, Purpose.OTHER_POISON, Fill.OTHER_POISON))
        if sets == 1:
            # Stored inputs come with starting values of their own, so they need both poisons.
            calls.append(Call(0, Purpose.OTHER_POISON, Fill.POISON))
    if REPEAT not in skipped_checks:
        calls += [Call(0, Purpose.REPEAT, first)] * repeats
    return calls


def with_first_inputs_only(trial: Trial, settings: Settings) -> Trial:
    return assembled_trial(trial.op, trial.case, trial.inputs[:1], trial.setup, settings)


def one_call_each(trial: Trial) -> list[Call]:
    return [Call(number, Purpose.NEW_BUFFERS if number else Purpose.FIRST) for number in range(len(trial.inputs))]


def for_timing(trial: Trial) -> Trial:
    sets = dict.fromkeys(call.input_set for call in trial.calls if call.purpose is not Purpose.OTHER_SEED)
    calls = [Call(number, purpose) for number in sets for purpose in (Purpose.FIRST, Purpose.REPEAT)]
    return replace(trial, calls=calls, is_timed=True)


def with_repeats(calls: Sequence[Call], inputs: Sequence[InputSet]) -> list[Call]:
    last = calls[-1]
    if last.purpose is Purpose.GIANT:
        return list(calls)
    elements = sum(array.size for array in _arrays(inputs[last.input_set].arguments))
    repeats = min(1 + _REPLAY_ELEMENTS // (1 + elements), _MOST_REPLAY_REPEATS)
    return [*calls, *[Call(last.input_set, Purpose.REPEAT, last.fill)] * repeats]


def outputs_in_file(trial: Trial, most_bytes: int) -> Outputs:
    """The expected outputs that the trial's input file holds, if any."""
    (inputs,) = trial.inputs
    assert inputs.path is not None
    outputs = read_call(inputs.path, most_bytes)[1]
    try:
        return conform_outputs(trial.op, outputs, inputs.arguments, trial.ranks)
    except UsageError as error:
        raise UsageError(f"{inputs.path}: {error}") from None


def _require_memory(case: Case, needed: int, most_bytes: int) -> None:
    if needed > most_bytes:
        limit = in_mebibytes(most_bytes)
        raise UsageError(f"case {case.id} would need about {in_mebibytes(needed)}, past the memory limit of {limit}")


def _from_file(op: Op, case: Case, path: Path, settings: Settings) -> Trial:
    ranks = settings.ranks_for(op)
    arguments, layouts = _conformed(op, read_call(path, settings.most_input_bytes)[0], ranks, path)
    return Trial(
        op=op,
        case=case,
        inputs=[InputSet(arguments, path)],
        calls=plan_calls(op, 1, _REPEATS, settings.skipped_checks),
        setup=Setup(layouts, {name: op.choices[name][0] for name in op.environment}),
        sum_length=_longest_axis(arguments),
        ranks=ranks,
    )


def _from_bundle(op: Op, case: Case, path: Path, settings: Settings) -> Trial:
    bundle, ranks = read_bundle(path, settings.memory_limit), settings.ranks_for(op)
    if bundle.origin.op != op.name:
        raise UsageError(f"{path} is a bundle of {bundle.origin.op}, not of {op.name}")
    sets = [each if op.has_open_signature else _conformed(op, each, ranks, path)[0] for each in bundle.inputs]
    inputs = [InputSet(arguments, path, number) for number, arguments in enumerate(sets)]
    if bundle.setup.tiling:
        _require_memory(case, tiled_bytes(op, sets[0], bundle.setup.tiling), settings.giant_memory_limit)
    if RECORDED in case.tags:
        # Its inputs may have outputs that no captured call has.
        stored = inferred_op(op.name, bundle.origin.signature)
        op = replace(op, arguments=stored.arguments, returns=stored.returns)
    return Trial(
        op=op,
        case=case,
        inputs=inputs,
        calls=bundle.calls if RECORDED in case.tags else with_repeats(bundle.calls, inputs),
        setup=bundle.setup,
        sum_length=bundle.sum_length,
        ranks=ranks,
    )


def _conformed(op: Op, given: Arguments, ranks: int, path: Path) -> tuple[Arguments, dict[str, str]]:
    try:
        # The bundle of a probe case may have a size of zero.
        return conform(op, given, ranks, may_be_empty=is_bundle(path))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _arrays(arguments: Arguments) -> list[Array]:
    return [value for value in arguments.values() if isinstance(value, np.ndarray)]


def _longest_axis(arguments: Arguments) -> int:
    return max((length for array in _arrays(arguments) for length in array.shape), default=1)
