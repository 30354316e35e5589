"""Trials whose inputs the reference sees first: given calls, and steps away from one.

It may reject a step. Where the signature is open, it also shows which tensors are outputs.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from conformance.cases.domains.listed import RowsOf
from conformance.cases.generate import generate, setup_for
from conformance.cases.poison import refilled
from conformance.cases.probing import kind_of
from conformance.cases.same_tensors import changing_scalar
from conformance.cases.stream import Stream
from conformance.judge.oracles.vetting import Answer, Query, Rejection
from conformance.session.planning.settings import Settings
from conformance.session.planning.trial import InputSet, Trial, assembled_trial, require_memory_for
from conformance.session.runner.ambiguity import depends_on_order, tied_elements
from conformance.session.runner.vetter import Vetter, same_results
from conformance.spec.argument import Argument, Role
from conformance.spec.call import Arguments, Fill
from conformance.spec.case import EMPTY, NONFINITE, USUAL, Case, is_edge_param
from conformance.spec.dtypes import convert, is_float, same_bits
from conformance.spec.errors import NoRoom, ReferenceCrashed, Rejected, UsageError, Withdrawn
from conformance.spec.example import Example
from conformance.spec.memory import axis_orders
from conformance.spec.op import Op
from conformance.spec.result import POISON, REUSE
from conformance.spec.text import first_line

# Up to these amounts of work, a case gets a third set of inputs, and a second one.
_SMALL_WORK, _LARGE_WORK = 1 << 10, 1 << 17
# A model's weights take seconds to calibrate, and the call before has shown the op new data.
_MOST_ELEMENTS_TWICE = 1 << 20
# A wrong index may lead many rows past a usual guard zone, to memory that happens to be the same in two runs.
_WIDE_GUARD_BYTES = 1 << 20


def integers_that_are_read(vetter: Vetter) -> set[str]:
    """Return the mutated integers and flags whose old values matter in some example. A port may read those in all."""
    op, read = vetter.op, set[str]()
    # Of the steps of a loop, one that changes each set of tensors will do.
    unlike = {
        each.behaviour if each.captured and each.captured.is_routine else name: each
        for name, each in op.examples.items()
    }
    for example in unlike.values() if op.shown.overwritten and len(op.examples) > 1 else ():
        arguments = example.read()
        if names := [name for name in _not_floats(op.shown.overwritten, arguments) if name not in read]:
            read |= set(names) - vetter.ask([Query(arguments, may_be_overwritten=names)])[0].overwritten
    return read


def is_idle(example: Example, answer: Answer) -> bool:
    """Return whether the captured call changed tensors on a device, and the reference changed none of them.

    A device's kernel may do nothing with the tensors of a CPU, and raise no error.
    """
    mutated = example.captured.mutated if example.captured and not example.captured.was_on_host else ()
    return bool(mutated) and answer.rejection is None and answer.dtypes.keys().isdisjoint(mutated)


def given_trial(vetter: Vetter, case: Case, settings: Settings, read: Collection[str]) -> Trial:
    """Return the trial of an example. It runs even if the reference rejects it, so that its failure is reported.

    `read` names the tensors that are known to be read, whatever this one call shows.
    """
    op, example = vetter.op, vetter.op.examples[case.id]
    sets = _given_sets(op, case)[: 1 if REUSE in settings.skipped_checks else None]
    queries = []
    for arguments in sets:
        query = Query(arguments, op.shown.returned_dtypes.get(case.id, {}), tries_other_guards=True)
        query = _with_outs(query, vetter, settings, read)
        # Zeros that stay zeros may be a part of a state, which obeys rules that we do not know.
        constant = [x for x in _not_floats(query.may_be_overwritten, arguments) if len(np.unique(arguments[x])) < 2]
        queries.append(replace(query, if_changed=constant))
    answers = vetter.ask(queries)
    if len(queries) > 1 and answers[0].rejection in (
        Rejection.BREAKS_DOWN,
        Rejection.HANGS,
    ):  # the second set of inputs may be to blame
        answers = vetter.ask(queries[:1])
    if is_idle(example, answers[0]):
        if vetter.is_named:
            raise UsageError(
                f"the reference of {op.name} {Rejection.IDLE.value}, so it seems to have no code for the CPU"
            )
        answers = [Answer(Rejection.IDLE)]
    is_rejected = answers[0].rejection not in (None, Rejection.READS_OUTSIDE)
    inputs = [
        replace(_input_set(op, example, arguments, answer), is_example=not number, is_rejected=is_rejected)
        for number, (arguments, answer) in enumerate(zip(sets, answers, strict=False))
        if not number or not (answer.rejection or is_rejected or answer.unsteady.keys() - answers[0].unsteady.keys())
    ]
    return assembled_trial(_with_roles(op, answers[: len(inputs)]), case, inputs, example.setup, settings)


def routine_trial(op: Op, case: Case, settings: Settings) -> Trial:
    """Return one plain call, just as the program made it. Nothing is asked of the reference in advance."""
    example = op.examples[case.id]
    assert example.captured is not None
    dtypes = {name: each.dtype for name, each in example.captured.read_outputs().items()} if op.returns else {}
    inputs = replace(_input_set(op, example, example.read(), Answer(dtypes=dtypes)), is_example=True)
    trial = assembled_trial(op, case, [inputs], example.setup, settings)
    return replace(trial, calls=trial.calls[:1])


def drawn_sets(op: Op, case: Case, settings: Settings) -> list[Arguments]:
    """Generate the sets of inputs of a step. Raises `Rejected` where its sizes leave a domain no values."""
    require_memory_for(op, case, settings)
    # Each call changes another share of the elements, and the reference may take only one of those.
    has_edge = any(is_edge_param(name) and value != USUAL for name, value in case.params.items())
    count = 1 if case.work > _LARGE_WORK else 3 if has_edge or case.work <= _SMALL_WORK else 2
    count = 2 if changing_scalar(case.params) else count
    sets, reason = list[Arguments](), None
    for number in range(1 if REUSE in settings.skipped_checks or case.edits else count):
        try:
            arguments = generate(op.forward if op.has_open_signature else op, case, settings.seed, number)
        except NoRoom as error:
            reason = str(error.__cause__)
            continue
        # A captured step of a scheduler may well have no tokens.
        if kind_of(case) != EMPTY and not op.inputs and (empty := _empty_input(op, arguments)):
            reason = f"{empty} would be empty"
        else:
            sets.append(arguments)
    if not sets:
        raise Rejected(f"no input can be made, as {reason}")
    return sets


def _empty_input(op: Op, arguments: Arguments) -> str | None:
    """Return an input that has no elements because its size follows from the data. Only a probe may be empty."""
    follows = (each for each in op.forward.tensors if each.role is Role.IN and op.measured.keys() & each.size_names)
    return next((each.name for each in follows if np.size(arguments[each.name]) == 0), None)


def vetted_trial(
    vetter: Vetter, case: Case, sets: Sequence[Arguments], settings: Settings, read: Collection[str], is_thorough: bool
) -> Trial:
    """Return the trial of those inputs that the reference takes. Raises `Rejected` if it takes none.

    `is_thorough` adds the costly questions. They can only excuse a failure, so they wait for one.
    """
    op = vetter.op
    example = example_behind(op) if op.has_open_signature else None
    # In some calls the reference may leave part of an output alone.
    shown = [refilled(op, each, Fill.ZEROS) if example else each for each in sets]
    queries = [replace(vetter.query(each), tries_other_guards=is_thorough or vetter.is_kernel) for each in shown]
    answers = vetter.ask([_with_outs(each, vetter, settings, read) for each in queries])
    rejections = [_rejection(vetter, case, answer) for answer in answers]
    if is_thorough and not vetter.is_tested:
        rejections = [
            rejection or _hidden_rejection(vetter, case, each)
            for rejection, each in zip(rejections, shown, strict=True)
        ]
    kept = [number for number, rejection in enumerate(rejections) if not rejection]
    if Rejection.HANGS in rejections:
        raise Withdrawn(
            f"the reference {Rejection.HANGS.value}. Raise the timeout, or state the rule that this input breaks"
        )
    if not kept:
        raise _as_rejected(vetter, answers[0], rejections[0])
    settled = _with_roles(op, [answers[number] for number in kept]) if example else op
    inputs = []
    for number in kept:
        arguments, answer = refilled(settled, shown[number], Fill.POISON), answers[number]
        made = _input_set(op, example, arguments, answer) if example else InputSet(arguments)
        tied = tied_elements(vetter, shown[number]) if is_thorough and not vetter.has_fault(answer) else {}
        inputs.append(replace(made, is_rejected=vetter.has_fault(answer), ambiguous=tied))
    setup = setup_for(op.forward if example else op, case)
    if example:
        setup = replace(
            setup, layouts=axis_orders(example.setup.strides) | dict(setup.layouts), on_host=example.setup.on_host
        )
    return assembled_trial(settled, case, inputs, setup, settings)


def _hidden_rejection(vetter: Vetter, case: Case, arguments: Arguments) -> Rejection | None:
    # A wrapper around native code may copy floats that are widened, and the copy has no guard zones.
    query = replace(vetter.query(arguments), is_quick=True, is_native=True)
    (native,) = vetter.ask([replace(query, tries_other_guards=True, least_guard_bytes=_WIDE_GUARD_BYTES)])
    if native.rejection is Rejection.READS_OUTSIDE or native.has_crashed:
        return native.rejection
    if not native.rejection and (layouts := setup_for(vetter.op.forward, case).layouts):
        (laid_out,) = vetter.ask([replace(query, layouts=layouts)])
        # To raise is not to misread.
        if laid_out.rejection is not Rejection.RAISES and not same_results(arguments, native, arguments, laid_out):
            return Rejection.MISREADS_LAYOUT
    # An `inputs` function makes no collision by chance. A scheduler serves its slots in order, and so must its kernel.
    return Rejection.DEPENDS_ON_ORDER if not vetter.op.inputs and depends_on_order(vetter, arguments) else None


def _as_rejected(vetter: Vetter, answer: Answer, rejection: Rejection | None) -> Rejected:
    assert rejection is not None
    details = {Rejection.RAISES: f"{rejection.value} {answer.error_type}", Rejection.STRAYS: first_line(answer.error)}
    if vetter.has_fault(answer):
        return ReferenceCrashed(f"the reference {details.get(rejection, rejection.value)}")
    return Rejected(f"the reference rejects it, as it {details.get(rejection, rejection.value)}")


def _with_outs(query: Query, vetter: Vetter, settings: Settings, read: Collection[str]) -> Query:
    outs = () if POISON in settings.skipped_checks else _present(vetter.op.shown.overwritten, query.arguments)
    return replace(
        query, may_be_overwritten=[each for each in outs if each not in read], may_be_unsteady=vetter.is_kernel
    )


def example_behind(op: Op) -> Example:
    """Return the given call that `around` describes."""
    return op.examples[op.usual_example or next(iter(op.examples))]


def _input_set(op: Op, example: Example, arguments: Arguments, answer: Answer) -> InputSet:
    """Return the input set, with the dtypes and the unsteady elements that the reference showed.

    It has shown the shapes of the results too, so their upstream gradients are made here.
    """
    upstream = {}
    for each in op.arguments if example.tracked else ():
        if (result := each.gradient_of or "") in answer.shapes and is_float(dtype := answer.dtypes[result]):
            upstream[each.name] = convert(Stream(each.name).signed_fractions(answer.shapes[result]), dtype)
    tracked = {each.name: arguments.get(each.gradient_of or "") for each in op.gradients if upstream}
    gradients = {name: each.dtype for name, each in tracked.items() if isinstance(each, np.ndarray)}
    left_open = dict.fromkeys(example.captured.left_open if example.captured else (), np.ones((), bool))
    return InputSet(
        {**arguments, **upstream},
        output_dtypes={**answer.dtypes, **gradients},
        unsteady={**answer.unsteady, **left_open},
    )


def origin_of(op: Op, case: Case) -> str | None:
    """Where the program made the call that a case is, or varies."""
    captured = op.examples.get(case.id, example_behind(op)).captured if op.capture else None
    return captured.origin if captured else None


def _present(names: Sequence[str], arguments: Arguments) -> list[str]:
    return [name for name in names if isinstance(arguments.get(name), np.ndarray)]


def _not_floats(names: Sequence[str], arguments: Arguments) -> list[str]:
    return [name for name in _present(names, arguments) if not is_float(arguments[name].dtype)]


def _rejection(vetter: Vetter, case: Case, answer: Answer) -> Rejection | None:
    """Return why an input is dropped, or None. A kernel under test cannot get out of one by going wrong on it."""
    op = vetter.op
    if vetter.is_tested and vetter.has_fault(answer):
        return None
    if not answer.rejection and answer.unsteady.keys() - op.shown.unsteady:
        return None if vetter.is_tested and not op.is_built_in else Rejection.UNSTEADY
    return answer.rejection if kind_of(case) in (EMPTY, NONFINITE) else vetter.with_rejection(answer).rejection


def _with_roles(op: Op, answers: Sequence[Answer]) -> Op:
    """Return the op with the roles that the reference showed: which tensors change, and which results are arguments."""

    def with_role(tensor: Argument) -> Argument:
        if all(tensor.name in answer.overwritten for answer in answers):
            return replace(tensor, role=Role.OUT)
        is_written = tensor.is_output or any(tensor.name in answer.dtypes for answer in answers)
        return replace(tensor, role=Role.IN_OUT) if is_written else tensor

    def with_alias(result: Argument) -> Argument:
        is_alike = all(answer.rejection or answer.aliases.get(result.name) == result.alias_of for answer in answers)
        return result if is_alike else replace(result, alias_of=None)

    arguments = tuple(with_role(each) if each.is_tensor else each for each in op.arguments)
    return replace(op, arguments=arguments, returns=tuple(map(with_alias, op.returns)))


def _given_sets(op: Op, case: Case) -> list[Arguments]:
    """Return an example's own inputs, and a second set with new data where there can be one.

    New data is the example before this one, if it has the same form. Else it is the floats, moved by one place.
    """
    ids = list(op.examples)
    example, position = op.examples[case.id], ids.index(case.id)
    arguments, before = example.read(), op.examples[ids[position - 1]]
    if example.captured and (example.captured.is_routine or example.elements > _MOST_ELEMENTS_TWICE):
        return [arguments]
    is_alike = position and (before.elements, before.setup) == (example.elements, example.setup)
    if is_alike and _form(other := before.read()) == _form(arguments):
        return [arguments, other]
    moved = {}
    for name, value in arguments.items():
        if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size > 1 and not _is_kept(op, name):
            rolled = np.roll(value, 1)
            if not same_bits(rolled, value) and not _repeats_elements(value.shape, example.setup.strides.get(name)):
                moved[name] = rolled
    return [arguments, {**arguments, **moved}] if moved else [arguments]


def _repeats_elements(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    """Return whether some elements share their memory, as in a broadcast tensor or a sliding window."""
    reach = 1
    for step, length in sorted(zip(map(abs, strides or ()), shape, strict=False)):
        if length > 1 and step < reach:
            return True
        reach += (length - 1) * step
    return False


def _form(arguments: Arguments) -> dict[str, object]:
    return {name: (value.shape, value.dtype) for name, value in arguments.items() if isinstance(value, np.ndarray)}


def _is_kept(op: Op, name: str) -> bool:
    return isinstance(op.domains.get(name), RowsOf)
