"""How a shrunk failure differs from the call that is known to be valid, and the line that would rule it out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from conformance.cases.generate import digest, generate
from conformance.cases.space import Space
from conformance.session.planning.trial import Trial
from conformance.session.runner.steps import front_of, how_to_narrow, in_words, ruled_out_by
from conformance.session.runner.vetted_trials import example_behind
from conformance.spec.argument import Role
from conformance.spec.call import Arguments
from conformance.spec.case import Case, edge_param
from conformance.spec.domain import Domain
from conformance.spec.dtypes import float_arrays, same_bits
from conformance.spec.errors import DefinitionError
from conformance.spec.op import Op
from conformance.spec.text import listed

_Fails = Callable[[Sequence[Arguments]], bool]


def departure(space: Space, trial: Trial, fails: _Fails, seed: int) -> str:
    """Say how a shrunk failure differs from the valid call, and how to rule it out.

    Shrinking has undone every step that the failure does not need. `fails` tries other inputs for the case.
    """
    op, origin = space.op, _origin(space.op)
    case = _without_idle_steps(space, trial, fails, seed)
    if words := steps_in_words(space, case, seed):
        return words
    if op.inputs or not (op.examples and (names := _new_values_that_matter(trial, example_behind(op).read(), fails))):
        return f"It fails at the sizes of {origin} too, with other values."
    return f"It differs from {origin} only in the values of {listed(names)}.\n{how_to_narrow(front_of(op), names)}"


def _without_idle_steps(space: Space, trial: Trial, fails: _Fails, seed: int) -> Case:
    """Return the case without the steps of float tensors that have no part in its failure.

    Each case has new values throughout. So shrinking keeps any step whose integers happen to show a rare fault.
    """
    op, case = space.op, trial.case
    sets: Sequence[Arguments] = [each.arguments for each in trial.inputs]
    for param in () if op.inputs or case.edits else space.steps_of(case):
        names = [each.name for each in op.forward.tensors if param in (edge_param(each.name), "values")]
        floats = [x for x in names if op.named[x].role is not Role.OUT and x in float_arrays(sets[0])]
        if not floats or (plain := space.case({**case.params, param: space.usual[param]})) is None:
            continue
        with suppress(DefinitionError):
            usual = generate(op.forward, plain, seed)
            changed = [{**each, **{name: usual[name] for name in floats}} for each in sets]
            fits = all(np.shape(usual[name]) == np.shape(each[name]) for each in sets for name in floats)
            if fits and fails(changed):
                case, sets = plain, changed
    return case


def steps_in_words(space: Space, case: Case, seed: int) -> str | None:
    op, steps, edited = space.op, space.steps_of(case), _edited_arguments(space.op, case, seed)
    variables = case.edits.variables if case.edits else ()
    if not (steps or edited or variables):
        return None
    keep, domains = list(edited), dict[str, Domain]()
    for param in steps:
        entries, narrower = ruled_out_by(op, case, param)
        keep, domains = [*keep, *entries], domains | narrower
    words = [*(in_words(space, case, param) for param in steps), *(f"{name}=1 is set" for name in variables)]
    changes = ", and ".join(words + [f"the search chose the values of {listed(edited)}"] * bool(edited))
    return f"It differs from {_origin(op)} in that {changes}.\n{how_to_narrow(front_of(op), keep, domains)}"


def _origin(op: Op) -> str:
    return "the captured call" if op.capture else "your example" if op.examples else "the usual call"


def _edited_arguments(op: Op, case: Case, seed: int) -> list[str]:
    if case.edits is None:
        return []
    plain = replace(case, edits=replace(case.edits, changes=()))
    with suppress(DefinitionError):
        before, after = (generate(op.forward, each, seed) for each in (plain, case))
        return [name for name in after if digest([{name: before[name]}]) != digest([{name: after[name]}])]
    return []


def _new_values_that_matter(trial: Trial, example: Arguments, fails: _Fails) -> list[str]:
    """Return few tensors that must have the example's values for the kernel to pass."""
    sets = [each.arguments for each in trial.inputs]
    read = [each.name for each in trial.op.forward.tensors if each.role is not Role.OUT]
    names = [name for name in read if isinstance(example.get(name), np.ndarray) and sets[0][name] is not None]
    names = [name for name in names if not all(same_bits(each[name], example[name]) for each in sets)]

    def passes_with(kept: Sequence[str]) -> bool:
        restored = [{**each, **{name: example[name] for name in kept}} for each in sets]
        fits = all(each[name].shape == example[name].shape for each in sets for name in names if name not in kept)
        return fits and not fails(restored)

    for name in list(names):
        if passes_with(others := [each for each in names if each != name]):
            names = others
    return names
