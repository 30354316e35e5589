"""Watching every op that reaches torch's dispatcher."""

import re
import threading
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from inspect import Parameter, Signature
from keyword import iskeyword
from types import ModuleType
from typing import Any

import wrapt

from conformance.capture.recorder import Recorder
from conformance.capture.torch_homes import Registrations
from conformance.capture.watched import Watched, reason_to_leave_out
from conformance.files.capture import COLLECTIVE, NO_WORK, READS_AROUND, UNINITIALISED, VIEW

_LEFT_OUT = {
    UNINITIALISED: r"aten::(_?empty.*|new_empty.*|resize.*|_resize_output_?)",
    COLLECTIVE: r"(_?c10d.*|_dtensor|symm_mem)::.*",
    VIEW: r"aten::(_unsafe_view|set_|lift_fresh|unsafe_split.*|unsafe_chunk)",
    READS_AROUND: r"aten::as_strided_(copy|scatter)",
    NO_WORK: r"(profiler|prim)::.*|aten::(record_stream|_?pin_memory|is_pinned|sym_.*)",
}
# Results that exist for a backward pass, and that each device fills in its own way or not at all.
_SCRATCH = re.compile(r"philox_.*|rng_state|unused|debug_attn_mask|reserve.*|workspace|cum_seq_[qk]")
_NUMBERS = (bool, int, float, complex)


def watch_torch(torch: ModuleType, recorder: Recorder) -> None:
    describe = cache(partial(_watched, torch, Registrations(torch, recorder.start)))
    tensor_places = cache(partial(_places_that_take_no_number, torch))
    base: Any = import_module("torch.utils._python_dispatch").TorchDispatchMode

    class Mode(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            """Let `torch.compile` work under this mode. Otherwise it would run the program's functions eagerly."""
            return True

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            __tracebackhide__ = True
            if any(type(each) in _NUMBERS for place in tensor_places(op) for each in _items(args, place)):
                args = [_as_tensors(torch, x) if place in tensor_places(op) else x for place, x in enumerate(args)]
            return recorder.call(describe(op), op, tuple(args), kwargs or {})

    def start_watched(start: Any, thread: Any, args: Any, kwargs: Any) -> Any:
        """Start a thread that enters a mode of its own, because a mode applies to one thread only."""
        run = thread.run

        def run_watched() -> None:
            del thread.run
            with Mode():
                run()

        thread.run = run_watched
        return start(*args, **kwargs)

    wrapt.wrap_function_wrapper(threading, "Thread.start", start_watched)
    if not hasattr(base, "ignore_compile_internals"):
        wrapt.wrap_function_wrapper(torch, "compile", partial(_note_eager_run, recorder))
    Mode().__enter__()


def _note_eager_run(recorder: Recorder, compile_: Any, _: Any, args: Any, kwargs: Any) -> Any:
    recorder.journal.leave_out("torch.compile", "before torch 2.9, --watch torch makes compiled code run eagerly")
    return compile_(*args, **kwargs)


def _places_that_take_no_number(torch: ModuleType, op: Any) -> tuple[int, ...]:
    """Return the positions of the op's arguments where a Python number must become a tensor again.

    A mode gets a tensor that stands for a number as that number. In a trace, each length of a shape is one.
    """
    if not isinstance(op, torch._ops.OpOverload):
        return ()
    if op.namespace in ("aten", "prims") and torch._C._should_allow_numbers_as_tensors(op._opname):
        return ()
    return tuple(place for place, each in enumerate(op._schema.arguments) if "Tensor" in str(each.type))


def _items(args: Sequence[Any], place: int) -> Sequence[Any]:
    return () if place >= len(args) else args[place] if type(args[place]) is list else (args[place],)


def _as_tensors(torch: ModuleType, value: Any) -> Any:
    if type(value) is list:
        return [_as_tensors(torch, each) for each in value]
    return torch.scalar_tensor(value, dtype=type(value)) if type(value) in _NUMBERS else value


def _watched(torch: ModuleType, registrations: Registrations, op: Any) -> Watched:
    if not isinstance(op, torch._ops.OpOverload):
        return Watched(str(op), "", why_left_out="it takes a function")
    schema = op._schema
    reason = reason_to_leave_out(schema.name, _LEFT_OUT)
    # Under `inference_mode`, `to`, `contiguous` and `reshape` come here whole. Only the call shows whether they copy.
    may_copy = op.is_view and op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if (op.is_view and not may_copy) or torch.Tag.inplace_view in op.tags:
        reason = reason or VIEW
    return Watched(
        name=str(op).removesuffix(".default"),
        source=f"torch:ops.{op}",
        framework="torch",
        signature=Signature([_parameter(each) for each in schema.arguments], __validate_parameters__=False),
        why_left_out=reason,
        may_give_a_view=may_copy,
        left_open=[f"return[{place}]" for place, each in enumerate(schema.returns) if _SCRATCH.fullmatch(each.name)],
        find_homes=cache(partial(registrations.homes_of, schema.name)),
    )


def _parameter(argument: Any) -> Parameter:
    """Return an argument of a schema as an optional parameter. The dispatcher leaves out what has its default value."""
    kind = Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(f"{argument.name}_" if iskeyword(argument.name) else argument.name, kind, default=None)
