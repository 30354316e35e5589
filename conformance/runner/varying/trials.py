"""The trial of an inferred op's case. Its reference sees each input first, and shows which tensors are outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.declaration.example_floats import floats_in
from conformance.inputs.draw import Draw
from conformance.inputs.fitting import LONGEST_FLOAT16
from conformance.inputs.varying import varied_arguments
from conformance.model.argument import Argument, Role
from conformance.model.call import Arguments, Setup
from conformance.model.case import EXTREME, GIVEN, Case
from conformance.model.dtypes import FLOAT16, is_float
from conformance.model.errors import Vetoed
from conformance.model.op import Op
from conformance.model.pattern import EXAMPLE, GROWING, INTEGERS, LONGEST
from conformance.model.result import POISON, REUSE
from conformance.oracles.vetting import READS_OUTSIDE, Answer, Query
from conformance.planning.settings import Settings
from conformance.planning.trial import InputSet, Trial, assembled_trial
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.words import VETOED

# Up to these amounts of work, a case gets a third set of inputs, and a second one.
_SMALL_WORK, _LARGE_WORK = 1 << 10, 1 << 16
# A model's weights take seconds to calibrate, and the call before has shown the op new data.
_MOST_ELEMENTS_TWICE = 1 << 20
_NOT_FINITE, _LESS_HUGE = "not finite", 0.125
# For one run of the reference. With floats, calibration makes about ten.
_MOST_SECONDS, _MOST_SECONDS_WITH_FLOATS = 0.5, 0.1
_PATIENCE_WITH_LONGEST = 5


def is_varied(op: Op, case: Case) -> bool:
    return op.pattern is not None and case.path is None and GIVEN not in case.tags


def inferred_trial(referee: Referee, case: Case, settings: Settings) -> Trial:
    """Raises `Vetoed` for a varied case that the reference does not take."""
    try:
        return _vetted_trial(referee, case, settings, scale=1.0)
    except Vetoed as error:
        if EXTREME not in case.tags or _NOT_FINITE not in str(error):
            raise
    # A product of huge values may overflow where these still overflow an exponential.
    return _vetted_trial(referee, case, settings, scale=_LESS_HUGE)


def _vetted_trial(referee: Referee, case: Case, settings: Settings, scale: float) -> Trial:
    op, is_given = referee.op, GIVEN in case.tags
    example_id = _example_behind(op, case)
    example = op.examples[example_id]
    sets = _given_sets(op, case) if is_given else _varied_sets(referee, case, settings, scale)
    if REUSE in settings.skipped_checks:
        sets = sets[:1]
    seconds = (_MOST_SECONDS_WITH_FLOATS if op.takes_floats else _MOST_SECONDS) + 2 * op.shown.seconds
    if case.params.get(INTEGERS) == LONGEST:
        seconds *= _PATIENCE_WITH_LONGEST
    queries = [
        Query(
            arguments,
            returned_dtypes=op.shown.returned_dtypes.get(example_id, {}),
            may_be_overwritten=() if POISON in settings.skipped_checks else _present(op.shown.overwritten, arguments),
            most_seconds=math.inf if is_given else seconds,
            may_be_unsteady=op.capture is not None,
        )
        for arguments in sets
    ]
    answers = referee.ask(queries)
    vetoes = [answer.veto if is_given else _veto(op, answer) for answer in answers]
    if vetoes[0] and not is_given:
        raise Vetoed(f"{VETOED}, as the reference {vetoes[0]}")
    # An example is run whatever the reference makes of it, so that its failure is reported.
    is_vetoed = vetoes[0] not in (None, READS_OUTSIDE)
    kept = [0, *(number for number, veto in enumerate(vetoes) if number and not veto and not is_vetoed)]
    left_open = dict.fromkeys(example.captured.left_open if example.captured else (), np.ones((), bool))
    inputs = [
        InputSet(
            sets[number],
            output_dtypes=answers[number].dtypes,
            is_example=is_given and not number,
            is_vetoed=is_vetoed,
            widening=1.0 if is_given else _coarseness(op, sets[number], answers[number]),
            unsteady={**answers[number].unsteady, **left_open},
        )
        for number in kept
    ]
    setup = example.setup if is_given else Setup(on_host=example.setup.on_host)
    return assembled_trial(_with_roles(op, [answers[number] for number in kept]), case, inputs, setup, settings)


def origin_of(op: Op, case: Case) -> str | None:
    """Where the program made the call that a case is, or varies."""
    captured = op.examples[_example_behind(op, case)].captured if op.capture else None
    return captured.origin if captured else None


def _present(names: Sequence[str], arguments: Arguments) -> list[str]:
    return [name for name in names if isinstance(arguments.get(name), np.ndarray)]


def _veto(op: Op, answer: Answer) -> str | None:
    if answer.veto:
        return answer.veto
    if answer.unsteady.keys() - op.shown.unsteady:
        return "gives other values each time"
    if answer.not_finite - op.shown.not_finite - op.shown.unsteady:
        return f"gives a value that is {_NOT_FINITE}"
    return None


def _coarseness(op: Op, arguments: Arguments, answer: Answer) -> float:
    """In a long sequence, each position's weight is subnormal in float16, and a kernel may round it to that."""
    if op.pattern is None or FLOAT16 not in answer.dtypes.values():
        return 1.0
    lengths = [name for name in op.pattern.lengths_of_tables if isinstance(arguments.get(name), np.ndarray)]
    longest = max((int(arguments[name].max(initial=0)) for name in lengths), default=0)
    return 1.0 if longest <= LONGEST_FLOAT16 else 2 * longest / LONGEST_FLOAT16


def _with_roles(op: Op, answers: Sequence[Answer]) -> Op:
    """A varied input may change a tensor that no example changes."""

    def with_role(tensor: Argument) -> Argument:
        if all(tensor.name in answer.overwritten for answer in answers):
            return replace(tensor, role=Role.OUT)
        return replace(tensor, role=Role.IN_OUT) if any(tensor.name in answer.dtypes for answer in answers) else tensor

    return replace(op, arguments=tuple(with_role(each) if each.is_tensor else each for each in op.arguments))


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
            form = floats_in([value])
            is_plain = not (form.is_special or form.is_sorted or form.norm)
            if is_plain and not _repeats_elements(value.shape, example.setup.strides.get(name)):
                moved[name] = np.roll(value, 1)
    return [arguments, {**arguments, **moved}] if moved else [arguments]


def _repeats_elements(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    """As a broadcast tensor does, or a sliding window."""
    reach = 1
    for step, length in sorted(zip(strides or (), shape, strict=False)):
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
        except Vetoed as error:
            reason = error
            continue
        for name in (name for name, form in op.pattern.integers.items() if form.is_threshold):
            flip = None if case.params.get(INTEGERS) == f"large:{name}" else referee.flip_of(arguments, name)
            if flip is not None:
                arguments[name] = np.full_like(arguments[name], flip - number % 2)
        sets.append(arguments)
    if not sets:
        raise Vetoed(f"{VETOED}, as {reason}")
    return sets
