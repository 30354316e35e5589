"""A run of steps is starved if too few of them were compared. It is then inconclusive."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from conformance.cases.domains.base import source_of
from conformance.cases.domains.listed import Equals, OneOf
from conformance.cases.space import Space
from conformance.files.recording import VariedCase
from conformance.session.runner.steps import Front, front_of, how_to_narrow, ruled_out_by
from conformance.spec.case import Case
from conformance.spec.text import counted

_MOST_BLAMED = 4
_TRUST_REFUSALS = "If the kernel's own checks state what is valid, pass trust_refusals=True."


@dataclass(frozen=True)
class VariedPart:
    """The cases that change one parameter."""

    place: str
    cases: frozenset[str]
    keep: Sequence[str]
    must_change: bool


@dataclass(frozen=True)
class Steps:
    """What one subject is planned to try."""

    cases: frozenset[str]
    steps: Sequence[VariedPart]
    drawn: Sequence[str]  # the arguments whose values are new even in a case with no step
    front: Front
    can_learn_refusals: bool = False


def steps_of(space: Space, cases: Sequence[Case]) -> Steps:
    op = space.op
    open_sizes = [name for name, size in space.sizes.items() if len(size.only) != 1 and size.min != size.max]
    by_param: dict[str, list[Case]] = {name: [] for name in open_sizes}
    for case in cases:
        for param in space.steps_of(case):
            by_param.setdefault(param, []).append(case)
    steps = []
    for param, own in by_param.items():
        keep, domains = ruled_out_by(op, own[0] if own else cases[0], param)
        if places := [*keep, *domains]:
            steps.append(VariedPart(places[0], frozenset(case.id for case in own), places, param in open_sizes))
    integers = [each.name for each in op.tensors if any(dtype.kind in "iu" for dtype in each.dtypes)]
    drawn = [name for name in integers or op.domains if not isinstance(op.domains.get(name), Equals | OneOf | None)]
    can_learn_refusals = front_of(op) is Front.CHECK and not op.shown.includes_refusals
    return Steps(frozenset(case.id for case in cases), steps, drawn, front_of(op), can_learn_refusals)


def recorded_steps(cases: Sequence[VariedCase]) -> Steps:
    places = dict.fromkeys(place for case in cases for place in case.changes)
    steps = [VariedPart(x, frozenset(case.id for case in cases if x in case.changes), [x], True) for x in places]
    return Steps(frozenset(case.id for case in cases), steps, [], Front.NOWHERE_YET)


def starvation(
    planned: Steps, compared: Collection[str], skips: Mapping[str, str], is_whole: bool, refused: Collection[str] = ()
) -> Iterator[str]:
    """Yield a message if too few varied cases were compared, or none that changes some size.

    `skips` gives the reason for each case that did not run, and `refused` names those that the kernel refused.
    With `is_whole`, no case was left to another run.
    """
    taken, skipped = planned.cases & set(compared), planned.cases & skips.keys()

    def advice(cases: Collection[str], keep: Sequence[str]) -> str:
        reasons = Counter(skips[case] for case in cases if case in skips).most_common(1)
        cause = f"Most often, {reasons[0][0]}. " if reasons else ""
        if planned.can_learn_refusals and 2 * sum(case in refused for case in cases) > len(cases):
            # To fix every size that it has refused would leave little to test.
            return f"{cause}{_TRUST_REFUSALS} To test less instead, pass keep={source_of(list(dict.fromkeys(keep)))}."
        return cause + how_to_narrow(planned.front, keep)

    if len(skipped) > len(taken):
        starved = [each for each in planned.steps if len(each.cases & skipped) > 2 * len(each.cases & taken)]
        # If a case with no step is turned down, new values are enough for that.
        plain = planned.cases.difference(*(each.cases for each in planned.steps))
        are_steps_to_blame = taken and not (planned.drawn and plain and plain <= skipped)
        starved.sort(key=lambda each: -len(each.cases & skipped))
        worst = starved[:_MOST_BLAMED] if are_steps_to_blame else []
        names = list(dict.fromkeys(each.place for each in worst)) or planned.drawn
        share = f"only {len(taken):,} of {counted(len(taken) + len(skipped), 'varied case')} were compared"
        keep = [entry for each in worst for entry in each.keep] or planned.drawn
        yield f"{share}, because of the changes to {', '.join(names) or 'its inputs'}. {advice(skipped, keep)}"
    elif is_whole and (stuck := [each for each in planned.steps if each.must_change and not each.cases & taken]):
        names, cases = [each.place for each in stuck], [case for each in stuck for case in each.cases]
        yield f"no case that changes {', '.join(names)} was compared. {advice(cases, names)}"
