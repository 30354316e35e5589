"""One call that is made of some slots of other calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.cases.states.rules import Rules
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array
from conformance.spec.expressions import ceil_div


@dataclass(frozen=True)
class Ids:
    """Tensors that hold one kind of id, such as blocks. Two calls must not bring the same one."""

    tensors: Sequence[str]
    lowest: int  # anything below is padding
    unused: int  # this id, and those above, are in no call
    pools: Sequence[str] = ()  # these have a row for each id

    def held_in(self, rules: Rules, call: Arguments) -> Array:
        values = np.unique(np.concatenate([rules.used(call, name).ravel().astype(np.int64) for name in self.tensors]))
        return values[values >= self.lowest]

    def renumbered(self, call: Arguments, old: Array, first_new: int) -> dict[str, Array]:
        """Return the tensors with new numbers for the sorted ids `old`, of which the last becomes `first_new`.

        That reverses their order, so a number whose size matters does not stay valid.
        """
        changed = {}
        for name in self.tensors:
            changed[name], is_old = call[name].copy(), np.isin(call[name], old)
            changed[name][is_old] = first_new + len(old) - 1 - np.searchsorted(old, call[name][is_old])
        return changed


def joined(rules: Rules, calls: Sequence[Arguments], slots: Array, ids: Sequence[Ids] = ()) -> dict[str, Any]:
    """Return one call that is made of the chosen `slots`.

    `slots` counts through the slots of all the calls. What belongs to the whole batch comes from the last call.
    """
    calls, pools = _with_ids_apart(rules, calls, ids)
    counts = [rules.slots_in(call) for call in calls]
    starts, made = np.cumsum([0, *counts]), {**calls[-1], **pools}
    for name in rules.in_use:
        is_in_use = np.concatenate(
            [np.arange(count) < len(call[name]) for call, count in zip(calls, counts, strict=True)]
        )
        slots = slots[np.argsort(~is_in_use[slots], kind="stable")]
        made[name] = _together(calls, name)[(np.cumsum(is_in_use) - 1)[slots[is_in_use[slots]]]]
    made |= {name: _together(calls, name)[slots] for name in rules.per_slot}
    lengths = {
        each: np.concatenate([each.lengths(x) for x in calls]) for each in {*rules.segments, *rules.items.values()}
    }
    for each in rules.segments:
        made[each.name] = _like(calls[-1][each.name], each.values(lengths[each][slots]))
    places = np.full(starts[-1], -1)
    places[slots] = np.arange(len(slots))
    for name in (*rules.items, *rules.lists):
        parts = [rules.used(call, name) for call in calls]
        if name in rules.slot_numbers:
            parts = [_like(part, places[start + part.ravel()]) for part, start in zip(parts, starts, strict=False)]
        used, room = np.concatenate(parts), sum(len(call[name]) for call in calls)
        if name in rules.items:
            used = used[rows_of_slots(lengths[rules.items[name]], slots)]
        elif name in rules.slot_numbers:
            used = used[used.ravel() >= 0]
        if name in rules.items or name in rules.slot_numbers:
            room = ceil_div(room * len(slots), starts[-1])
        if name in rules.lists:
            made[rules.lists[name]] = _like(calls[-1][rules.lists[name]], len(used))
        made[name] = _with_spare_rows(
            used, [x[name][len(y) :] for x, y in zip(calls, parts, strict=True)], room, name in rules.lists
        )
    made |= {name: _like(made[name], np.arange(len(slots))) for name in rules.slot_numbers if name in rules.per_slot}
    return made | {name: _like(made[name], total.of(made)) for name, total in rules.totals.items()}


def _with_ids_apart(
    rules: Rules, calls: Sequence[Arguments], kinds: Sequence[Ids]
) -> tuple[list[Arguments], Mapping[str, Array]]:
    """Return the calls with no id in common, and their pools.

    Only an id that a later call has too gets a new number. A pool gets a new row for it.
    """
    apart, pools = list(calls), dict[str, Array]()
    for ids in kinds:
        taken = ids.held_in(rules, calls[-1])
        pools |= {name: calls[-1][name].copy() for name in ids.pools}
        unused = len(calls[-1][ids.pools[0]]) if ids.pools else ids.unused
        for place, call in enumerate(calls[:-1]):
            # In a pool, the row of an id that is free in the last call holds something else.
            own = ids.held_in(rules, call)
            repeated = own if ids.pools else np.intersect1d(own, taken)
            apart[place] = {**apart[place], **ids.renumbered(apart[place], repeated, unused)}
            pools |= {name: np.concatenate([pools[name], call[name][repeated[::-1]]]) for name in ids.pools}
            taken, unused = np.union1d(taken, own), unused + len(repeated)
    return apart, pools


def _together(calls: Sequence[Arguments], name: str) -> Array:
    return np.concatenate([call[name] for call in calls])


def rows_of_slots(lengths: Array, slots: Array) -> Array:
    """Return the row numbers of the chosen `slots`, in a tensor that has `lengths[i]` rows for slot `i`."""
    taken = lengths[slots]
    shifts = (np.cumsum(lengths) - lengths)[slots] - (np.cumsum(taken) - taken)
    return np.asarray(np.repeat(shifts, taken) + np.arange(taken.sum()))


def _with_spare_rows(used: Array, spare: Sequence[Array], room: int, is_a_list: bool) -> Array:
    """Return the used rows, filled up to `room`. Rows are spare only in a list, or where the calls had some."""
    rows = np.concatenate(spare)
    if not len(rows) and not is_a_list:
        return used
    filling = rows if len(rows) else np.full((1, *used.shape[1:]), -1).astype(used.dtype)
    return np.concatenate([used, np.resize(filling, (max(room - len(used), 0), *used.shape[1:]))])


def _like(original: Any, values: Any) -> Any:
    if not isinstance(original, np.ndarray):
        return type(original)(values)
    return np.asarray(values).astype(original.dtype).reshape((-1, *original.shape[1:]) if original.ndim else ())


def results_by_slot(rules: Rules, call: Arguments, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return what has a row for each slot after a call, but for offsets and slot numbers, which follow the batch."""
    after = {**{name: call[name] for name in rules.per_slot}, **outputs}
    others = {*rules.slot_numbers, *(each.name for each in rules.segments), *(call.keys() - set(rules.per_slot))}
    return {name: x for name, x in after.items() if name not in others and x.shape[:1] == (rules.slots_in(call),)}
