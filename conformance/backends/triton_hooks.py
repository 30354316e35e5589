"""Triton kernels, which torch's targets run: through the interpreter on the CPU, and compiled on a device."""

import re
import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import wrapt

from conformance.backends import clock
from conformance.spec.errors import Unsupported

_WRONG_DTYPES = {"bfloat16": re.compile(r"(bfloat16|bf16)$"), "float8": re.compile(r"(^|\.)(float8_|fp8)")}


_interpreted = threading.Event()


def was_interpreted() -> bool:
    """Return whether the interpreter has run a kernel since this was last asked."""
    found = _interpreted.is_set()
    _interpreted.clear()
    return found


@cache
def watch_triton() -> None:
    """Refuse the dtypes that Triton's interpreter gets wrong, and keep compiling out of the timeout.

    This imports nothing. It acts if a kernel imports Triton.
    """
    wrapt.register_post_import_hook(_refuse_wrong_dtypes, "triton.runtime.interpreter")
    wrapt.register_post_import_hook(_stop_clock_while_compiling, "triton.runtime.jit")


def _refuse_wrong_dtypes(interpreter: ModuleType) -> None:
    def run(launch: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        dtypes = [str(getattr(each, "dtype", each)) for each in (*args, *kwargs.values())]
        for name in (name for name, pattern in _WRONG_DTYPES.items() if any(map(pattern.search, dtypes))):
            raise Unsupported(f"Triton's interpreter silently gives wrong {name} values, so that dtype needs a device")
        _interpreted.set()
        return launch(*args, **kwargs)

    wrapt.wrap_function_wrapper(interpreter, "InterpretedFunction.run", run)


def _stop_clock_while_compiling(jit: ModuleType) -> None:
    """Set the hooks that Triton calls before and after each compilation. They are in `knobs` from Triton 3.4."""
    if hasattr(jit, "knobs"):
        owner, before, after = jit.knobs.runtime, "jit_cache_hook", "jit_post_compile_hook"
    else:
        owner, before, after = jit.JITFunction, "cache_hook", "compiled_hook"
    for name, action in ((before, clock.stop), (after, clock.start)):
        if getattr(owner, name, None) is None:
            setattr(owner, name, lambda action=action, **_: action())
