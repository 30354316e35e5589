"""From a case to the arguments of one call."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from conformance.cases.binding import require_whole_elements
from conformance.cases.domains.base import Drawing
from conformance.cases.domains.floats import Floats, Rows
from conformance.cases.domains.integers import Ints
from conformance.cases.domains.listed import Equals, OneOf
from conformance.cases.draw import Draw
from conformance.cases.matches import two_tokens
from conformance.cases.poison import poisoned_as
from conformance.cases.probing import (
    EXPANDED,
    LONE_LAYOUTS,
    ZERO_STRIDES,
    free_floats,
    kind_of,
    parts_of,
    probed_arguments,
)
from conformance.cases.same_tensors import as_in_call, changing_scalar
from conformance.cases.slots import Slots
from conformance.cases.stream import Stream
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.call import Arguments, Setup
from conformance.spec.case import (
    ALL_GIVEN,
    COLUMNS,
    DEFAULTS,
    LEFT_OUT,
    NONFINITE,
    OFFSET,
    PRESENT,
    SMALL_SCALARS,
    STRIDED,
    TWO_TOKENS,
    USUAL,
    VARIANT,
    ZERO_ROWS,
    Case,
    edge_param,
)
from conformance.spec.dtypes import Array, as_dtype, bits, convert, is_float
from conformance.spec.errors import DefinitionError, NoRoom, describe_exception, locate_exception, unknown_name
from conformance.spec.expressions import evaluate
from conformance.spec.leaves import Leaf
from conformance.spec.op import Op
from conformance.spec.packing import Packing

_SCALAR_FLOATS = (1.0, 0.5, 2.0, 0.125, 0.3125, 1.75, 3.0)
_SMALL_FLOATS = (1e-6, 1e-5)
# A size that follows from the data can be far above its guess.
_MOST_ELEMENTS = 1 << 24
_STRIDED_LAYOUTS = ("transposed", "padded", "spaced")


def generate(op: Op, case: Case, seed: int, input_set: int = 0, ranks: int = 1) -> dict[str, Any]:
    """Return the arguments of one call, as read-only arrays. They depend on nothing but these parameters."""
    input_set = case.edits.input_set if case.edits else input_set
    case = as_in_call(op, case, input_set)
    draw = Draw(op, case, seed, input_set, ranks, changing_scalar(case.params))
    try:
        with np.errstate(all="ignore"):
            given = dict(op.inputs(draw)) if op.inputs else {}
        if unknown := given.keys() - {argument.name for argument in op.arguments}:
            raise unknown_name("argument", unknown.pop(), op.named)
        known = _Known(op, case, draw, _with_leaves(op, case, given))
        with np.errstate(all="ignore"):
            arguments = {argument.name: known[argument.name] for argument in op.arguments}
        return probed_arguments(op, case, arguments, Stream(seed, op.stream_key, case.stream_key, input_set))
    except (Exception, SystemExit) as error:
        reason = error if isinstance(error, DefinitionError) else describe_exception(error)
        raise (NoRoom if isinstance(error, NoRoom) else DefinitionError)(
            f"the inputs of {op.name} for case {case.id} cannot be made: {reason}{locate_exception(error, op.file)}"
        ) from error


class _Known(Mapping[str, Any]):
    """The sizes and the arguments of one call. Each is made when it is first read, so each may follow from others."""

    def __init__(self, op: Op, case: Case, draw: Draw, given: dict[str, Any]) -> None:
        self._op, self._case, self._draw, self._given = op, case, draw, given
        self._made: dict[str, Any] = {}
        self._waiting: list[str] = []
        self._slots = Slots(op, draw, self)

    def __iter__(self) -> Iterator[str]:
        return iter({**self._draw.params, **self._op.measured, **{each.name: each for each in self._op.arguments}})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in self._draw.params or name in self._op.measured or name in self._op.named

    def __getitem__(self, name: str) -> Any:
        if name not in self._op.named and name not in self._op.measured:
            return self._draw.params[name]
        if name not in self._made:
            if name in self._waiting:
                circle = " needs ".join([*self._waiting[self._waiting.index(name) :], name])
                raise DefinitionError(f"a size follows from an argument whose own shape or domain needs it: {circle}")
            self._waiting.append(name)
            try:
                made = self._size(name) if name in self._op.measured else self._argument(self._op.named[name])
            finally:  # after `NoRoom`, it is asked for again
                self._waiting.pop()
            self._made[name] = made
        return self._made[name]

    def _size(self, size: str) -> int:
        if (length := evaluate(self._op.measured[size], self)) < 0:
            raise DefinitionError(f"{size} is {length}, as {self._op.measured[size]} is; a size cannot be negative")
        self._draw.params = {**self._draw.params, size: length}
        return length

    def _argument(self, argument: Argument) -> Any:
        for size in (size for size in argument.size_names if size in self._op.measured):
            self[size]
        name, given = argument.name, self._given
        if name in self._op.domains and name not in given and not argument.is_past_the_end(self._draw.params):
            is_left_out = argument.optional and _is_left_out(self._op, self._case, argument)
            drawn = None if is_left_out else self._from_domain(argument)
            if not argument.dtypes:
                return drawn
            given = {name: drawn}
        return _value(self._op, self._case, argument, self._draw, given)

    def _from_domain(self, argument: Argument) -> Any:
        op, draw, name = self._op, self._draw, argument.name
        domain, usual, source, family = op.domains[name], op.usual_domain(name), draw[name], draw.family
        assert usual is not None
        if argument.dtypes:
            dtype, axes = op.dtype_for(argument, draw.params), argument.shape or ()
            if math.prod(source.shape) > _MOST_ELEMENTS and op.around is not None:
                raise NoRoom(f"{name} would be too large")
        else:
            dtype, axes = as_dtype(np.float64 if isinstance(domain, Floats) else np.int64), None
            source = source.shaped(dtype=dtype)
        if op.around is None:
            edge = source.pick([USUAL, *domain.edges(usual, argument.is_tensor)])
        else:
            edge = draw.params.get(edge_param(name), USUAL)
            # A value family is a step for the floats that may have any value. Scales and the like stay as usual.
            if family != "ordinary" and domain == Floats():
                usual = domain
            elif not isinstance(usual, Rows):
                family = "ordinary"
        if draw.params.get(VARIANT) == TWO_TOKENS and name in (narrowed := two_tokens(op)):
            usual, edge = narrowed[name], USUAL
        drawing = Drawing(name, source, dtype, axes, family, draw.call, self, self._slots.rows)
        if argument.scalar_type is list and isinstance(domain, Equals):
            return drawing.value_of(domain.expression).ravel().tolist()
        try:
            values = usual.draw(drawing)
        except NoRoom:  # for values as narrow as the usual ones
            values = domain.draw(drawing)
        values = values if edge in (USUAL, PRESENT) else domain.step(edge, values, drawing)
        if source._edits and isinstance(domain, Ints) and usual is not domain:
            values = domain.edited(values, drawing)
        if argument.dtypes or isinstance(domain, OneOf):
            return values
        return (argument.scalar_type or (float if dtype.kind == "f" else int))(np.asarray(values).item())


def _with_leaves(op: Op, case: Case, given: dict[str, Any]) -> dict[str, Any]:
    for whole in (each for each in op.arguments if each.leaves):
        if whole.optional and whole.name not in given and _is_left_out(op, case, whole):
            given[whole.name] = None
        if whole.name not in given:
            continue
        tensors, length = given[whole.name], case.params[whole.length or ""]
        if tensors is None and whole.optional:
            given |= dict.fromkeys(whole.leaves)
        elif isinstance(tensors, list | tuple) and len(tensors) == length:
            given |= zip(whole.leaves, tensors, strict=False)
        else:
            raise DefinitionError(f"{whole.name} must be a list of {length} tensors, as {whole.length} is {length}")
    return given


def _value(op: Op, case: Case, argument: Argument, draw: Draw, given: dict[str, Any]) -> Any:
    is_given_as_none = argument.name in given and given[argument.name] is None
    if argument.is_past_the_end(draw.params) or (argument.length and is_given_as_none):
        return None
    if argument.leaves:
        return [Leaf(name) for name in argument.leaves[: draw.params[argument.length or ""]]]
    if not argument.is_tensor:
        return _scalar(argument, draw, given)
    if argument.name in given:
        if is_given_as_none and argument.optional:
            return None
        array = _conform(op, argument, draw, np.asarray(given[argument.name]))
    elif argument.optional and _is_left_out(op, case, argument):
        return None
    else:
        array = _default_tensor(op, argument, draw)
    if argument.packing:
        _require_packable(argument, argument.packing, array)
    array.flags.writeable = False
    return array


def _is_left_out(op: Op, case: Case, argument: Argument) -> bool:
    if op.around is not None:
        edge = case.params.get(edge_param(argument.name), USUAL)
        return bool(edge == LEFT_OUT or (edge == USUAL and op.around.get(argument.name, USUAL) is None))
    word, name = parts_of(case.params)
    return (
        word != ALL_GIVEN and name != argument.name and Stream(op.name, case.stream_key, argument.name).number(3) == 0
    )


def _require_packable(argument: Argument, packing: Packing, array: Array) -> None:
    require_whole_elements(argument, array)
    if not np.array_equal(packing.wrapped(array), array):
        raise DefinitionError(f"{argument.name} has values that do not fit {packing.name}")


def _scalar(argument: Argument, draw: Draw, given: dict[str, Any]) -> Any:
    name, kind = argument.name, argument.scalar_type
    if kind is None:
        return None
    if argument.default is not None and not argument.choices and draw.has(DEFAULTS):
        return argument.default
    if kind is list:
        return _numbers(argument, draw, given)
    if name in given:
        return kind(given[name])
    if name in draw.params:
        return kind(draw.params[name]) if argument.equals else draw.params[name]
    if argument.equals:
        return kind(evaluate(argument.equals, draw.params))
    if kind is str:
        if argument.default is None:
            raise DefinitionError(f"{name} is a str with no default, so the inputs function must supply it")
        return argument.default
    is_small = draw.params.get(VARIANT) == SMALL_SCALARS
    if kind is int:
        low, high = argument.range or (0, 100)
        return int(draw[name].integers(int(low), int(high)))
    if argument.range:
        options = _floats_between(*argument.range)
        return min(options, key=abs) if is_small else draw[name].pick(options)
    return draw[name].pick(_SMALL_FLOATS if is_small else _SCALAR_FLOATS)


def _numbers(argument: Argument, draw: Draw, given: dict[str, Any]) -> list[int]:
    name, length = argument.name, None if argument.length is None else evaluate(argument.length, draw.params)
    if name not in given:
        count = draw[name].pick((1, 2, 3, 5)) if length is None else length
        return list(draw[name].shaped(count).integers(0, 100).tolist())
    if length not in (None, len(given[name])):
        raise DefinitionError(f"{name} has {len(given[name])} numbers, and is declared to have {length}")
    return [int(number) for number in given[name]]


def _floats_between(low: float, high: float) -> list[float]:
    """Both ends, some evenly spread values, and the powers of ten between them."""
    spread = [low + (high - low) * share for share in (0.125, 0.5, 0.8125)]
    powers = [sign * float(f"1e{exponent}") for exponent in range(-12, 7) for sign in (1, -1)]
    return [low, high, *spread, *(value for value in (0.0, *powers) if low < value < high)]


def _default_tensor(op: Op, argument: Argument, draw: Draw) -> Array:
    if argument.shape is None:
        raise DefinitionError(f"{argument.name} may have any shape, so the inputs function must supply it")
    source, dtype = draw[argument.name], op.dtype_for(argument, draw.params)
    if argument.role is Role.OUT:
        return poisoned_as(argument, source.shape, dtype)
    if is_float(dtype):
        # Upstream gradients do not grow with the inputs, and huge ones would only overflow.
        return source.floats("ordinary" if argument.gradient_of else None)
    return source.flags() if dtype.kind == "b" else source.integers()


def _conform(op: Op, argument: Argument, draw: Draw, array: Array) -> Array:
    expected_shape, dtype = draw[argument.name].shape, op.dtype_for(argument, draw.params)
    if argument.shape is not None and array.shape != expected_shape:
        if array.ndim:
            raise DefinitionError(f"{argument.name} has shape {array.shape}, and is declared as {expected_shape}")
        array = np.full(expected_shape, array)
    converted = convert(array, dtype)
    if converted is not array and not is_float(dtype) and not np.array_equal(converted, array):
        raise DefinitionError(f"{argument.name} has values that do not fit {dtype}")
    return np.asarray(converted, order="C")


def setup_for(op: Op, case: Case) -> Setup:
    layouts: dict[str, str] = {}
    word, named = parts_of(case.params)
    for tensor in (each for each in op.tensors if Trait.DENSE not in each.traits):
        if word == EXPANDED and not named:
            layouts[tensor.name] = EXPANDED if tensor in free_floats(op) else "padded"
        elif word in (*LONE_LAYOUTS, *ZERO_STRIDES):
            if named in (tensor.name, ""):
                layouts[tensor.name] = word
        elif "transposed" in case.params:
            if tensor.name == case.params["transposed"]:
                layouts[tensor.name] = "transposed"
        elif STRIDED in (word, *case.tags):
            layouts[tensor.name] = Stream(op.stream_key, case.stream_key, tensor.name).pick(_STRIDED_LAYOUTS)
        elif OFFSET in (word, *case.tags):
            layouts[tensor.name] = "offset"
        elif COLUMNS in case.tags and tensor.shape and len(tensor.shape) == 1 and tensor.size_names:
            layouts[tensor.name] = "column"
    variables = case.edits.variables if case.edits else ()
    return Setup(
        layouts=layouts,
        environment={**dict.fromkeys(variables, "1"), **{name: case.params[name] for name in op.environment}},
        omit_defaults=DEFAULTS in case.tags,
        has_nonfinite=kind_of(case) == NONFINITE or word == ZERO_ROWS,
    )


def bytes_needed(op: Op, case: Case, ranks: int) -> int:
    """The size of one set of inputs and outputs, known before any is allocated."""
    total = 0
    sizes = op.with_guessed_sizes(case.params)
    for tensor in (each for each in op.tensors + op.returns if each.dtypes and not each.is_past_the_end(sizes)):
        # Where a tensor may have any shape, the case's work is the best guess at its size.
        elements = op.work_for(case.params) if tensor.shape is None else math.prod(tensor.shape_for(sizes) or ())
        copies = ranks if tensor.per_rank else 1
        total += elements * copies * op.dtype_for(tensor, case.params).itemsize
    return total


def digest(groups: Iterable[Arguments]) -> str:
    """A fingerprint of inputs: equal digests mean that two machines ran the same case."""
    hasher = hashlib.sha256()
    for arguments in groups:
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                hasher.update(f"{name}{value.itemsize}{value.shape}".encode())
                hasher.update(np.ascontiguousarray(bits(value)).data)
            else:
                hasher.update(f"{name}={value!r}".encode())
    return hasher.hexdigest()[:16]
