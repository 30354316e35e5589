"""The trial of an inferred op's case. Its reference sees each input first, and shows which tensors are outputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from conformance.inputs.draw import Draw
from conformance.inputs.fitting import LONGEST_FLOAT16
from conformance.inputs.stream import Stream
from conformance.inputs.varying import varied_arguments
from conformance.model.argument import Argument, Role
from conformance.model.call import Arguments, Setup
from conformance.model.case import EXTREME, GIVEN, Case
from conformance.model.dtypes import FLOAT16, convert, is_float, same_bits
from conformance.model.errors import Overflowed, ReferenceCrashed, Rejected, UsageError
from conformance.model.example import Example
from conformance.model.memory import axis_orders
from conformance.model.op import Op
from conformance.model.pattern import EXAMPLE, GROWING, INTEGERS, LONGEST
from conformance.model.result import POISON, REUSE
from conformance.oracles.vetting import Answer, Query, Veto
from conformance.planning.settings import Settings
from conformance.planning.trial import InputSet, Trial, assembled_trial
from conformance.runner.varying.referee import Referee

# Up to these amounts of work, a case gets a third set of inputs, and a second one.
_SMALL_WORK, _LARGE_WORK = 1 << 10, 1 << 16
# A model's weights take seconds to calibrate, and the call before has shown the op new data.
_MOST_ELEMENTS_TWICE = 1 << 20
_LESS_HUGE = 0.125
# For one run of the reference. With floats, calibration makes about ten.
_MOST_SECONDS, _MOST_SECONDS_WITH_FLOATS = 0.5, 0.1
_PATIENCE_WITH_LONGEST = 5
_VETOED = "varied inputs were vetoed"


def inferred_trial(referee: Referee, case: Case, settings: Settings, read: Collection[str]) -> Trial:
    """Raises `Rejected` for a varied case that the reference does not take.

    `read` names the tensors that are known to be read, whatever this one call shows.
    """
    if GIVEN in case.tags:
        return _given_trial(referee, case, settings, read)
    try:
        return _varied_trial(referee, case, settings, scale=1.0)
    except Overflowed:
        if EXTREME not in case.tags:
            raise
    # A product of huge values may overflow where these still overflow an exponential.
    return _varied_trial(referee, case, settings, scale=_LESS_HUGE)


def integers_that_are_read(referee: Referee) -> set[str]:
    """Return the mutated integers and flags whose old values matter in some example. A port may read those in all."""
    op, read = referee.op, set[str]()
    for example in op.examples.values() if op.shown.overwritten and len(op.examples) > 1 else ():
        arguments = example.read()
        if names := [name for name in _not_floats(op.shown.overwritten, arguments) if name not in read]:
            read |= set(names) - referee.ask([Query(arguments, may_be_overwritten=names)])[0].overwritten
    return read


def is_idle(example: Example, answer: Answer) -> bool:
    """A device's kernel may do nothing with the tensors of a CPU, and raise no error."""
    mutated = example.captured.mutated if example.captured and not example.captured.was_on_host else ()
    return bool(mutated) and answer.veto is None and answer.dtypes.keys().isdisjoint(mutated)


def _given_trial(referee: Referee, case: Case, settings: Settings, read: Collection[str]) -> Trial:
    """An example is run whatever the reference makes of it, so that its failure is reported."""
    op, example = referee.op, referee.op.examples[case.id]
    sets = _given_sets(op, case)[: 1 if REUSE in settings.skipped_checks else None]
    queries = []
    for query in (_query(referee, case, arguments, settings) for arguments in sets):
        unread = [name for name in query.may_be_overwritten if name not in read]
        # Zeros that stay zeros may be a part of a state, which obeys rules that we do not know.
        constant = [name for name in _not_floats(unread, query.arguments) if len(np.unique(query.arguments[name])) < 2]
        queries.append(replace(query, may_be_overwritten=unread, if_changed=constant))
    answers = referee.ask(queries)
    if len(queries) > 1 and answers[0].veto is Veto.BREAKS_DOWN:  # the second set of inputs may be to blame
        answers = referee.ask(queries[:1])
    if is_idle(example, answers[0]):
        if referee.is_named:
            raise UsageError(f"the reference of {op.name} {Veto.IDLE.value}, so it seems to have no code for the CPU")
        answers = [Answer(Veto.IDLE)]
    is_vetoed = answers[0].veto not in (None, Veto.READS_OUTSIDE)
    inputs = [
        replace(_input_set(op, example, arguments, answer), is_example=not number, is_vetoed=is_vetoed)
        for number, (arguments, answer) in enumerate(zip(sets, answers, strict=False))
        if not number or not (answer.veto or is_vetoed or answer.unsteady.keys() - answers[0].unsteady.keys())
    ]
    return assembled_trial(_with_roles(op, answers[: len(inputs)]), case, inputs, example.setup, settings)


def _varied_trial(referee: Referee, case: Case, settings: Settings, scale: float) -> Trial:
    op, example = referee.op, referee.op.examples[_example_behind(referee.op, case)]
    sets = _varied_sets(referee, case, settings, scale)[: 1 if REUSE in settings.skipped_checks else None]
    seconds = (_MOST_SECONDS_WITH_FLOATS if op.takes_floats else _MOST_SECONDS) + 2 * op.shown.seconds
    if case.params.get(INTEGERS) == LONGEST:
        seconds *= _PATIENCE_WITH_LONGEST
    answers = referee.ask([replace(_query(referee, case, each, settings), most_seconds=seconds) for each in sets])
    vetoes = [_veto(referee, answer) for answer in answers]
    if veto := vetoes[0]:
        reason = f"{veto.value} {answers[0].error_type}" if veto is Veto.RAISES else veto.value
        kind = ReferenceCrashed if referee.has_fault(answers[0]) else Overflowed if veto is Veto.OVERFLOWS else Rejected
        raise kind(f"{_VETOED}, as the reference {reason}")
    kept = [number for number, veto in enumerate(vetoes) if not veto]
    inputs = [
        replace(
            _input_set(op, example, sets[number], answers[number]),
            is_vetoed=referee.has_fault(answers[number]),
            widening=_coarseness(op, sets[number], answers[number]),
        )
        for number in kept
    ]
    setup = Setup(layouts=axis_orders(example.setup.strides), on_host=example.setup.on_host)
    return assembled_trial(_with_roles(op, [answers[number] for number in kept]), case, inputs, setup, settings)


def _query(referee: Referee, case: Case, arguments: Arguments, settings: Settings) -> Query:
    op = referee.op
    return Query(
        arguments,
        returned_dtypes=op.shown.returned_dtypes.get(_example_behind(op, case), {}),
        may_be_overwritten=() if POISON in settings.skipped_checks else _present(op.shown.overwritten, arguments),
        may_be_unsteady=referee.is_kernel,
    )


def _input_set(op: Op, example: Example, arguments: Arguments, answer: Answer) -> InputSet:
    """The reference has shown the shapes of the results, so their upstream gradients can be made."""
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
    captured = op.examples[_example_behind(op, case)].captured if op.capture else None
    return captured.origin if captured else None


def _present(names: Sequence[str], arguments: Arguments) -> list[str]:
    return [name for name in names if isinstance(arguments.get(name), np.ndarray)]


def _not_floats(names: Sequence[str], arguments: Arguments) -> list[str]:
    return [name for name in _present(names, arguments) if not is_float(arguments[name].dtype)]


def _veto(referee: Referee, answer: Answer) -> Veto | None:
    """A kernel that is tested cannot get out of an input by going wrong on it."""
    op = referee.op
    is_unsteady = bool(answer.unsteady.keys() - op.shown.unsteady)
    if referee.is_tested and (referee.has_fault(answer) or answer.veto is Veto.READS_OUTSIDE):
        return None
    if answer.veto:
        return answer.veto
    if is_unsteady:
        return None if referee.is_tested and not op.is_built_in else Veto.UNSTEADY
    if answer.not_finite - op.shown.not_finite - op.shown.unsteady:
        return Veto.OVERFLOWS
    return None


def _coarseness(op: Op, arguments: Arguments, answer: Answer) -> float:
    """In a long sequence, each position's weight is subnormal in float16, and a kernel may round it to that."""
    if op.pattern is None or FLOAT16 not in answer.dtypes.values():
        return 1.0
    lengths = [name for name in op.pattern.lengths_of_tables if isinstance(arguments.get(name), np.ndarray)]
    longest = max((int(arguments[name].max(initial=0)) for name in lengths), default=0)
    return 1.0 if longest <= LONGEST_FLOAT16 else 2 * longest / LONGEST_FLOAT16


def _with_roles(op: Op, answers: Sequence[Answer]) -> Op:
    """The reference says which tensors these inputs change, and which results are arguments."""

    def with_role(tensor: Argument) -> Argument:
        if all(tensor.name in answer.overwritten for answer in answers):
            return replace(tensor, role=Role.OUT)
        return replace(tensor, role=Role.IN_OUT) if any(tensor.name in answer.dtypes for answer in answers) else tensor

    def with_alias(result: Argument) -> Argument:
        is_alike = all(answer.veto or answer.aliases.get(result.name) == result.alias_of for answer in answers)
        return result if is_alike else replace(result, alias_of=None)

    arguments = tuple(with_role(each) if each.is_tensor else each for each in op.arguments)
    return replace(op, arguments=arguments, returns=tuple(map(with_alias, op.returns)))


def _given_sets(op: Op, case: Case) -> list[Arguments]:
    """New data is the example before this one, where it has the same form. Else it is the floats, moved along."""
    ids = list(op.examples)
    example, position = op.examples[case.id], ids.index(case.id)
    arguments, before = example.read(), op.examples[ids[position - 1]]
    if example.captured and example.elements > _MOST_ELEMENTS_TWICE:
        return [arguments]
    is_alike = position and (before.elements, before.setup) == (example.elements, example.setup)
    if is_alike and _form(other := before.read()) == _form(arguments):
        return [arguments, other]
    moved, kept = {}, op.pattern.kept if op.pattern else ()
    for name, value in arguments.items():
        if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size > 1 and name not in kept:
            rolled = np.roll(value, 1)
            if not same_bits(rolled, value) and not _repeats_elements(value.shape, example.setup.strides.get(name)):
                moved[name] = rolled
    return [arguments, {**arguments, **moved}] if moved else [arguments]


def _repeats_elements(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    """As a broadcast tensor does, or a sliding window."""
    reach = 1
    for step, length in sorted(zip(map(abs, strides or ()), shape, strict=False)):
        if length > 1 and step < reach:
            return True
        reach += (length - 1) * step
    return False


def _form(arguments: Arguments) -> dict[str, object]:
    return {name: (value.shape, value.dtype) for name, value in arguments.items() if isinstance(value, np.ndarray)}


def _example_behind(op: Op, case: Case) -> str:
    return case.id if op.pattern is None or GIVEN in case.tags else op.pattern.example_ids[case.params.get(EXAMPLE, 0)]


def _number_of_sets(op: Op, case: Case) -> int:
    if case.work <= _SMALL_WORK and not op.takes_floats:
        return 3
    return 2 if case.work <= _LARGE_WORK or case.params.get(INTEGERS) == GROWING else 1


def _varied_sets(referee: Referee, case: Case, settings: Settings, scale: float) -> list[Arguments]:
    op, sets = referee.op, list[Arguments]()
    assert op.pattern is not None
    reason = None
    for number in range(_number_of_sets(op, case)):
        try:
            arguments = varied_arguments(op.pattern, Draw(op, case, settings.seed, number, 1), scale)
        except Rejected as error:
            reason = error
            continue
        for name in (name for name, form in op.pattern.integers.items() if form.is_threshold):
            flip = None if case.params.get(INTEGERS) == f"large:{name}" else referee.flip_of(arguments, name)
            if flip is not None:
                arguments[name] = np.full_like(arguments[name], flip - number % 2)
        sets.append(arguments)
    if not sets:
        raise Rejected(f"{_VETOED}, as {reason}")
    return sets
