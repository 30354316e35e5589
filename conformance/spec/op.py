"""An op's contract."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from conformance.spec.argument import Argument, packed, without_gradients
from conformance.spec.call import Arguments
from conformance.spec.case import GIANT, GIVEN, SEARCH, Case
from conformance.spec.comparisons import Allowance, Comparison, Follows, Quantized, Sampled, is_quantized
from conformance.spec.domain import Domain
from conformance.spec.dtypes import FLOAT64, Array, DType, as_dtype, is_float
from conformance.spec.errors import DefinitionError
from conformance.spec.example import Capture, Captured, Example
from conformance.spec.expressions import evaluate, names_in
from conformance.spec.form import Form
from conformance.spec.implementation import Implementation
from conformance.spec.leaves import for_each_leaf
from conformance.spec.sizes import Size
from conformance.spec.target import Target

T = TypeVar("T")
_NO_ALLOWANCE = Allowance()


@dataclass(frozen=True)
class Shown:
    """What the example calls showed of an op with an open signature."""

    returned_dtypes: Mapping[str, Mapping[str, DType]] = field(default_factory=dict)  # by example
    overwritten: tuple[str, ...] = ()  # tensors whose old values did not matter
    unsteady: frozenset[str] = frozenset()  # outputs of a captured op that differed from call to call
    includes_refusals: bool = False  # the kernel's own checks helped to guess its contract
    forms: Mapping[str, Form] = field(default_factory=dict)  # by id


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...] = ()
    reference: Callable[..., Any] | None = None
    reference_target: Target | None = None  # whose tensors the reference takes, where those are not NumPy's
    reference_is_kernel: bool = False  # then it takes packed tensors as they are stored
    widest_float: DType | None = FLOAT64  # that the reference takes there; None leaves each tensor in its own dtype
    wiring: Callable[..., Any] | None = None  # a graph has this in place of a reference
    summary: str = ""
    file: Path | None = None
    sizes: Mapping[str, Size] = field(default_factory=dict)
    derived: Mapping[str, str] = field(default_factory=dict)
    measured: Mapping[str, str] = field(default_factory=dict)  # sizes that follow from the arguments' values
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    tags: Sequence[str] = ()
    environment: Sequence[str] = ()  # the choices that are environment variables
    inputs: Callable[..., Mapping[str, Any]] | None = None
    domains: Mapping[str, Domain] = field(default_factory=dict)
    # The sizes, dtypes and domains of a call that is known to be valid. Cases are then steps away from it.
    around: Mapping[str, Any] | None = None
    cases: Sequence[Mapping[str, Any]] = ()
    production: Sequence[Mapping[str, Any]] = ()
    work: str | None = None
    compare: Mapping[str, Comparison] = field(default_factory=dict)
    allowance: Mapping[str, Allowance] = field(default_factory=dict)
    unspecified: Mapping[str, Callable[..., Array]] = field(default_factory=dict)
    implementations: Sequence[Implementation] = ()
    # It is called as a program called it: with any containers, and with results that are named by their place.
    has_open_signature: bool = False
    examples: Mapping[str, Example] = field(default_factory=dict)  # given calls, by the id of their case
    usual_example: str | None = None  # the one that `around` describes, if it is not the first
    capture: Capture | None = None
    shown: Shown = field(default_factory=Shown)

    @cached_property
    def named(self) -> dict[str, Argument]:
        return {argument.name: argument for argument in self.arguments + self.returns}

    @cached_property
    def tensors(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.arguments if argument.is_tensor)

    @cached_property
    def outputs(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.named.values() if argument.is_output)

    @cached_property
    def gradients(self) -> tuple[Argument, ...]:
        return tuple(output for output in self.returns if output.gradient_of)

    @cached_property
    def forward(self) -> "Op":
        """The op as its reference and its kernels know it, with no gradients."""
        if not self.gradients:
            return self
        arguments, returns = without_gradients(self.arguments), without_gradients(self.returns)
        return replace(self, arguments=arguments, returns=returns)

    @cached_property
    def followers(self) -> dict[str, Follows]:
        return {name: each for name, each in self.compare.items() if isinstance(each, Follows)}

    @cached_property
    def sampled(self) -> dict[str, Sampled]:
        return {name: each for name, each in self.compare.items() if isinstance(each, Sampled)}

    @cached_property
    def has_ranks(self) -> bool:
        return any(argument.per_rank for argument in self.arguments)

    @cached_property
    def dtype_params(self) -> dict[tuple[DType, ...], str]:
        """The case parameter behind each set of dtypes. Arguments with the same set share one dtype in a call."""
        params: dict[tuple[DType, ...], str] = {}
        for argument in self.tensors:
            if len(argument.dtypes) > 1:
                params.setdefault(argument.dtypes, f"{argument.name}_dtype" if params else "dtype")
        return params

    @cached_property
    def takes_floats(self) -> bool:
        return any(is_float(dtype) for argument in self.tensors for dtype in argument.dtypes)

    @property
    def has_reference(self) -> bool:
        return self.reference is not None or self.wiring is not None

    @property
    def is_built_in(self) -> bool:
        return self.capture is not None and self.capture.is_built_in

    @property
    def makes_cases(self) -> bool:
        """Whether cases can be generated for it. Without shapes, an op has only its given calls."""
        return self.around is not None or not self.has_open_signature

    @property
    def stream_key(self) -> str:
        """The op's part of the key of its random inputs.

        It is empty for an inferred op, which is named after its kernel: two ports of it must get the same inputs.
        """
        return self.name if self.around is None else ""

    def is_a_step(self, case: Case) -> bool:
        """Return whether the case was made by steps away from `around`."""
        return self.around is not None and case.path is None and case.tags.isdisjoint({GIVEN, GIANT, SEARCH})

    def captured_as(self, case: Case) -> Captured | None:
        """Return what the program showed, if the case is one of its own calls."""
        example = self.examples.get(case.id) if GIVEN in case.tags else None
        return example.captured if example else None

    def usual_domain(self, name: str) -> Domain | None:
        usual: Domain | None = (self.around or {}).get(name) if name not in self.sizes else None
        return usual if hasattr(usual, "draw") else self.domains.get(name)

    def place_of(self, size: str) -> str | None:
        """Return an axis or a scalar that shows the size, such as `x.shape[1]`, or else one that follows from it."""
        for each in self.arguments:
            if size in (each.shape or ()):
                return f"{each.name}.shape[{(each.shape or ()).index(size)}]"
            if each.equals == size:
                return each.name
        followers = (name for name, each in {**self.derived, **self.measured}.items() if size in names_in(each))
        in_axes = (
            f"{each.name}.shape[{axis}]"
            for each in self.tensors
            for axis, length in enumerate(each.shape or ())
            if size in names_in(length)
        )
        bounded = (name for name, domain in self.domains.items() if domain.high == size)
        return next(filter(None, [*in_axes, *map(self.place_of, followers), *bounded]), None)

    def shown_name(self, size: str) -> str:
        """Return a size as messages call it. Whoever gave examples has named no size, and knows only their axes."""
        is_unnamed_axis = size not in self.named and any(size in (each.shape or ()) for each in self.tensors)
        return (self.place_of(size) or size) if self.examples and is_unnamed_axis else size

    def shown_axes(self, tensor: Argument) -> tuple[str, ...] | None:
        """Return the names of a tensor's axes for messages, or None where their numbers say more."""
        return None if self.examples and self.around is not None else tensor.shape

    def is_form_of(self, name: str) -> bool:
        return self.name.startswith(f"{name}.") and self.capture is None

    def dtype_for(self, argument: Argument, params: Mapping[str, Any]) -> DType:
        if len(argument.dtypes) == 1:
            return argument.dtypes[0]
        return as_dtype(params[self.dtype_params[argument.dtypes]])

    def output_dtype(self, output: Argument, arguments: Mapping[str, Any]) -> DType:
        comparison = self.compare.get(output.name)
        if isinstance(comparison, Quantized) and is_quantized(comparison, arguments):
            return as_dtype(comparison.dtype)
        if len(output.dtypes) == 1:
            return output.dtypes[0]
        peers = (arguments[peer.name] for peer in self.tensors if peer.dtypes == output.dtypes)
        return as_dtype(next(peer.dtype for peer in peers if peer is not None))

    def work_for(self, params: Mapping[str, Any]) -> int:
        """The declared estimate of a call's work, or else the number of elements in its tensors."""
        return max(self.elements_and_work(params))

    def elements_and_work(self, params: Mapping[str, Any]) -> tuple[int, int]:
        params = self.with_guessed_sizes(params)
        present = (each for each in self.named.values() if not each.is_past_the_end(params))
        elements = sum(math.prod(each.shape_for(params) or (1,)) for each in present)
        return elements, evaluate(self.work, params) if self.work else 0

    def with_guessed_sizes(self, params: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `params` with an estimate of each size that follows from the data, before any data is drawn.

        Such a size is taken to be a sum of lengths. There are as many lengths as its tensors have elements. Their
        domain bounds them, or else the sizes that are in no shape do.
        """
        if not self.measured:
            return params
        in_shapes = {name for each in self.named.values() for name in each.size_names}
        longest = max((params[name] for name in self.sizes if name not in in_shapes), default=1)
        guessed = dict(params)

        def bound_of(name: str) -> int:
            with suppress(KeyError, NameError, DefinitionError):
                return evaluate(str(self.domains[name].high or longest), guessed)
            return int(longest)

        for size, expression in self.measured.items():
            sources = [self.named[name] for name in names_in(expression) if name in self.named and name not in guessed]
            counts = [bound_of(each.name) * math.prod(each.shape_for(guessed) or ()) for each in sources]
            guessed[size] = max(counts) if counts else evaluate(expression, guessed)
        return guessed

    def by_leaf(self, by_output: Mapping[str, T]) -> dict[str, T]:
        """Return the mapping with the entry of each list given to each of its leaves instead."""
        leaves = [each for each in self.outputs if each.position is not None]
        lists = {each.whole_name for each in leaves}
        others = {name: value for name, value in by_output.items() if name not in lists}
        return for_each_leaf(by_output, (each.name for each in leaves)) | others

    def allowance_for(self, output: str, added: Mapping[str, Allowance]) -> Allowance:
        """Return the op's own allowance for an output, joined with the one that an implementation has `added`."""
        own = self.allowance.get(output, _NO_ALLOWANCE)
        return own | added[output] if output in added else own

    def packed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values with four-bit tensors packed, as kernels and files hold them."""
        return packed(self.named.values(), values)

    def arguments_of_rank(self, arguments: Arguments, rank: int) -> Arguments:
        if not self.has_ranks:
            return arguments
        stacked = [tensor.name for tensor in self.tensors if tensor.per_rank and arguments[tensor.name] is not None]
        return {**arguments, **{name: arguments[name][rank, ...] for name in stacked}}
