"""Running an op's reference."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conformance.backends import clock
from conformance.backends.host_arrays import TEXT, plain_result, results_in
from conformance.cases.binding import require_whole_elements
from conformance.judge.comparison.calibration import widen
from conformance.spec.argument import Role, unpacked
from conformance.spec.call import Arguments, Setup
from conformance.spec.comparisons import Exact
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, convert, is_float
from conformance.spec.errors import DefinitionError, describe_exception, locate_exception
from conformance.spec.leaves import as_returned, named_returns, split, with_lists
from conformance.spec.op import Op
from conformance.workers.serving.foreign import in_one_float, observe_reference, outputs_of
from conformance.workers.serving.placeholders import as_numpy_takes_them

#: Given a float tensor's name and values, the array that the reference should get.
Prepare = Callable[[str, Array], Array]


def run_reference(
    op: Op, arguments: Arguments, prepare: Prepare | None = None, on_invalid: Callable[[str], None] | None = None
) -> dict[str, Array]:
    """The outputs, as precise as the reference left them. The caller's arrays are not changed."""
    op = op.forward
    values = {each.name: arguments.get(each.name) for each in op.arguments}
    for tensor in op.tensors:
        if isinstance(array := arguments.get(tensor.name), np.ndarray) and prepare and is_float(array.dtype):
            values[tensor.name] = prepare(tensor.name, array)
    clock.start()
    handling: Any = {} if on_invalid is None else {"invalid": "call", "call": lambda kind, _: on_invalid(kind)}
    try:
        with np.errstate(all="ignore", **handling):
            if prepare and (op.reference_target is not None or op.widest_float != FLOAT64):
                values = in_one_float(op, values, arguments)
            if op.reference_target is None:
                outputs = _call_with_arrays(op, values, arguments)
            else:
                outputs = outputs_of(op, observe_reference(op, values, Setup()))
            return {name: _saturated(op, name, array) for name, array in outputs.items()}
    except DefinitionError as error:
        raise DefinitionError(f"the reference of {op.name} is at fault: {error}") from None
    except (Exception, SystemExit) as error:
        problem = describe_exception(error) + locate_exception(error, op.file)
        if isinstance(error, IndexError) and op.inputs is None and not op.has_open_signature:
            problem += "; if the inputs have constraints, give the op `domains`, or an `inputs` function"
        raise DefinitionError(f"the reference of {op.name} raised {problem}") from error


def _call_with_arrays(op: Op, values: dict[str, Any], original: Arguments) -> dict[str, Array]:
    assert op.reference is not None
    present = [tensor for tensor in op.tensors if isinstance(values.get(tensor.name), np.ndarray)]
    for tensor in present:
        array = values[tensor.name]
        # With no declaration, a reference may write to any tensor the values that it already holds.
        if tensor.is_output or op.has_open_signature:
            values[tensor.name] = array.copy() if array is original[tensor.name] else array
        elif array.flags.writeable:
            values[tensor.name] = array.view()
            values[tensor.name].flags.writeable = False
    returned = op.reference(**as_numpy_takes_them(values))
    return {tensor.name: values[tensor.name] for tensor in present if tensor.is_output} | _name_returned(op, returned)


def _saturated(op: Op, name: str, array: Array) -> Array:
    """Clip a packed output's unrounded values to the range of four bits, as they would be to that of a whole dtype."""
    if name not in op.named or (packing := op.named[name].packing) is None:
        return array
    require_whole_elements(op.named[name], array)
    saturated = np.asarray(np.clip(array, *packing.ends))
    if not is_float(array.dtype) and not np.array_equal(saturated, array):
        raise DefinitionError(f"{name} has values that do not fit {packing.name}")
    return saturated


def _name_returned(op: Op, returned: Any) -> dict[str, Array]:
    if op.has_open_signature:
        results = results_in(returned).items()
        return {name: np.asarray(plain_result(each) if isinstance(each, TEXT) else each) for name, each in results}
    # A reference may give a tensor as a plain list of numbers.
    is_one_tensor = isinstance(returned, list) and len(op.returns) == 1 and op.returns[0].position is None
    values = (returned,) if is_one_tensor else as_returned(op.returns, returned)
    if (named := named_returns(op.returns, values)) is None:
        raise DefinitionError(
            f"it returned {len(values)} values and declares {len({each.whole_name for each in op.returns})}"
        )
    for name in named.keys() - op.named.keys():
        raise DefinitionError(f"it returned {name}, which its declaration has no place for")
    return {name: np.asarray(value) for name, value in named.items()}


def reference_outputs(op: Op, arguments: Arguments) -> dict[str, Array]:
    """What a kernel would give: computed in float32 or better, and rounded once to each output's dtype."""
    outputs = run_reference(op, arguments, lambda _, array: widen(array, FLOAT32) if array.itemsize < 4 else array)
    if exact := [name for name, comparison in op.compare.items() if isinstance(comparison, Exact)]:
        native = run_reference(op, arguments)
        outputs |= {name: native[name] for name in exact if name in native}
    return {name: convert(array, op.output_dtype(op.named[name], arguments)) for name, array in outputs.items()}


class ReferenceKernel:
    """The reference as an implementation on the `numpy` target, on one rank."""

    def __init__(self, op: Op) -> None:
        self._op = op.forward

    def __call__(self, **given: Any) -> Any:
        op = self._op
        values: dict[str, Any] = dict.fromkeys((each.name for each in op.arguments), None) | split(given)
        arguments = {name: self._as_declared(name, value) for name, value in unpacked(op.arguments, values).items()}
        outputs = op.packed(reference_outputs(op, arguments))
        for tensor in op.tensors:
            if tensor.role is not Role.IN and tensor.name in outputs:
                values[tensor.name][...] = outputs[tensor.name].reshape(values[tensor.name].shape)
        names = [output.name for output in op.returns]
        returned = {
            name: np.array(outputs[name][0] if op.has_ranks else outputs[name]) for name in names if name in outputs
        }
        return with_lists(op.returns, returned)

    def _as_declared(self, name: str, value: Any) -> Any:
        argument = self._op.named[name]
        if value is None or not argument.is_tensor:
            return value
        value = value.reshape(-1) if len(argument.shape or ()) == 1 else value
        return value[None] if argument.per_rank else value


def named_by(function: Callable[..., Any], available: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    available = as_numpy_takes_them(available)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in available.items() if takes_all or name in parameters}


def call_by_name(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call one of an op's helper functions with the values that it names."""
    clock.start()
    try:
        with np.errstate(all="ignore"):
            return function(**named_by(function, available))
    except (Exception, SystemExit) as error:
        name = getattr(function, "__name__", "a comparison")
        raise DefinitionError(f"{name} raised {describe_exception(error)}") from error
