"""The trial of an inferred op's case. Its reference sees each input first, and shows which tensors are outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.declaration.example_values import floats_in
from conformance.inputs.draw import Draw
from conformance.inputs.fitting import LONGEST_FLOAT16
from conformance.inputs.varying import varied_arguments
from conformance.model.argument import Argument, Role
from conformance.model.call import Arguments, Setup
from conformance.model.case import GIVEN, Case
from conformance.model.dtypes import FLOAT16, is_float
from conformance.model.errors import Vetoed
from conformance.model.op import Op
from conformance.model.pattern import EXAMPLE, GROWING, INTEGERS
from conformance.model.result import POISON, REUSE
from conformance.oracles.vetting import Answer, Query
from conformance.planning.settings import Settings
from conformance.planning.trial import InputSet, Trial, assembled_trial
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.words import VETOED

# Up to these amounts of work, a case gets a third set of inputs, and a second one.
_SMALL_WORK, _LARGE_WORK = 1 << 10, 1 << 16
# For one run of the reference. With floats, calibration makes about ten.
_MOST_SECONDS, _MOST_SECONDS_WITH_FLOATS = 0.5, 0.1


def is_varied(op: Op, case: Case) -> bool:
    return op.pattern is not None and case.path is None and GIVEN not in case.tags


def inferred_trial(referee: Referee, case: Case, settings: Settings) -> Trial:
    """Raises `Vetoed` for a varied case that the reference does not take."""
    op, is_given = referee.op, GIVEN in case.tags
    example = case.id if is_given else _example_behind(op, case)
    sets = _given_sets(op, case) if is_given else _varied_sets(referee, case, settings)
    sets = sets[:1] if REUSE in settings.skipped_checks else sets
    overwritten = () if POISON in settings.skipped_checks else op.shown.overwritten
    seconds = (_MOST_SECONDS_WITH_FLOATS if op.takes_floats else _MOST_SECONDS) + 2 * op.shown.seconds
    query = Query({}, op.shown.returned_dtypes.get(example, {}), overwritten, math.inf if is_given else seconds)
    answers = referee.ask([replace(query, arguments=each) for each in sets])
    vetoes = [_veto(op, answer, is_given) for answer in answers]
    if not is_given:
        vetoes = [
            veto or _too_long(op, case, arguments, answer)
            for veto, arguments, answer in zip(vetoes, sets, answers, strict=True)
        ]
    if vetoes[0] and not is_given:
        raise Vetoed(f"{VETOED}, as the reference {vetoes[0]}")
    # An example is run whatever the reference makes of it, so that its failure is reported.
    kept = [number for number, veto in enumerate(vetoes) if not number or not veto]
    answers = [answers[number] for number in kept]
    inputs = [InputSet(sets[number], output_dtypes=answer.dtypes) for number, answer in zip(kept, answers, strict=True)]
    return assembled_trial(_with_roles(op, answers), case, inputs, Setup(), settings)


def _veto(op: Op, answer: Answer, is_given: bool) -> str | None:
    if answer.veto or is_given:
        return answer.veto
    return "gives a value that is not finite" if answer.not_finite - op.shown.not_finite else None


def _too_long(op: Op, case: Case, arguments: Arguments, answer: Answer) -> str | None:
    """Huge values put all the weight on a few terms, so no length is too long for them."""
    assert op.pattern is not None
    if FLOAT16 not in answer.dtypes.values() or case.params.get("values") == "huge":
        return None
    for name in (form.filled_by[0] for form in op.pattern.integers.values() if form.filled_by):
        if arguments[name].max(initial=0) > max(LONGEST_FLOAT16, op.pattern.examples[0][name].max()):
            return "gives float16, which is too coarse for so long a sequence"
    return None


def _with_roles(op: Op, answers: Sequence[Answer]) -> Op:
    """A varied input may change a tensor that no example changes."""

    def with_role(tensor: Argument) -> Argument:
        if all(tensor.name in answer.overwritten for answer in answers):
            return replace(tensor, role=Role.OUT)
        return replace(tensor, role=Role.IN_OUT) if any(tensor.name in answer.dtypes for answer in answers) else tensor

    return replace(op, arguments=tuple(with_role(each) if each.is_tensor else each for each in op.arguments))


def _given_sets(op: Op, case: Case) -> list[Arguments]:
    """New data is the example before this one, where it has the same shapes. Else it is the floats, moved along."""
    ids = list(op.examples)
    example, position = op.examples[case.id], ids.index(case.id)
    if position and _form(op.examples[ids[position - 1]]) == _form(example):
        return [example, op.examples[ids[position - 1]]]
    moved, kept = {}, op.pattern.kept if op.pattern else ()
    for name, value in example.items():
        if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size > 1 and name not in kept:
            form = floats_in([value])
            if not (form.is_special or form.is_sorted or form.norm):
                moved[name] = np.roll(value, 1)
    return [example, {**example, **moved}] if moved else [example]


def _form(arguments: Arguments) -> dict[str, object]:
    return {name: (value.shape, value.dtype) for name, value in arguments.items() if isinstance(value, np.ndarray)}


def _example_behind(op: Op, case: Case) -> str:
    assert op.pattern is not None
    example = op.pattern.examples[case.params.get(EXAMPLE, 0)]
    return next(name for name, each in op.examples.items() if each is example)


def _varied_sets(referee: Referee, case: Case, settings: Settings) -> list[Arguments]:
    op, sets = referee.op, list[Arguments]()
    assert op.pattern is not None
    reason = None
    is_cheap = case.work <= _SMALL_WORK and not op.takes_floats
    for number in range(1 + is_cheap + (case.work <= _LARGE_WORK or case.params.get(INTEGERS) == GROWING)):
        try:
            arguments = varied_arguments(op.pattern, Draw(op, case, settings.seed, number, 1))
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
