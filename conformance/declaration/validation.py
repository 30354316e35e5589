"""Catching a broken declaration when it is made, and not halfway through a run."""

from collections.abc import Iterable

from conformance.model.argument import Role
from conformance.model.case import EXTREME, FAMILIES, PRODUCTION
from conformance.model.errors import DefinitionError, unknown_name
from conformance.model.implementation import MODES, Implementation
from conformance.model.op import Op
from conformance.model.sizes import Size, names_in
from conformance.model.target import Target

_RESERVED_PARAMS = ("dtype", "values", "draw", "transposed")


def validate(op: Op) -> None:
    if not op.outputs:
        raise DefinitionError("it has no InOut, Out or Returned tensor, so there is nothing to compare")
    if len(op.named) < len(op.arguments) + len(op.returns):
        raise DefinitionError("a returned tensor has the name of another tensor")
    _validate_sizes(op)
    _require_known("output", [*op.compare, *op.unspecified], [output.name for output in op.outputs])
    for argument in op.named.values():
        if len(argument.dtypes) > 1 and argument.dtypes not in op.dtype_params:
            raise DefinitionError(f"{argument.name} has a set of dtypes that no argument has")
        if op.has_ranks and argument.role in (Role.OUT, Role.IN_OUT) and not argument.per_rank:
            raise DefinitionError(f"each rank writes its own {argument.name}, so mark it PerRank")
    names = [implementation.name for implementation in op.implementations]
    if len(set(names)) < len(names):
        raise DefinitionError("two implementations have the same name")
    for implementation in op.implementations:
        validate_implementation(op, implementation)


def validate_implementation(op: Op, implementation: Implementation) -> None:
    if isinstance(implementation.targets, str):
        raise DefinitionError(f"the targets of {implementation.name} must be a list")
    for pattern in implementation.targets:
        Target.parse(pattern)
    _require_known("mode", implementation.modes, MODES)
    _require_known("output", implementation.tolerance, [output.name for output in op.outputs])
    if limits := implementation.limits:
        _require_known("limit", limits.allow, [*op.dtype_params.values(), *op.sizes, *op.derived, *op.choices])
        _require_known("tag", limits.without, [*op.tags, *FAMILIES, EXTREME, PRODUCTION])


def _validate_sizes(op: Op) -> None:
    for name in {*op.sizes, *op.derived, *op.choices} & set(_RESERVED_PARAMS):
        raise DefinitionError(f"{name!r} is reserved; give that size or choice another name")
    earlier: list[str] = []
    for name, size in op.sizes.items():
        if not isinstance(size, Size):
            raise DefinitionError(f"size {name} must be a Size or an expression, not {size!r}")
        _require_known("earlier size", [bound for bound in (size.min, size.max) if isinstance(bound, str)], earlier)
        if isinstance(size.min, int) and not isinstance(size.max, str) and size.nearest(size.min, {}) is None:
            raise DefinitionError(f"size {name} allows no value")
        earlier.append(name)
    for name, expression in op.derived.items():
        _require_known("size", names_in(expression), [*earlier, *op.choices])
        earlier.append(name)
    _require_known("size", names_in(op.work or "0"), [*earlier, *op.choices])
    for output in op.returns:
        if output.name in earlier:
            raise DefinitionError(f"{output.name} is a size; a returned tensor's name comes before its shape")
    # An inputs function may use a size that no shape does.
    if op.inputs is None:
        used = {name for argument in op.named.values() for name in argument.size_names}
        used |= {name for expression in op.derived.values() for name in names_in(expression)}
        _require_known("size", [name for name in op.sizes if name not in used], used)


def _require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)
