"""How a shrunk failure differs from the call that is known to be valid, and the line that would rule it out."""

from collections.abc import Callable, Sequence

import numpy as np

from conformance.cases.space import Space
from conformance.session.planning.trial import Trial
from conformance.session.runner.steps import front_of, how_to_narrow, in_words, ruled_out_by
from conformance.session.runner.vetted_trials import example_behind
from conformance.spec.argument import Role
from conformance.spec.call import Arguments
from conformance.spec.domain import Domain
from conformance.spec.dtypes import same_bits
from conformance.spec.text import listed

_Fails = Callable[[Sequence[Arguments]], bool]


def departure(space: Space, trial: Trial, fails: _Fails) -> str:
    """Shrinking has undone every step that the failure does not need. `fails` tries other inputs for the case."""
    op, case = space.op, trial.case
    origin = "your example" if op.examples else "the usual call"
    if steps := space.steps_of(case):
        keep, domains = list[str](), dict[str, Domain]()
        for param in steps:
            entries, narrower = ruled_out_by(op, case, param)
            keep, domains = [*keep, *entries], domains | narrower
        changes = ", and ".join(in_words(space, case, param) for param in steps)
        return f"It differs from {origin} in that {changes}.\n{how_to_narrow(front_of(op), keep, domains)}"
    if not (op.examples and (names := _new_values_that_matter(trial, example_behind(op).read(), fails))):
        return f"It fails at the sizes of {origin} too, with other values."
    return f"It differs from {origin} only in the values of {listed(names)}.\n{how_to_narrow(front_of(op), names)}"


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
