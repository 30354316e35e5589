"""Triton kernels, which torch's targets run: through the interpreter on the CPU, and compiled on a device."""

import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import wrapt

from conformance.backends import clock
from conformance.spec.errors import Unsupported

_NO_BFLOAT16 = "Triton's interpreter silently gives wrong bfloat16 values, so that dtype needs a device"


_interpreted = threading.Event()


def was_interpreted() -> bool:
    """Return whether the interpreter has run a kernel since this was last asked."""
    found = _interpreted.is_set()
    _interpreted.clear()
    return found


@cache
def watch_triton() -> None:
    """This imports nothing. It acts if a kernel imports Triton."""
    wrapt.register_post_import_hook(_refuse_bfloat16, "triton.runtime.interpreter")
    wrapt.register_post_import_hook(_stop_clock_while_compiling, "triton.runtime.jit")


def _refuse_bfloat16(interpreter: ModuleType) -> None:
    def run(launch: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if any(str(getattr(each, "dtype", each)).endswith(("bfloat16", "bf16")) for each in (*args, *kwargs.values())):
            raise Unsupported(_NO_BFLOAT16)
        _interpreted.set()
        return launch(*args, **kwargs)

    wrapt.wrap_function_wrapper(interpreter, "InterpretedFunction.run", run)


def _stop_clock_while_compiling(jit: ModuleType) -> None:
    """The hooks are called before and after each compilation. They moved to `knobs` in Triton 3.4."""
    if hasattr(jit, "knobs"):
        owner, before, after = jit.knobs.runtime, "jit_cache_hook", "jit_post_compile_hook"
    else:
        owner, before, after = jit.JITFunction, "cache_hook", "compiled_hook"
    for name, action in ((before, clock.stop), (after, clock.start)):
        if getattr(owner, name, None) is None:
            setattr(owner, name, lambda action=action, **_: action())
