"""Watching Paddle's built-in ops: the functions of `_C_ops`, and the operators of a tensor, which go around those."""

import re
import sys
from types import ModuleType

from conformance.capture.module_calls import wrapped
from conformance.capture.recorder import Recorder
from conformance.capture.watched import Watched, reason_to_leave_out
from conformance.files.capture import COLLECTIVE, MOVES, RANDOM, UNINITIALISED

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "pow", "mod", "matmul")
_METHODS = (
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")),
    *(f"__{name}__" for name in ("gt", "ge", "lt", "le", "eq", "ne")),
    "_getitem_dygraph",
    "_setitem_dygraph",
)
_NOT_AN_OP = re.compile(r"_.*|get_core_ops.*|run_program")
_LEFT_OUT = {
    UNINITIALISED: r"empty(_like)?",
    # With a seed of its own, such an op leaves the framework's generator alone, and still differs by device.
    RANDOM: r"(uniform|gaussian|rand|truncated_gaussian).*",
    COLLECTIVE: r"(c|mp|p|global|sync|all)_.+|partial_allgather.*|barrier|(broadcast|reduce)_?",
    MOVES: r"memcpy.*|copy_to|share_.*|print",
}


def watch_paddle(paddle: ModuleType, recorder: Recorder) -> None:
    wrappers = {}
    for name, function in vars(paddle._C_ops).items():
        if callable(function) and not _NOT_AN_OP.fullmatch(name):
            reason = reason_to_leave_out(name, _LEFT_OUT)
            watched = Watched(f"paddle.{name}", f"paddle:_C_ops.{name}", "paddle", why_left_out=reason)
            wrappers[id(function)] = wrapped(function, watched, recorder)
    # Paddle's own modules have imported some of them by name.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "paddle" and "libpaddle" not in name and name != "paddle._pir_ops":
            namespace = getattr(module, "__dict__", {})
            namespace.update({key: wrappers[id(value)] for key, value in namespace.items() if id(value) in wrappers})
    for name in _METHODS:
        if name in vars(paddle.Tensor):
            watched = Watched(f"paddle.Tensor.{name}", f"paddle:Tensor.{name}", "paddle")
            setattr(paddle.Tensor, name, wrapped(vars(paddle.Tensor)[name], watched, recorder))
