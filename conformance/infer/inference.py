"""From example calls and a reference to a declaration.

Everything is widened. A property of the examples is kept only if it is stated, needed by the reference, or shown far
beyond chance.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformance.cases.domains.floats import Floats
from conformance.cases.domains.integers import Ints
from conformance.cases.domains.listed import OneOf, RowsOf
from conformance.cases.space import Space
from conformance.declaration.validation import validate_domain
from conformance.infer.axes import find_sizes
from conformance.infer.cost import state_work
from conformance.infer.floats import SAVED, saved_tensors, state_floats, state_triangles
from conformance.infer.forms import find_forms
from conformance.infer.guess import Guess
from conformance.infer.hints import Hints
from conformance.infer.integers import STATE, Integers, keep_a_state, rows_of, slots_of_a_state
from conformance.infer.lists import state_lists
from conformance.infer.ragged import (
    find_formulas,
    find_totals,
    offsets_in,
    part_equal_offsets,
    part_segments_from_rows,
    size_the_segments,
)
from conformance.infer.resizing import places_of
from conformance.infer.room import find_room_for_offsets, find_spare_columns
from conformance.infer.scalars import state_scalars
from conformance.infer.signature import returned_shape, state_dtypes, state_optional
from conformance.infer.sizes import Sizes
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments
from conformance.spec.case import is_edge_param
from conformance.spec.domain import Domain
from conformance.spec.dtypes import DType, is_float
from conformance.spec.errors import UsageError, require_known, unknown_name
from conformance.spec.form import Change, Form
from conformance.spec.leaves import covers, for_each_leaf
from conformance.spec.memory import SHARED_MEMORY
from conformance.spec.op import Op
from conformance.spec.placeholders import PAIRS
from conformance.spec.sizes import Size

_PART = re.compile(r"(?P<name>.+)\.(?P<part>shape\[(?P<axis>-?\d+)\]|dtype|strides|ndim)")
_AXIS = re.compile(r"(?P<name>\w+)\.shape\[(?P<axis>-?\d+)\]")
_STATED = "you stated it"


@dataclass(frozen=True)
class Stated:
    """What the user says, which no guess overrides."""

    keep: Sequence[str] = ()
    domains: Mapping[str, Domain] = field(default_factory=dict)
    missing_dtypes: Collection[DType] = ()  # those that no target's kernels are written for


@dataclass(frozen=True)
class Inferred:
    op: Op
    reasons: Mapping[str, str]  # by size or argument


@dataclass
class _Kept:
    arguments: set[str] = field(default_factory=set)
    axes: set[tuple[str, int]] = field(default_factory=set)
    dtypes: set[str] = field(default_factory=set)
    strides: set[str] = field(default_factory=set)
    ranks: set[str] = field(default_factory=set)
    tied: list[set[tuple[str, int]]] = field(default_factory=list)  # axes that stay equal

    def rule_out(self, form: Form, with_domains: Collection[str]) -> bool:
        places = {(name, axis) for name, axes in form.axes for axis in axes}
        if form.mode:
            return form.mode[0] in with_domains or not self.arguments.isdisjoint([form.mode[0], *form.tensors])
        if form.change is Change.ONE:
            return not places.isdisjoint(self.axes.union(*self.tied))
        return not (self.ranks.isdisjoint(form.tensors) and places.isdisjoint(self.axes))


def infer(vetter: Vetter, stated: Stated, hints: Hints, interpreted: Vetter | None = None) -> Inferred:
    """Return the declaration that the example calls of the vetter's op suggest.

    Calls of another form than the first only run as they are. `interpreted` asks a kernel whose work counts too.
    """
    calls = [each.read() for each in vetter.op.examples.values()]
    vetter.learn_from(calls[0])
    guess = Guess(vetter, [each for each in calls if _form(each) == _form(calls[0])], hints)
    kept = _kept(guess.example, [*stated.keep, *_implied(guess.example)])
    if any(len({guess.tensors[name].shape[axis] for name, axis in axes}) != 1 for axes in kept.tied):
        raise UsageError("keep: axes that are to stay equal must be equal in the example")
    require_known("argument in domains", stated.domains, [*guess.example])
    domains = for_each_leaf(
        stated.domains,
        [name for name, x in guess.example.items() if name in guess.tensors or not isinstance(x, list | tuple | dict)],
    )
    for name in kept.arguments - guess.outs:
        guess.state(name, RowsOf(guess.tensors[name]) if name in guess.tensors else OneOf(guess.given[name]), _STATED)

    offsets = offsets_in(guess)
    find_sizes(guess, [name for name in offsets if offsets[name]], kept.tied)
    for name in (name for name in offsets if offsets[name]):
        size_the_segments(guess, name)
        part_segments_from_rows(guess, name)
    _fix_sizes(guess, kept, domains)
    integers, slots = _state_tensors(guess, offsets)
    _apply(guess, domains)
    state_scalars(guess, is_state=slots is not None)
    if slots is None:
        state_lists(guess)

    sizes = Sizes(guess)
    sizes.make_room_for_distinct_values()
    integers.keep_what_cannot_be_drawn(but=domains)
    sizes.find_formulas()
    sizes.find_factors()
    sizes.find_ranges()
    integers.drop_idle_terms(but=domains)
    integers.count_new_tokens(but=domains)
    find_spare_columns(guess)
    if slots is None:
        find_room_for_offsets(guess, {*kept.arguments, *domains, *(name for name, _ in kept.axes)})
    state_optional(guess, {*kept.arguments, *domains})
    guess.dense = kept.strides | guess.scratch
    state_work(guess, interpreted)
    return _finished(guess, kept, stated)


def _form(arguments: Arguments) -> dict[str, object]:
    return {name: (x.ndim, x.dtype) if isinstance(x, np.ndarray) else type(x) for name, x in arguments.items()}


def _implied(example: Arguments) -> list[str]:
    """Return the entries of `keep` that the example implies.

    Windows have fixed places in their memory, and a complex number has two parts.
    """
    windows = [name for name in example if name.startswith(f"{SHARED_MEMORY}[")]
    return [
        *windows,
        *(f"{name}.{part}" for name in example if name.endswith(PAIRS) for part in ("shape[-1]", "dtype", "strides")),
    ]


def _kept(example: Arguments, keep: Sequence[str]) -> _Kept:
    kept = _Kept()
    for entry in keep:
        if isinstance(entry, str) and "==" in entry:
            kept.tied.append(_kept(example, [each.strip() for each in entry.split("==")]).axes)
            continue
        match = _PART.fullmatch(entry) if isinstance(entry, str) and entry not in example else None
        name, part = (match["name"], match["part"]) if match else (entry, None)
        if not (covered := [each for each in example if isinstance(name, str) and covers(name, each)]):
            raise UsageError(f"keep: {unknown_name('argument', str(name), example)} (an axis is written x.shape[0])")
        tensors = {each: example[each].ndim for each in covered if isinstance(example[each], np.ndarray)}
        axis = int(match["axis"]) if match and match["axis"] else None
        if part and (not tensors or (axis is not None and not all(-rank <= axis < rank for rank in tensors.values()))):
            raise UsageError(f"keep: {name} has no {part if axis is None else f'axis {axis}'}")
        kept.arguments |= set(covered if part is None else ())
        kept.dtypes |= set(tensors if part in (None, "dtype") else ())
        kept.strides |= set(tensors if part in (None, "strides") else ())
        kept.ranks |= set(tensors if part in (None, "ndim") else ())
        kept.axes |= {
            (each, n)
            for each, rank in tensors.items()
            for n in range(rank)
            if part is None or (axis is not None and n == axis % rank)
        }
    return kept


def _fix_sizes(guess: Guess, kept: _Kept, domains: Mapping[str, Domain]) -> None:
    sizes = {guess.axes[name][axis].removesuffix(" + 1") for name, axis in kept.axes}
    for size in (
        sizes.union(guess.scalars[name] for name in kept.arguments & guess.scalars.keys()) & guess.lengths.keys()
    ):
        guess.fix_size(size, _STATED)
    workspaces = guess.scratch & guess.hints.unused
    for size in guess.free_sizes():
        if (owners := {each.name for each in places_of(guess, size)}) and owners <= workspaces:
            guess.fix_size(size, "only the kernel knows how much scratch it needs")
    for name in domains.keys() & guess.scalars.keys():
        size, domain = guess.scalars[name], domains[name]
        if isinstance(domain, OneOf) and guess.is_an_axis(size):
            guess.sizes[size] = Size(only=domain.values)
        elif guess.is_an_axis(size):
            low, high = (each if isinstance(each, int) else None for each in (getattr(domain, "low", 1), domain.high))
            guess.sizes[size] = Size(low or 1, high)
        else:
            guess.drop_size(size)
        guess.reasons[size] = _STATED


def _state_tensors(guess: Guess, offsets: Mapping[str, bool]) -> tuple[Integers, str | None]:
    """Return what knows the bounds of the integers, and the size of the slots if the op works on a state."""
    slots = slots_of_a_state(guess)
    summed = set[str]()
    if slots is None:
        summed = part_equal_offsets(guess, offsets)
        find_formulas(guess, offsets, but=summed)
    summed |= find_totals(guess, offsets)
    integers = Integers(guess, offsets, summed)
    guess.saved = saved_tensors(guess)
    if guess.saved:
        _keep_the_forward_pass(guess, guess.saved[0], offsets)
    state_triangles(guess)
    if slots is None:
        integers.state_domains()
    else:
        keep_a_state(guess, offsets, summed)
        inner = [axis for name, axes in guess.axes.items() if not is_float(guess.dtypes[name][0]) for axis in axes[1:]]
        _fix_all_but(guess, {axis for axes in guess.axes.values() for axis in axes} - set(inner) | {slots}, STATE)
    state_floats(guess)
    return integers, slots


def _keep_the_forward_pass(guess: Guess, saved: str, offsets: Mapping[str, bool]) -> None:
    """Keep all that a saved tensor may follow from. Only whole rows change, if it is every tensor's first axis."""
    reason = SAVED.format(saved)
    for name in guess.open_tensors(is_float):
        guess.keep_rows(name, reason)
    for name in (name for name in offsets if name not in guess.domains):
        guess.state(name, rows_of(guess, name, offsets[name]), reason)
    for name, value in guess.example.items():
        if isinstance(value, int | float | str) and name not in {*guess.scalars, *guess.domains}:
            guess.state(name, OneOf(guess.given[name]), reason)
    inner = {axis for axes in guess.axes.values() for axis in axes[1:]}
    _fix_all_but(guess, set(guess.axes[saved][:1]) - inner, reason)


def _fix_all_but(guess: Guess, sizes: Collection[str], reason: str) -> None:
    for size in (size for size in guess.free_sizes() if size not in sizes):
        guess.fix_size(size, reason)


def _apply(guess: Guess, domains: Mapping[str, Domain]) -> None:
    """Put the user's domains in the guess. Each takes the bounds that it leaves out from the guessed one."""

    def in_sizes(bound: Any) -> Any:
        def size(match: re.Match[str]) -> str:
            axes, axis = guess.axes.get(match["name"], []), int(match["axis"])
            return (
                (f"({axes[axis]})" if " " in axes[axis] else axes[axis]) if -len(axes) <= axis < len(axes) else match[0]
            )

        return _AXIS.sub(size, bound) if isinstance(bound, str) else bound

    for name, domain in domains.items():
        if name in guess.scalars:
            continue
        if isinstance(domain, Ints | Floats):
            guessed = guess.domains.get(name)
            ends = {end: in_sizes(getattr(domain, end)) for end in ("low", "high")}
            ends = {
                end: getattr(guessed, end, None) if bound is None and type(guessed) is type(domain) else bound
                for end, bound in ends.items()
            }
            is_empty = not any(isinstance(each, str | None) for each in ends.values()) and ends["low"] > ends["high"]
            domain = domain if is_empty else replace(domain, **ends)
        guess.outs.discard(name)
        distinct = getattr(guess.usual.get(name, guess.domains.get(name)), "distinct", False)
        usual = (
            replace(domain, distinct=distinct)
            if isinstance(domain, Ints) and distinct and not domain.distinct
            else None
        )
        guess.state(name, domain, _STATED, usual)
    op = guess.op()
    for name in domains.keys() - guess.scalars.keys():
        validate_domain(op, name, op.domains[name])


def _finished(guess: Guess, kept: _Kept, stated: Stated) -> Inferred:
    # An edge may write to a tensor that the example leaves alone, or give a result another shape.
    for param, values in Space(guess.op()).choices.items():
        for value in (
            values[1:]
            if is_edge_param(param) and not is_float(guess.dtypes.get(param[:-1], (np.dtype(bool),))[0])
            else ()
        ):
            guess.drawn({param: value})
    results = state_dtypes(guess, kept.dtypes, stated.missing_dtypes)
    op = guess.op()
    returns = [
        replace(each, dtypes=results[each.name], shape=returned_shape(guess, each)) if each.name in results else each
        for each in op.returns
    ]
    forms = find_forms(guess, lambda form: kept.rule_out(form, stated.domains))
    shown = replace(op.shown, forms={each.id: each for each in forms})
    return Inferred(replace(op, returns=tuple(returns), shown=shown), guess.reasons)
