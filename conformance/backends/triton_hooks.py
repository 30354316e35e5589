"""Triton kernels, which torch's targets run: through the interpreter on the CPU, and compiled on a device."""

from functools import cache
from types import ModuleType

import wrapt

from conformance.backends import clock
from conformance.backends.triton_floats import mend_floats
from conformance.backends.triton_interpreter import watch_interpreter


@cache
def watch_triton() -> None:
    """Mend and watch Triton's interpreter, and keep compiling out of the timeout.

    This imports nothing. It acts if a kernel imports Triton.
    """
    for hook in (mend_floats, watch_interpreter):
        wrapt.register_post_import_hook(hook, "triton.runtime.interpreter")
    wrapt.register_post_import_hook(_stop_clock_while_compiling, "triton.runtime.jit")


def _stop_clock_while_compiling(jit: ModuleType) -> None:
    """Set the hooks that Triton calls before and after each compilation. They are in `knobs` from Triton 3.4."""
    if hasattr(jit, "knobs"):
        owner, before, after = jit.knobs.runtime, "jit_cache_hook", "jit_post_compile_hook"
    else:
        owner, before, after = jit.JITFunction, "cache_hook", "compiled_hook"
    for name, action in ((before, clock.stop), (after, clock.start)):
        if getattr(owner, name, None) is None:
            setattr(owner, name, lambda action=action, **_: action())
