"""Catching a broken declaration when it is made, and not halfway through a run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from conformance.model.argument import Argument, Role
from conformance.model.case import COLUMNS, DEFAULTS, EXTREME, FAMILIES, OFFSET, PROBE_KINDS, PRODUCTION, STRIDED
from conformance.model.comparisons import Allowance, Exact, Quantized, Tolerance, TopK
from conformance.model.dtypes import DType, as_dtype
from conformance.model.errors import DefinitionError, UsageError, unknown_name
from conformance.model.expressions import names_in
from conformance.model.implementation import MODES, Implementation
from conformance.model.op import Op
from conformance.model.sizes import Size
from conformance.model.target import Target

_RESERVED_PARAMS = ("dtype", "values", "draw", "transposed")
# With more, even a size of 2 on each axis leaves no room to stretch one.
_MOST_AXES = 12
_LAYOUT_TAGS = (STRIDED, OFFSET, COLUMNS, DEFAULTS)


def validate(op: Op) -> None:
    if not op.outputs:
        raise DefinitionError("it has no InOut, Out or Returned tensor, so there is nothing to compare")
    if len(op.named) < len(op.arguments) + len(op.returns):
        raise DefinitionError("a returned tensor has the name of another tensor")
    _validate_sizes(op)
    _require_known("output", [*op.compare, *op.unspecified], [output.name for output in op.outputs])
    for argument in op.named.values():
        if len(argument.shape or ()) > _MOST_AXES:
            raise DefinitionError(f"{argument.name} has more than {_MOST_AXES} axes; join some, as in 'A * B'")
        if len(argument.dtypes) > 1 and argument.dtypes not in op.dtype_params:
            raise DefinitionError(f"{argument.name} has a set of dtypes that no argument has")
        if op.has_ranks and argument.role in (Role.OUT, Role.IN_OUT) and not argument.per_rank:
            raise DefinitionError(f"each rank writes its own {argument.name}, so mark it PerRank")
    _validate_choices(op)
    _validate_allowances(op, op.allowance)
    for stated in (*op.cases, *op.production):
        _validate_stated_case(op, stated)
    for name, comparison in op.compare.items():
        _validate_comparison(op, op.named[name], comparison)
    for name, function in {"inputs": op.inputs, **op.unspecified}.items():
        if function is not None and not callable(function):
            raise DefinitionError(f"{name} must be given a function, not {function!r}")
    for implementation in op.implementations:
        validate_implementation(op, implementation)
    require_distinct_names(op.implementations)


def require_distinct_names(implementations: Sequence[Implementation]) -> None:
    """They are chosen by name, in any letter case."""
    names = [implementation.name.lower() for implementation in implementations]
    for name in (name for position, name in enumerate(names) if name in names[:position]):
        raise DefinitionError(f"two implementations have the same name, {name!r}; give each its own")


def validate_implementation(op: Op, implementation: Implementation) -> None:
    for field in ("targets", "modes"):
        if isinstance(values := getattr(implementation, field), str) or not values:
            raise DefinitionError(f"the {field} of {implementation.name} must be a list with at least one entry")
    for pattern in implementation.targets:
        Target.parse(pattern)
    for name, tolerance in implementation.tolerance.items():
        _validate_tolerance(name, tolerance)
    _validate_allowances(op, implementation.allowance)
    _require_known("mode", implementation.modes, MODES)
    _require_known("output", implementation.tolerance, [output.name for output in op.outputs])
    if limits := implementation.limits:
        _require_known("limit", limits.allow, [*op.dtype_params.values(), *op.sizes, *op.derived, *op.choices])
        _require_known("tag", limits.without, [*op.tags, *FAMILIES, EXTREME, PRODUCTION, *PROBE_KINDS])


def _validate_tolerance(output: str, tolerance: object) -> None:
    if not isinstance(tolerance, Tolerance):
        raise DefinitionError(f"the tolerance of {output} must be a Tolerance, not {tolerance!r}")
    _require_margin("rtol", output, tolerance.rtol)
    _require_margin("atol", output, tolerance.atol)


def _validate_allowances(op: Op, allowances: Mapping[str, Allowance]) -> None:
    _require_known("output", allowances, [output.name for output in op.outputs])
    for output, allowance in allowances.items():
        if not isinstance(allowance, Allowance):
            raise DefinitionError(f"the allowance of {output} must be an Allowance, not {allowance!r}")
        _require_margin("floor", output, allowance.floor)


def _require_margin(name: str, output: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise DefinitionError(f"the {name} of {output} must be a finite number that is not negative, not {value!r}")


def _validate_comparison(op: Op, output: Argument, comparison: object) -> None:
    name = output.name
    if isinstance(comparison, Tolerance):
        _validate_tolerance(name, comparison)
    elif isinstance(comparison, Quantized):
        if not _is_integer_dtype(comparison.dtype):
            raise DefinitionError(f"Quantized needs an integer dtype for {name}, not {comparison.dtype!r}")
        if comparison.when is not None and not isinstance(comparison.when, str):
            raise DefinitionError(f"the `when` of {name} must name an argument, and is {comparison.when!r}")
        _require_known("argument", filter(None, [comparison.when]), [argument.name for argument in op.arguments])
    elif isinstance(comparison, TopK):
        if not callable(comparison.scores) or output.shape == ():
            raise DefinitionError(f"TopK needs a function for the scores, and {name} must have an axis")
    elif isinstance(comparison, type):
        raise DefinitionError(f"the comparison of {name} is a class; write {comparison.__name__}(...)")
    elif not (isinstance(comparison, Exact) or comparison is None or callable(comparison)):
        kinds = "Exact, Tolerance, TopK, Quantized or a function"
        raise DefinitionError(f"the comparison of {name} must be one of {kinds}, not {comparison!r}")


def _is_integer_dtype(spec: object) -> bool:
    try:
        return as_dtype(spec).kind in "iu"
    except (TypeError, ValueError):
        return False


def _validate_choices(op: Op) -> None:
    for name, values in op.choices.items():
        if isinstance(values, str) or not len(values):
            raise DefinitionError(f"the choice {name} must be a list with at least one value")
    for name in op.environment:
        if not all(value is None or isinstance(value, str) for value in op.choices[name]):
            raise DefinitionError(f"the values of the environment variable {name} must be strings or None")


def _validate_stated_case(op: Op, stated: Mapping[str, Any]) -> None:
    """A case outside the contract would get a correct kernel blamed."""
    if not isinstance(stated, Mapping):
        raise DefinitionError(f"a stated case must be a dict of parameters, not {stated!r}")
    known = [*op.sizes, *op.derived, *op.choices, *op.dtype_params.values(), *_RESERVED_PARAMS, "tags"]
    # An inputs function may read values and tags of its own from a case.
    misspelt = [name for name in stated if op.inputs is None or name.lower() in map(str.lower, known)]
    _require_known("parameter of a stated case", [name for name in misspelt if name not in op.named], known)
    if op.inputs is None:
        _require_known("tag", stated.get("tags", ()), [*op.tags, *_LAYOUT_TAGS])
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
    for name in {*op.sizes, *op.derived, *op.choices} & set(_RESERVED_PARAMS):
        raise DefinitionError(f"{name!r} is reserved; give that size or choice another name")
    earlier: list[str] = []
    for name, size in op.sizes.items():
        if not isinstance(size, Size):
            raise DefinitionError(f"size {name} must be a Size or an expression, not {size!r}")
        numbers = [bound for bound in (size.min, size.max) if not isinstance(bound, str | None)]
        if not all(isinstance(each, Integral) and each >= 0 for each in (*numbers, *size.only, size.multiple_of - 1)):
            raise DefinitionError(f"size {name} needs whole numbers that are not negative, and has {size!r}")
        for bound in (bound for bound in (size.min, size.max) if isinstance(bound, str)):
            if bound in op.derived or not bound.isidentifier():
                remedy = "choose a smaller number, or meet the bound in an `inputs` function"
                raise DefinitionError(f"a bound of {name} must be a number or a plain size, not {bound!r}; {remedy}")
        _require_known("earlier size", [bound for bound in (size.min, size.max) if isinstance(bound, str)], earlier)
        if isinstance(size.min, int) and not isinstance(size.max, str) and size.nearest(size.min, {}) is None:
            raise DefinitionError(f"size {name} allows no value")
        earlier.append(name)
    for name, expression in op.derived.items():
        try:
            _require_known("size", names_in(expression), [*earlier, *op.choices])
        except UsageError as error:
            raise DefinitionError(f"{error} (a size that is in no shape must be listed in `sizes`)") from None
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
