"""An op that works on a scheduler's state, inferred from many real calls.

Such a state cannot be invented. So each new input is a batch of whole slots from those calls.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformance.cases.domains.listed import OneOf
from conformance.cases.draw import Draw
from conformance.cases.states.joining import Ids, joined
from conformance.cases.states.rules import Rules
from conformance.judge.comparison.stated import are_close
from conformance.session.runner.slot_rules import slot_rules
from conformance.session.runner.vetter import Vetter
from conformance.spec.argument import Argument
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array, is_float
from conformance.spec.example import Example, spread_of
from conformance.spec.op import Op
from conformance.spec.sizes import Size

_SLOTS = "slots"
_FEWEST_CALLS, _MOST_CALLS, _MOST_ELEMENTS = 24, 500, 1 << 26
# With fewer tensors for each slot, the usual guesses find the rules, and try values that the program never had.
_TENSORS_OF_A_STATE, _IF_IT_WRITES_ONE = 6, 3
_MOST_SLOTS, _MOST_BATCH_ELEMENTS, _MOST_WORK_OF_A_SLOT = 1100, 1 << 24, 1 << 11
_CALLS_ASKED_ABOUT, _FEWEST_IDS, _SPARSE = 12, 2, 0.1


@dataclass(frozen=True)
class RealStates:
    """The op's `inputs` function. Each behaviour is as likely as any other, so a rare one comes to every slot."""

    rules: Rules
    ids: Sequence[Ids]
    calls: Sequence[Arguments]
    # The places of calls that can share a batch, by what they change.
    groups: Sequence[Sequence[Sequence[int]]]
    constants: frozenset[str]

    def __call__(self, draw: Draw) -> dict[str, Any]:
        (wanted,), source = draw.sizes(_SLOTS), draw["(real states)"]
        group = source.pick([group for group in self.groups for _ in group])
        places, count = list[int](), 0
        while count < wanted:
            places.append(source.pick(source.pick(group)))
            count += self.rules.slots_in(self.calls[places[-1]])
        calls = [self.calls[place] for place in sorted(places)]
        slots = source.shaped(count, dtype=np.int64).distinct(0, count - 1)[:wanted]
        made = joined(self.rules, calls, slots, self.ids)
        return {name: value for name, value in made.items() if name not in self.constants}


def op_on_real_states(vetter: Vetter) -> Op | None:
    """Return the op with inputs made of its calls' slots, or None unless those calls are many steps of a state."""
    op = vetter.op
    examples = _steps_of_one_form(op)
    if len(examples) < _FEWEST_CALLS:
        return None
    calls = [each.read() for each in examples.values()]
    if sum(isinstance(x, np.ndarray) and not is_float(x.dtype) for x in calls[0].values()) < _IF_IT_WRITES_ONE:
        return None
    vetter.learn_from(calls[0])
    asked = [each.read() for each in spread_of(examples, _CALLS_ASKED_ABOUT, _MOST_ELEMENTS).values()]
    if vetter.usual.rejection or not (rules := slot_rules(vetter, calls, asked)) or not _is_a_state(op, rules, calls):
        return None
    groups: dict[Hashable, dict[Hashable, list[int]]] = {}
    for place, (example, call) in enumerate(zip(examples.values(), calls, strict=True)):
        groups.setdefault(_what_a_batch_shares(rules, call), {}).setdefault(example.behaviour, []).append(place)
    ids = list(filter(None, (_as_ids(vetter, rules, each, asked) for each in _possible_ids(rules, calls))))
    scalars = [
        name for name, value in calls[0].items() if not isinstance(value, np.ndarray) and name not in rules.totals
    ]
    constants = frozenset(name for name in scalars if all(repr(x[name]) == repr(calls[0][name]) for x in calls))
    states = RealStates(rules, ids, calls, [list(group.values()) for group in groups.values()], constants)
    return replace(_declared(vetter, states), usual_example=next(iter(examples)))


def _steps_of_one_form(op: Op) -> dict[str, Example]:
    forms: dict[Hashable, dict[str, Example]] = {}
    for name, example in spread_of(op.examples, _MOST_CALLS, _MOST_ELEMENTS).items():
        forms.setdefault(tuple(map(_form, example.read().values())), {})[name] = example
    return max(forms.values(), key=len, default={})


def _form(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.ndim, value.dtype
    return type(value).__name__ if isinstance(value, int | float | str) else repr(value)


def _is_a_state(op: Op, rules: Rules, calls: Sequence[Arguments]) -> bool:
    own = {*rules.per_slot, *rules.lists, *rules.in_use, *(each.name for each in rules.segments)}
    integers = [op.named[name] for name in own if not is_float(calls[0][name].dtype)]
    return len(integers) >= (_IF_IT_WRITES_ONE if any(each.is_output for each in integers) else _TENSORS_OF_A_STATE)


def _what_a_batch_shares(rules: Rules, call: Arguments) -> Hashable:
    free = {*rules.totals, *rules.lists.values()}
    return tuple(x.shape[1:] if isinstance(x, np.ndarray) else repr(x) for name, x in call.items() if name not in free)


def _possible_ids(rules: Rules, calls: Sequence[Arguments]) -> Iterator[Ids]:
    """Yield the tensors whose values are distinct in every call, grouped where they take the same ones over time."""
    names = [
        name for name in (*rules.per_slot, *rules.lists, *rules.items, *rules.in_use) if name not in rules.slot_numbers
    ]
    names = [
        name for name in names if calls[0][name].dtype.kind in "iu" and all(name != x.name for x in rules.segments)
    ]
    used = {name: [rules.used(call, name).ravel() for call in calls] for name in names}
    values = {name: np.unique(np.concatenate([each[each >= 0] for each in used[name]])) for name in names}
    lowest = {name: low for name in names if (low := _lowest_id(used[name], calls[0][name].ndim)) is not None}
    left = list(lowest)
    while seeds := [name for name in left if np.mean([(x >= lowest[name]).sum() for x in used[name]]) >= _FEWEST_IDS]:
        group, ids = seeds[:1], values[seeds[0]]
        # Where ids are few among the numbers, a tensor that has most of them has them as ids, repeated or not.
        options = names if len(ids) < _SPARSE * ids[-1] else left
        while more := [name for name in options if name not in group and _overlap(values[name], ids, name in left)]:
            group, ids = (
                [*group, *more],
                np.unique(np.concatenate([ids, *(values[name] for name in more if name in left)])),
            )
        left = [name for name in left if name not in group]
        unused = max(int(values[name][-1]) for name in group) + 1
        yield Ids(group, max(lowest.get(name, 0) for name in group), unused)


def _lowest_id(arrays: Sequence[Array], rank: int) -> int | None:
    """Return 0 or 1, from which on each array's values are distinct, or else None. A table may be padded with 0."""
    for lowest in range(min(rank, 2)):
        if all(len(np.unique(ids := each[each >= lowest])) == len(ids) for each in arrays):
            return lowest
    return None


def _overlap(values: Array, ids: Array, is_distinct: bool) -> bool:
    return 2 * len(np.intersect1d(values, ids)) > (min(len(values), len(ids)) if is_distinct else len(ids))


def _as_ids(vetter: Vetter, rules: Rules, ids: Ids, calls: Sequence[Arguments]) -> Ids | None:
    """Return the ids, with any pools that they index, or None if they are no ids.

    Lengths may be distinct too. With other ids, and only with those, the results are the same but for the ids.
    """
    ruled = {*rules.per_slot, *rules.lists, *rules.in_use, *ids.tensors}
    pools: dict[int, list[str]] = {}
    for name, value in calls[0].items():
        if name not in ruled and isinstance(value, np.ndarray) and value.ndim and len(value) >= ids.unused:
            pools.setdefault(len(value), []).append(name)
    options = [ids, *(replace(ids, pools=names) for names in pools.values())]
    return next((x for x in options if all(_takes_other_ids(vetter, rules, x, call) for call in calls)), None)


def _takes_other_ids(vetter: Vetter, rules: Rules, ids: Ids, call: Arguments) -> bool:
    old, unused = ids.held_in(rules, call), len(call[ids.pools[0]]) if ids.pools else ids.unused
    if any(unused + _MOST_SLOTS * len(old) > np.iinfo(call[name].dtype).max for name in ids.tensors):
        return False
    grown = {name: np.concatenate([call[name], call[name][old[::-1]]]) for name in ids.pools}
    other = {**call, **ids.renumbered(call, old, unused), **grown}
    answers = vetter.run(call), vetter.run(other)
    if any(each.rejection for each in answers):
        return answers[0].rejection is not None
    one, two = {**call, **answers[0].outputs}, {**other, **answers[1].outputs}
    for name in {*answers[0].outputs, *answers[1].outputs}.difference(ids.pools):
        before, after = one.get(name), two.get(name)
        if before is None or after is None or before.shape != after.shape:
            return False
        if before.dtype.kind in "iu":
            moved = replace(ids, tensors=[name]).renumbered(one, old, unused)[name]
            after = np.where(after == moved, before, after)
        if not are_close(after, before):
            return False
    return True


def _declared(vetter: Vetter, states: RealStates) -> Op:
    op, rules, first = vetter.op, states.rules, states.calls[0]
    slots = rules.slots_in(first)
    elements = 1 + sum(first[name].size for name in (*rules.per_slot, *rules.items, *rules.lists)) // slots
    elements += (
        sum(first[name][:1].size * len(ids.held_in(rules, first)) for ids in states.ids for name in ids.pools) // slots
    )

    def declared(argument: Argument) -> Argument:
        value = first.get(argument.name)
        if not isinstance(value, np.ndarray):
            return replace(argument, scalar_type=type(value) if isinstance(value, int | float | str) else None)
        # Only vectors get a shape, so that a wide history does not count as work, and leave out the large batches.
        is_a_vector = argument.name in rules.per_slot and all(
            call[argument.name].shape[1:] == value.shape[1:] in ((), (1,)) for call in states.calls
        )
        return replace(
            argument, dtypes=(value.dtype,), shape=(_SLOTS, *map(str, value.shape[1:])) if is_a_vector else None
        )

    return replace(
        op,
        arguments=tuple(map(declared, op.forward.arguments)),
        returns=op.forward.returns,
        sizes={_SLOTS: Size(1, max(2 * slots, min(_MOST_SLOTS, _MOST_BATCH_ELEMENTS // elements)))},
        work=f"{_SLOTS} * {min(elements, _MOST_WORK_OF_A_SLOT)}",
        inputs=states,
        domains=dict(_scalars(vetter, first, states.constants)),
        around={_SLOTS: slots},
    )


def _scalars(vetter: Vetter, call: Arguments, constants: frozenset[str]) -> Iterator[tuple[str, OneOf]]:
    """Yield the domain of each constant scalar.

    A flag may be flipped. A number stays, as it may be a part of the state's rules.
    """
    for name, value in ((name, value) for name, value in call.items() if name in constants):
        can_flip = type(value) is bool and not vetter.run({**call, name: not value}).rejection
        yield name, OneOf(value, *[not value] * can_flip)
