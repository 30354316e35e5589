"""Catching a broken declaration when it is made, and not halfway through a run."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from conformance.cases.domains.base import BaseDomain
from conformance.cases.domains.floats import Floats, Rows
from conformance.cases.domains.integers import Apart, BlockTable, Ints, Offsets
from conformance.cases.domains.listed import Flags
from conformance.declaration.comparisons import validate_allowances, validate_comparison, validate_tolerance
from conformance.spec.argument import Role
from conformance.spec.case import (
    COLUMNS,
    DEFAULTS,
    EXTREME,
    FAMILIES,
    GIANT,
    OFFSET,
    PROBE_KINDS,
    PRODUCTION,
    STRIDED,
)
from conformance.spec.dtypes import DType, as_dtype, is_float
from conformance.spec.errors import DefinitionError, UsageError, require_known
from conformance.spec.expressions import names_in
from conformance.spec.implementation import MODES, Implementation
from conformance.spec.op import Op
from conformance.spec.sizes import Size
from conformance.spec.target import Target

RESERVED_PARAMS = ("dtype", "values", "draw", "transposed")
# With more, even a size of 2 on each axis leaves no room to stretch one.
_MOST_AXES = 12
_LAYOUT_TAGS = (STRIDED, OFFSET, COLUMNS, DEFAULTS)


def validate(op: Op) -> None:
    if not op.outputs:
        raise DefinitionError("it has no InOut, Out or Returned tensor, so there is nothing to compare")
    if len(op.named) < len(op.arguments) + len(op.returns):
        raise DefinitionError("a returned tensor, or a gradient, has the name of another tensor")
    _validate_sizes(op)
    require_known("output", [*op.compare, *op.unspecified], [output.name for output in op.outputs])
    for argument in op.named.values():
        if len(argument.shape or ()) > _MOST_AXES:
            raise DefinitionError(f"{argument.name} has more than {_MOST_AXES} axes; join some, as in 'A * B'")
        if len(argument.dtypes) > 1 and argument.dtypes not in op.dtype_params:
            raise DefinitionError(f"{argument.name} has a set of dtypes that no argument has")
        if argument.is_scratch and argument.role is not Role.IN:
            raise DefinitionError(f"{argument.name} is Scratch, so nothing is compared there: declare it In")
        if op.has_ranks and (argument.position is not None or argument.packing):
            raise DefinitionError(f"an op with ranks takes no list and no packed tensor, such as {argument.name}")
        if argument.scalar_type is str and not (
            argument.choices or argument.default is not None or op.inputs or argument.name in op.domains
        ):
            raise DefinitionError(f"{argument.name} needs values: write it as a Literal, or give it a default")
        if op.has_ranks and argument.role in (Role.OUT, Role.IN_OUT) and not argument.per_rank:
            raise DefinitionError(f"each rank writes its own {argument.name}, so mark it PerRank")
    _validate_choices(op)
    _validate_around(op)
    for name, domain in op.domains.items():
        validate_domain(op, name, domain)
    validate_allowances(op, op.allowance)
    for stated in (*op.cases, *op.production):
        _validate_stated_case(op, stated)
    for name, comparison in op.compare.items():
        validate_comparison(op, op.named[name], comparison)
    for name, function in {"inputs": op.inputs, **op.unspecified}.items():
        if function is not None and not callable(function):
            raise DefinitionError(f"{name} must be given a function, not {function!r}")
    for implementation in op.implementations:
        validate_implementation(op, implementation)
    require_distinct_names(op.implementations)


def require_distinct_names(implementations: Sequence[Implementation]) -> None:
    """Raise if two names differ at most in letter case, as implementations are chosen by name in any case."""
    names = [implementation.name.lower() for implementation in implementations]
    for position, name in enumerate(names):
        if name in names[:position]:
            raise DefinitionError(f"two implementations have the same name, {name!r}; give each its own")


def validate_implementation(op: Op, implementation: Implementation) -> None:
    for field in ("targets", "modes"):
        if isinstance(values := getattr(implementation, field), str) or not values:
            raise DefinitionError(f"the {field} of {implementation.name} must be a list with at least one entry")
    if isinstance(implementation.launcher, str):
        raise DefinitionError(f"the launcher of {implementation.name} must be a list of words")
    for name, value in implementation.environment.items():
        if not (name and isinstance(value, str)) or "=" in name or "\0" in name + value:
            raise DefinitionError(f"the environment of {implementation.name} cannot hold {name!r}: {value!r}")
    for pattern in implementation.targets:
        Target.parse(pattern)
    for name, tolerance in implementation.tolerance.items():
        validate_tolerance(name, tolerance)
    validate_allowances(op, implementation.allowance)
    require_known("mode", implementation.modes, MODES)
    require_known("output", op.by_leaf(implementation.tolerance), [output.name for output in op.outputs])
    if limits := implementation.limits:
        require_known("limit", limits.allow, [*op.dtype_params.values(), *op.sizes, *op.derived, *op.choices])
        require_known("tag", limits.without, [*op.tags, *FAMILIES, EXTREME, GIANT, PRODUCTION, *PROBE_KINDS])


def validate_domain(op: Op, name: str, domain: object) -> None:
    if not isinstance(domain, BaseDomain):
        raise DefinitionError(f"the domain of {name} must be one such as Ints(0, 9), not {domain!r}")
    argument, sizes = op.named[name], [*op.sizes, *op.derived, *op.measured, *op.choices]
    for expression in domain.expressions():
        require_known("size or argument", names_in(expression), [*sizes, *(each.name for each in op.arguments)])
    kinds = {"f" if is_float(each) else each.kind.replace("u", "i") for each in argument.dtypes}
    kinds |= {kind for kind, number in (("i", int), ("f", float)) if argument.scalar_type is number}
    for kind, domains in (("i", (Ints, Offsets, BlockTable, Apart)), ("f", (Floats, Rows)), ("b", (Flags,))):
        if isinstance(domain, domains) and kinds - {kind}:
            raise DefinitionError(f"{domain!r} cannot be the domain of {name}, which holds another kind of number")
    if argument.is_tensor and argument.shape is None:
        raise DefinitionError(f"{name} may have any shape, so the inputs function must supply it")


def _expressions(domain: object) -> Iterable[str]:
    return domain.expressions() if isinstance(domain, BaseDomain) else ()


def _validate_around(op: Op) -> None:
    if op.around is None:
        return
    if op.has_ranks:
        raise DefinitionError("around is for an op that has no ranks")
    known = [*op.sizes, *op.dtype_params.values(), *op.choices, *(each.name for each in op.arguments)]
    require_known("name in around", op.around, known)
    _validate_stated_case(
        op, {name: value for name, value in op.around.items() if name not in op.named or name in op.sizes}
    )
    for name, usual in op.around.items():
        if name in op.domains and usual is not None:
            validate_domain(op, name, usual)


def _validate_choices(op: Op) -> None:
    for name, values in op.choices.items():
        if isinstance(values, str) or not len(values):
            raise DefinitionError(f"the choice {name} must be a list with at least one value")
    for name in op.environment:
        if not all(value is None or isinstance(value, str) for value in op.choices[name]):
            raise DefinitionError(f"the values of the environment variable {name} must be strings or None")


def _validate_stated_case(op: Op, stated: Mapping[str, Any]) -> None:
    """Raise if a stated case is outside the contract, where it would get a correct kernel blamed."""
    if not isinstance(stated, Mapping):
        raise DefinitionError(f"a stated case must be a dict of parameters, not {stated!r}")
    known = [*op.sizes, *op.derived, *op.choices, *op.dtype_params.values(), *RESERVED_PARAMS, "tags"]
    # An inputs function may read values and tags of its own from a case.
    misspelt = [name for name in stated if op.inputs is None or name.lower() in map(str.lower, known)]
    require_known("parameter of a stated case", [name for name in misspelt if name not in op.named], known)
    if op.inputs is None:
        require_known("tag", stated.get("tags", ()), [*op.tags, *_LAYOUT_TAGS])
    sizes: dict[str, Any] = {}
    for name, size in op.sizes.items():
        sizes[name] = stated.get(name, size.nearest(2, sizes))
        if not isinstance(sizes[name], Integral) or not size.allows(sizes[name], sizes):
            raise DefinitionError(f"the stated case {dict(stated)} is outside the contract: {name} must be {size}")
    options: dict[str, Sequence[Any]] = {"values": FAMILIES, **op.choices}
    for dtypes, param in op.dtype_params.items():
        if param in stated and not any(_is_dtype(stated[param], dtype) for dtype in dtypes):
            raise DefinitionError(f"the stated case {dict(stated)} has a {param} that the op does not take")
    for name, values in options.items():
        is_open = name in op.choices and name not in op.named  # only a scalar's choices are part of the contract
        if name in stated and stated[name] not in values and not is_open:
            raise DefinitionError(f"the stated case {dict(stated)} is outside the contract: {name} is not in {values}")


def _is_dtype(spec: object, dtype: DType) -> bool:
    try:
        return as_dtype(spec.lower() if isinstance(spec, str) else spec) == dtype
    except (TypeError, ValueError):
        return False


def _validate_sizes(op: Op) -> None:
    for name in (*op.sizes, *op.derived, *op.measured, *op.choices):
        if name in RESERVED_PARAMS:
            raise DefinitionError(f"{name!r} is reserved; give that size or choice another name")
    earlier: list[str] = []
    for name, size in op.sizes.items():
        _validate_size(op, name, size, earlier)
        earlier.append(name)
    for name, expression in op.derived.items():
        try:
            require_known("size", names_in(expression), [*earlier, *op.choices])
        except UsageError as error:
            raise DefinitionError(f"{error} (a size that is in no shape must be listed in `sizes`)") from None
        earlier.append(name)
    for name, expression in op.measured.items():
        require_known(
            "size or argument", names_in(expression), [*earlier, *op.choices, *(each.name for each in op.arguments)]
        )
        earlier.append(name)
    require_known("size", names_in(op.work or "0"), [*earlier, *op.choices])
    for output in op.returns:
        if output.name in earlier:
            raise DefinitionError(f"{output.name} is a size; a returned tensor's name comes before its shape")
    # An inputs function may use a size that no shape does.
    if op.inputs is None:
        used = {name for argument in op.named.values() for name in argument.size_names}
        used |= {name for expression in (*op.derived.values(), *op.measured.values()) for name in names_in(expression)}
        used |= {name for each in op.domains.values() for bound in _expressions(each) for name in names_in(bound)}
        require_known("size", [name for name in op.sizes if name not in used], used)


def _validate_size(op: Op, name: str, size: object, earlier: Sequence[str]) -> None:
    if not isinstance(size, Size):
        raise DefinitionError(f"size {name} must be a Size or an expression, not {size!r}")
    numbers = [bound for bound in (size.min, size.max) if not isinstance(bound, str | None)]
    if not all(isinstance(each, Integral) and each >= 0 for each in (*numbers, *size.only, size.multiple_of - 1)):
        raise DefinitionError(f"size {name} needs whole numbers that are not negative, and has {size!r}")
    named_bounds = [bound for bound in (size.min, size.max) if isinstance(bound, str)]
    for bound in named_bounds:
        if bound in op.derived or bound in op.measured or not bound.isidentifier():
            remedy = "choose a smaller number, or meet the bound in an `inputs` function"
            raise DefinitionError(f"a bound of {name} must be a number or a plain size, not {bound!r}; {remedy}")
    require_known("earlier size", named_bounds, earlier)
    if isinstance(size.min, int) and not isinstance(size.max, str) and size.nearest(size.min, {}) is None:
        raise DefinitionError(f"size {name} allows no value")
