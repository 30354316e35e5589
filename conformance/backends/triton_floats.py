"""Mending the narrow floats of Triton's interpreter.

It keeps a bfloat16 as an integer, and does arithmetic on that. Its casts cut off or round wrongly, and lose NaN.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import ml_dtypes
import numpy as np
import wrapt

from conformance.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, bits, convert, float_format
from conformance.spec.errors import Unsupported

_DTYPES = {
    "fp64": FLOAT64,
    "fp32": FLOAT32,
    "fp16": FLOAT16,
    "bf16": BFLOAT16,
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
}


def mend_floats(interpreter: ModuleType) -> None:
    def get_bf16(_: object, value: float) -> Any:
        return interpreter.TensorHandle(convert(np.array([value]), BFLOAT16), interpreter.tl.bfloat16)

    for access in ("load", "store"):
        wrapt.wrap_function_wrapper(interpreter._interpreter, access, _on_bits)
    wrapt.wrap_function_wrapper(interpreter, "_get_np_dtype", _with_bfloat16)
    wrapt.wrap_function_wrapper(interpreter, "InterpreterBuilder.create_atomic_rmw", _unless_bfloat16)
    vars(interpreter)["_convert_float"] = _converted
    interpreter.InterpreterBuilder.get_bf16 = get_bf16


def _with_bfloat16(numpy_dtype: Callable[[Any], DType], _: object, args: Any, __: object) -> DType:
    dtype = numpy_dtype(*args)
    return BFLOAT16 if dtype == np.uint16 and args[0].scalar.is_bf16() else dtype


def _on_bits(access: Callable[..., Any], _: object, args: Any, __: object) -> Any:
    """Load or store bfloat16 values as integers. The interpreter's native code takes only NumPy's own dtypes."""
    if all(getattr(each, "dtype", None) != BFLOAT16 for each in args):
        return access(*args)
    plain = (np.dtype(np.uint16) if isinstance(x, np.dtype) else bits(x) if x.dtype == BFLOAT16 else x for x in args)
    loaded = access(*plain)
    return None if loaded is None else loaded.view(BFLOAT16)


def _unless_bfloat16(atomic: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    if args[2].dtype.scalar.is_bf16():
        raise Unsupported("Triton's interpreter has no atomics for bfloat16, so that dtype needs a device")
    return atomic(*args, **kwargs)


def _converted(values: Array, given: Any, wanted: Any, rounding: Any) -> Array:
    """Return the bits of the values in another float type. A float8 saturates, as it does on NVIDIA's cards."""
    for name in {given.name, wanted.name} - _DTYPES.keys():
        raise Unsupported(f"Triton's interpreter gives wrong {name} values, so that dtype needs a device")
    exact, dtype = np.asarray(values).view(_DTYPES[given.name]).astype(FLOAT64), _DTYPES[wanted.name]
    if dtype.itemsize == 1:
        exact = np.asarray(np.clip(exact, -float_format(dtype).largest, float_format(dtype).largest))
    nearest = convert(exact, dtype)
    if getattr(rounding, "name", None) == "RTZ":
        return np.asarray(bits(nearest) - (np.abs(nearest.astype(FLOAT64)) > np.abs(exact)))
    return bits(nearest)
