"""An op's input space, narrowed to an implementation's limits: which points are valid, and what they are called."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance.cases.probing import kind_of, parts_of
from conformance.cases.slots import slot_size
from conformance.spec.case import (
    ALIKE,
    EMPTY,
    EXTREME,
    FAMILIES,
    LEFT_OUT,
    LONE,
    PRESENT,
    PRODUCTION,
    SLOTS,
    STRIDED,
    USUAL,
    VARIANT,
    Case,
    edge_param,
    is_edge_param,
)
from conformance.spec.errors import UsageError
from conformance.spec.expressions import evaluate
from conformance.spec.implementation import Limits
from conformance.spec.op import Op
from conformance.spec.sizes import Size

_EXTREME_FAMILIES = ("huge", "huge-negative")


class Space:
    def __init__(self, op: Op, limits: Limits | None = None, ranks: int = 1) -> None:
        self.op = op
        self._rank_words = [f"ranks={ranks}"] if op.has_ranks and ranks > 1 else []
        self._allow = dict(limits.allow) if limits else {}
        self.without = frozenset(limits.without if limits else ())
        dtypes = {param: [dtype.name for dtype in options] for options, param in op.dtype_params.items()}
        for param in dtypes.keys() & self._allow.keys():
            self._allow[param] = [_dtype_name(dtype) for dtype in self._allow[param]]
        self.sizes = {name: _narrowed(size, self._allow.get(name)) for name, size in op.sizes.items()}
        families = [family for family in FAMILIES if self.without.isdisjoint(_family_tags(family))]
        choices = {**dtypes, **({"values": families} if op.takes_floats else {}), **op.choices}
        #: Every parameter that is not a size, with its plainest value first.
        self.choices = {name: [v for v in values if self._allows(name, v)] for name, values in choices.items()}
        if op.around is not None:
            # The usual value of each choice comes first.
            for name in self.choices.keys() & op.around.keys():
                usual = _dtype_name(op.around[name]) if name in dtypes else op.around[name]
                self.choices[name].sort(key=lambda value, usual=usual: value != usual)  # type: ignore[misc]
            self.choices |= {param: [USUAL, *edges] for param, edges in _edges(op).items() if edges}
        self.tags = [tag for tag in op.tags if tag not in self.without]
        for name, values in self.choices.items():
            if not values:
                raise UsageError(f"the limits leave {op.name} no value of {name}")

    @cached_property
    def open_sizes(self) -> tuple[str, ...]:
        """The sizes that are not fixed to one value."""
        return tuple(name for name, size in self.sizes.items() if len(size.only) != 1)

    def twins_of(self, size: str) -> list[str]:
        """Return the sizes that equal this one in the op's `around`, and are the same axis of another tensor.

        The reference lets them differ, but a kernel often does not, as with the widths of queries and values.
        """
        places = self._axis_and_length
        return [each for each in places if each != size and places[each] == places.get(size)]

    @cached_property
    def _axis_and_length(self) -> dict[str, tuple[int, int]]:
        if self.op.around is None:
            return {}
        axes = {size: x.shape.index(size) for x in reversed(self.op.tensors) if x.shape for size in x.shape}
        return {x: (axes[x], self.usual[x]) for x in self.open_sizes if x in axes and self.usual[x] != 1}

    def plainest_choices(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self.choices.items()}

    @cached_property
    def usual(self) -> dict[str, Any]:
        """The parameters of the op's `around`, as far as the limits allow them."""
        params = self.plainest_choices()
        for name, size in self.sizes.items():
            params[name] = size.nearest((self.op.around or {}).get(name, 2), params) or 0
        return params

    def steps_of(self, case: Case) -> dict[str, Any]:
        """Return the parameters in which a case differs from the op's `around`."""
        steps = {name: case.params[name] for name, value in self.usual.items() if case.params[name] != value}
        return steps | ({VARIANT: case.params[VARIANT]} if VARIANT in case.params else {})

    def case(self, wanted: Mapping[str, Any], tags: Collection[str] = (), pinned: Collection[str] = ()) -> Case | None:
        """The valid case nearest to `wanted`, or None. Sizes that bound a `pinned` one grow to make room for it."""
        wanted = dict(wanted)
        for name in reversed(self.sizes):
            bound = self.sizes[name].max
            if name in pinned and isinstance(bound, str) and wanted[bound] < wanted[name]:
                wanted[bound] = wanted[name] + wanted[bound] % 3
                pinned = {*pinned, bound}
        params = {name: wanted[name] for name in self.choices}
        for name, size in self.sizes.items():
            params[name] = size.nearest(wanted[name], params)
            if params[name] is None:
                return None
        word, emptied = parts_of(wanted)
        if word == EMPTY:
            for name, size in self.sizes.items():
                if name == emptied or (isinstance(size.max, str) and params[size.max] == 0):
                    params[name] = 0
        params |= {name: wanted[name] for name in ("draw", VARIANT) if wanted.get(name)}
        if wanted.get("transposed") and STRIDED in tags:
            params["transposed"] = wanted["transposed"]
        return self._finish(params, tags, prefix=())

    def stated_case(self, stated: Mapping[str, Any], production_name: str | None = None) -> Case | None:
        """A case exactly as the op states it, derived sizes and extra values included."""
        params = self.plainest_choices()
        for name, size in self.sizes.items():
            params[name] = stated.get(name, size.nearest(2, params))
        params |= {name: value for name, value in stated.items() if name != "tags"}
        for param in self.op.dtype_params.values():
            params[param] = _dtype_name(params[param])
        tags = list(stated.get("tags", ()))
        if production_name is None:
            return self._finish(params, tags, prefix=())
        return self._finish(params, [*tags, PRODUCTION], prefix=(production_name,))

    def admits(self, params: Mapping[str, Any]) -> bool:
        """Whether the parameters that are known lie within the limits."""
        return all(self._allows(name, params[name], params) for name in self._allow if name in params)

    def _finish(self, params: dict[str, Any], tags: Collection[str], prefix: tuple[str, ...]) -> Case | None:
        for name, expression in self.op.derived.items():
            params.setdefault(name, evaluate(expression, params))
        if any(params[name] < 0 for name in self.op.derived):
            return None
        all_tags = frozenset(tags) | _family_tags(params.get("values", "ordinary"))
        if all_tags & self.without or not self.admits(params):
            return None
        words = [*prefix, *self._words(params), *(tag for tag in self.op.tags if tag in tags), *self._rank_words]
        case = Case(",".join(words) or "plain", params, all_tags, self.op.work_for(params))
        return replace(case, promised=self.op.around is None and kind_of(case) in (None, *self.op.tags))

    def _words(self, params: Mapping[str, Any]) -> list[str]:
        if self.op.around is not None:
            params = {name: value for name, value in params.items() if value != self.usual.get(name)}
        words = [params["dtype"]] if "dtype" in params else []
        named = [*self.sizes, *(name for name in self.choices if name not in ("dtype", "values")), "draw", "transposed"]
        words += [
            f"{name}{'' if is_edge_param(name) else '='}{params[name]}"
            for name in named
            if params.get(name) is not None
        ]
        if params.get("values", "ordinary") != "ordinary":
            words.append(params["values"])
        return [*words, params[VARIANT]] if VARIANT in params else words

    def _allows(self, name: str, value: Any, params: Mapping[str, Any] | None = None) -> bool:
        allowed = self._allow.get(name)
        if isinstance(allowed, Size):
            return allowed.allows(value, params or {})
        return allowed is None or value in allowed


def _edges(op: Op) -> dict[str, list[str]]:
    assert op.around is not None
    edges = {SLOTS: [ALIKE, LONE] if slot_size(op) else []}
    for each in op.forward.arguments:
        domain, is_left_out = op.domains.get(each.name), op.around.get(each.name, USUAL) is None
        of_domain = domain.edges(op.usual_domain(each.name), each.is_tensor) if domain and not is_left_out else ()
        edges[edge_param(each.name)] = [*of_domain, *([PRESENT if is_left_out else LEFT_OUT] if each.optional else [])]
    return edges


def _dtype_name(dtype: Any) -> str:
    try:
        return str(np.dtype(dtype.lower() if isinstance(dtype, str) else dtype).name)
    except TypeError:
        raise UsageError(f"{dtype!r} is not a dtype") from None


def _family_tags(family: str) -> frozenset[str]:
    return frozenset({family, EXTREME} if family in _EXTREME_FAMILIES else {family})


def _narrowed(size: Size, limit: Size | Sequence[int] | None) -> Size:
    if size.stretch is not None and not isinstance(size.max, str):
        size = replace(size, max=min(size.stretch, size.max or size.stretch))
    if limit is None:
        return size
    if not isinstance(limit, Size):
        limit = Size(0, only=tuple(limit))
    only = [value for value in limit.only if not size.only or value in size.only] or size.only
    # A bound that names another size stays. The limit still holds, because every finished case is checked against it.
    low = max(size.min, limit.min) if isinstance(size.min, int) and isinstance(limit.min, int) else size.min
    highs = [bound for bound in (size.max, limit.max) if isinstance(bound, int)]
    high = size.max if isinstance(size.max, str) else min(highs, default=None)
    return replace(size, min=low, max=high, multiple_of=math.lcm(size.multiple_of, limit.multiple_of), only=only)
