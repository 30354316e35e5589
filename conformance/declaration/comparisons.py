"""Checking how a declaration asks for its outputs to be compared."""

import math
from collections.abc import Mapping
from numbers import Real

from conformance.spec.argument import Argument
from conformance.spec.comparisons import Allowance, AnyOrder, Exact, Follows, Quantized, Sampled, Tolerance, TopK
from conformance.spec.dtypes import as_dtype
from conformance.spec.errors import DefinitionError, require_known
from conformance.spec.op import Op


def validate_tolerance(output: str, tolerance: object) -> None:
    if not isinstance(tolerance, Tolerance):
        raise DefinitionError(f"the tolerance of {output} must be a Tolerance, not {tolerance!r}")
    _require_margin("rtol", output, tolerance.rtol)
    _require_margin("atol", output, tolerance.atol)


def validate_allowances(op: Op, allowances: Mapping[str, Allowance]) -> None:
    require_known("output", op.by_leaf(allowances), [output.name for output in op.outputs])
    for output, allowance in allowances.items():
        if not isinstance(allowance, Allowance):
            raise DefinitionError(f"the allowance of {output} must be an Allowance, not {allowance!r}")
        _require_margin("floor", output, allowance.floor)


def _require_margin(name: str, output: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise DefinitionError(f"the {name} of {output} must be a finite number that is not negative, not {value!r}")


def validate_comparison(op: Op, output: Argument, comparison: object) -> None:
    name = output.name
    if isinstance(comparison, Tolerance):
        validate_tolerance(name, comparison)
    elif isinstance(comparison, Quantized):
        if not _is_integer_dtype(comparison.dtype):
            raise DefinitionError(f"Quantized needs an integer dtype for {name}, not {comparison.dtype!r}")
        if getattr(comparison.dtype, "packing", None) and output.packing is None:
            raise DefinitionError(f"{name} is quantized to four bits, so declare it int4 or uint4")
        if comparison.when is not None and not isinstance(comparison.when, str):
            raise DefinitionError(f"the `when` of {name} must name an argument, and is {comparison.when!r}")
        require_known("argument", filter(None, [comparison.when]), [argument.name for argument in op.arguments])
    elif isinstance(comparison, TopK):
        if not callable(comparison.scores) or output.shape == ():
            raise DefinitionError(f"TopK needs a function for the scores, and {name} must have an axis")
    elif isinstance(comparison, Follows | Sampled) and (op.has_ranks or op.wiring):
        raise DefinitionError(f"{type(comparison).__name__} is for an op that has no ranks and no stages")
    elif isinstance(comparison, Follows):
        _validate_follows(op, name, comparison)
    elif isinstance(comparison, Sampled):
        _validate_sampled(op, output, comparison)
    elif isinstance(comparison, AnyOrder):
        if output.shape is not None and not -len(output.shape) <= comparison.axis < len(output.shape):
            raise DefinitionError(f"{name} has no axis {comparison.axis} whose order could be free")
    elif isinstance(comparison, type):
        raise DefinitionError(f"the comparison of {name} is a class; write {comparison.__name__}(...)")
    elif not (isinstance(comparison, Exact) or comparison is None or callable(comparison)):
        kinds = "Exact, Tolerance, TopK, Quantized, Follows, AnyOrder, Sampled or a function"
        raise DefinitionError(f"the comparison of {name} must be one of {kinds}, not {comparison!r}")


def _is_integer_dtype(spec: object) -> bool:
    try:
        return as_dtype(spec).kind in "iu"
    except (TypeError, ValueError):
        return False


def _validate_follows(op: Op, name: str, follows: Follows) -> None:
    require_known(
        "output to follow", follows.names, [each.name for each in op.outputs if each.name not in op.followers]
    )
    if isinstance(follows.value, str) and len(follows.names) == 1:
        require_known("tensor", [follows.value], [each.name for each in op.tensors])
    elif not (callable(follows.value) and follows.names):
        raise DefinitionError(f"{name} must follow some outputs by a function, or one output by the name of a tensor")


def _validate_sampled(op: Op, output: Argument, sampled: Sampled) -> None:
    if not callable(sampled.weights) or not all(dtype.kind in "iu" for dtype in output.dtypes):
        raise DefinitionError(f"Sampled needs a function for the weights, and {output.name} must hold integers")
    seeds = [each.name for each in op.arguments if each.scalar_type is int or each.shape in ((), ("1",))]
    if sampled.seed is not None and sampled.seed not in seeds and not op.has_open_signature:
        raise DefinitionError(f"the seed of {output.name} must name an int, or a tensor of one integer")
