"""A declaration while it is being guessed, and the questions that can be put to the reference about it."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.cases.domains.listed import Equals, OneOf, RowsOf
from conformance.cases.generate import generate
from conformance.cases.poison import refilled
from conformance.cases.space import Space
from conformance.declaration.decorators import split_sizes
from conformance.declaration.validation import RESERVED_PARAMS
from conformance.infer.hints import Hints
from conformance.judge.oracles.vetting import Answer, Rejection
from conformance.session.runner.vetter import Vetter, same_results
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.call import Arguments, Fill
from conformance.spec.domain import Domain
from conformance.spec.dtypes import Array, DType
from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import names_in, value_of
from conformance.spec.op import Op
from conformance.spec.sizes import Size

#: A property that the examples would have less often than this by chance is taken to be meant.
CHANCE = 0.1
_MOST_WORK = 1 << 22


class Guess:
    """A declaration while it is being guessed.

    `calls` are of one form. The first is the example that the reference is asked about.
    """

    def __init__(self, vetter: Vetter, calls: Sequence[Arguments], hints: Hints) -> None:
        self.vetter, self.hints, self.given = vetter, hints, calls[0]
        self.calls = [
            {name: x.item() if isinstance(x, np.generic) else x for name, x in each.items()} for each in calls
        ]
        self.example = self.calls[0]
        self.tensors: dict[str, Array] = {name: x for name, x in self.example.items() if isinstance(x, np.ndarray)}
        self.outs = set(vetter.op.shown.overwritten)
        self.scratch = {each.name for each in vetter.op.tensors if each.is_scratch}
        self.written = set(vetter.usual.outputs) & self.tensors.keys()

        self.axes: dict[str, list[str]] = {}  # by tensor
        self.scalars: dict[str, str] = {}  # by integer scalar, the size that it equals
        self.lengths: dict[str, int] = {}  # of every size, in the example
        self.sizes: dict[str, Size | str] = {}
        self.domains: dict[str, Domain] = {}
        self.usual: dict[str, Domain | None] = {}  # like the example, where that is narrower
        self.dtypes: dict[str, tuple[DType, ...]] = {name: (x.dtype,) for name, x in self.tensors.items()}
        self.saved: list[str] = []  # the floats that only the kernel reads
        self.optional: set[str] = set()
        self.dense: set[str] = set()
        self.work: str | None = None
        self.reasons: dict[str, str] = {}  # by size or argument
        self.effects: dict[object, bool | None] = {}  # of other lengths on the reference, once they are known
        #: The sizes and the shapes of the results, in each new call that the reference has taken.
        self.seen: list[tuple[Mapping[str, Any], Mapping[str, tuple[int, ...]]]] = []

    def open_tensors(self, is_of_kind: Callable[[DType], bool]) -> list[str]:
        """Return the inputs of a kind that have no domain yet."""
        return [
            name for name, x in self.tensors.items() if is_of_kind(x.dtype) and name not in {*self.domains, *self.outs}
        ]

    def free_sizes(self) -> list[str]:
        return [name for name, size in self.sizes.items() if isinstance(size, Size) and len(size.only) != 1]

    def new_size(self, wanted: str, length: int) -> str:
        name = "".join(each if each.isalnum() else "_" for each in wanted).replace("__", "_")
        while (
            name in self.lengths
            or name in RESERVED_PARAMS
            or (name in self.example and name != wanted)
            or name in self.tensors
        ):
            name += "_"
        self.lengths[name], self.sizes[name] = length, Size()
        return name

    def drop_size(self, size: str) -> None:
        del self.lengths[size], self.sizes[size]
        self.scalars = {name: each for name, each in self.scalars.items() if each != size}

    def fix_size(self, size: str, reason: str) -> None:
        self.sizes[size], self.reasons[size] = Size(only=[self.lengths[size]]), reason

    def state(self, name: str, domain: Domain, reason: str = "", usual: Domain | None = None) -> None:
        self.domains[name], self.reasons[name] = domain, reason
        self.usual.pop(name, None)
        if usual is not None and repr(usual) != repr(domain):
            self.usual[name] = usual

    def keep_rows(self, name: str, reason: str) -> None:
        self.state(name, RowsOf(self.tensors[name]), reason)

    def is_an_axis(self, size: str) -> bool:
        return any(size in names_in(axis) for axes in self.axes.values() for axis in axes)

    def is_read(self, size: str) -> bool:
        """Return whether any shape, size or domain follows from it."""
        expressions = [each for domain in self.domains.values() for each in domain.expressions()]
        expressions += [each for each in self.sizes.values() if isinstance(each, str)]
        return self.is_an_axis(size) or any(size in names_in(each) for each in expressions)

    def needs(self, name: str) -> set[str]:
        """Return the sizes and arguments that one of them follows from, itself included."""
        found, waiting = set[str](), [name]
        while waiting:
            found.add(each := waiting.pop())
            size, domain = self.sizes.get(each), self.domains.get(each)
            expressions = [*self.axes.get(each, ()), *(domain.expressions() if domain else ())]
            expressions += [size] if isinstance(size, str) else []
            waiting += {other for expression in expressions for other in names_in(expression)} - found
        return found

    def known_in(self, call: Arguments) -> dict[str, Any]:
        """Return a given call's arguments, with the sizes that it has."""
        sizes = dict(self.lengths) | {size: call[name] for name, size in self.scalars.items()}
        for name, axes in self.axes.items():
            for axis, length in zip(axes, np.shape(call[name]), strict=False):
                if axis.removesuffix(" + 1") in sizes:
                    sizes[axis.removesuffix(" + 1")] = length - axis.endswith(" + 1")
        return {**call, **sizes}

    def holds(self, condition: str) -> bool:
        """Return whether an expression is true of every element in every given call."""
        try:
            return all(value_of(condition, self.known_in(call)).all() for call in self.calls)
        except DefinitionError:
            return False

    def value_in(self, expression: str, call: Arguments | None = None) -> Any:
        return value_of(expression, self.known_in(call or self.example))

    def run(self, changes: Arguments) -> Answer:
        """Run the reference on the example, with some arguments changed."""
        return self._run({**self.given, **changes})

    def has_effect(self, changes: Arguments, answer: Answer | None = None) -> bool:
        """Return whether the changes alter the reference's results, or make it reject the call."""
        return not same_results(self.given, self.vetter.usual, {**self.given, **changes}, answer or self.run(changes))

    def drawn(self, steps: Mapping[str, Any], call: int = 0, pinned: bool = False) -> Answer:
        """Run the reference on a case of the declaration as it stands."""
        if isinstance(made := self.case_of(steps, call, pinned), Rejection):
            return Answer(made)
        params, arguments = made
        answer = self._run(arguments)
        if not answer.rejection:
            known = {**self.known_in(arguments), **params}
            self.seen.append(({size: known[size] for size in self.lengths}, answer.shapes))
        return answer

    def takes(self, steps: Mapping[str, Any]) -> bool:
        return not self.drawn(steps).rejection

    def case_of(
        self, steps: Mapping[str, Any], call: int = 0, pinned: bool = False
    ) -> tuple[Mapping[str, Any], Arguments] | Rejection:
        """Return the parameters and the arguments. With `pinned`, sizes that bound the changed ones grow with them."""
        op = self.op().forward
        space = Space(op)
        try:
            case = space.case({**space.usual, **steps}, pinned=steps if pinned else ())
            if case is None or any(case.params[name] < steps[name] for name in steps.keys() & space.sizes.keys()):
                return Rejection.NO_ROOM
            if case.work > max(_MOST_WORK, 4 * sum(each.size for each in self.tensors.values())):
                return Rejection.TOO_MUCH_WORK
            return case.params, refilled(op, generate(op, case, seed=0, input_set=call), Fill.ZEROS)
        except DefinitionError:
            return Rejection.NO_ROOM

    def _run(self, arguments: Arguments) -> Answer:
        answer = self.vetter.run(arguments)
        if not answer.rejection:
            self.written |= answer.outputs.keys() & self.tensors.keys()
        return answer

    def op(self) -> Op:
        base = self.vetter.op
        arguments = tuple(map(self._argument, base.arguments))
        sizes, derived, measured = split_sizes(dict(self._sizes_in_order()), arguments)
        domains = {each.name: domain for each in base.forward.arguments if (domain := self._domain(each.name))}
        op = replace(base, arguments=arguments, sizes=sizes, derived=derived, measured=measured, work=self.work)
        dtypes = {param: options[0].name for options, param in op.dtype_params.items()}
        around = {**{name: self.lengths[name] for name in sizes}, **dtypes, **self.usual}
        return replace(op, domains=domains, around=around)

    def _sizes_in_order(self) -> Iterator[tuple[str, Size | str]]:
        def earlier(size: Size | str) -> Iterable[str]:
            names = names_in(size) if isinstance(size, str) else [size.max]
            return [name for name in names if isinstance(name, str) and name in self.sizes]

        order = graphlib.TopologicalSorter({name: earlier(size) for name, size in self.sizes.items()}).static_order()
        return ((name, self.sizes[name]) for name in order)

    def _domain(self, name: str) -> Domain | None:
        """Return an argument's domain. Until it has one of its own, it stays as in the example."""
        if name in self.scalars or name in self.outs & self.axes.keys():
            return None
        return self.domains.get(name) or (
            RowsOf(self.tensors[name]) if name in self.tensors else OneOf(self.given.get(name))
        )

    def _argument(self, argument: Argument) -> Argument:
        name = argument.name
        if name not in self.axes:
            kind = type(self.given[name]) if isinstance(self.example.get(name), int | float) else None
            kind = list if isinstance(self.domains.get(name), Equals) and type(self.given[name]) is list else kind
            return replace(argument, scalar_type=kind, equals=self.scalars.get(name))
        return replace(
            argument,
            role=Role.OUT if name in self.outs else Role.IN_OUT if name in self.written else Role.IN,
            dtypes=self.dtypes[name],
            shape=tuple(self.axes[name]),
            optional=name in self.optional,
            traits=argument.traits | ({Trait.DENSE} if name in self.dense else set()),
        )


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_vector(array: Any) -> bool:
    """`[n, 1]` counts too."""
    return isinstance(array, np.ndarray) and array.ndim > 0 and array.size == len(array)


def counts_up(array: Array) -> bool:
    """Return whether each row is `arange`, which is a usual way to fill an example."""
    return bool((array == np.arange(array.shape[-1])).all())


def last_true(holds: Callable[[int], bool], good: int, bad: int) -> int:
    """Bisect between a value for which something holds and one for which it does not, in either order."""
    while abs(bad - good) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
