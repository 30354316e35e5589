"""torch's compiled mode. A call counts only if it ran compiled code, and replayed a graph where that was asked for."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from conformance.backends import clock
from conformance.spec.errors import DidNotCompile
from conformance.spec.memory import reach
from conformance.spec.text import first_line, quoted

# One call warms up, and the next records a graph and replays it. The third is for a call that compiles again.
_MOST_ATTEMPTS = 3
_SKIP_LOGGERS = ("torch._inductor.cudagraph_utils", "torch_npu.npugraph")
_PARTITIONED = (
    "the compile options ask for graphs, and torch ran a part of the kernel outside them. "
    "TORCH_LOGS=cudagraphs shows which op it could not capture"
)
_GRAPH_BREAK = (
    "the kernel has a graph break, so a part of it would run eagerly. "
    "If that is intended, set fullgraph to false in its compile_options. torch says:"
)


def compile_kernel(kernel: Callable[..., Any], options: Mapping[str, Any], device_type: str) -> Callable[..., Any]:
    torch, dynamo = import_module("torch"), import_module("torch._dynamo")
    # Past its limit of recompilations, dynamo runs a function eagerly and says nothing.
    dynamo.reset()
    dynamo.utils.counters.clear()
    dynamo.callback_handler.clear()
    dynamo.on_compile_start(lambda *_: clock.stop())
    dynamo.on_compile_end(lambda *_: clock.start())
    compiled = torch.compile(kernel, **{"fullgraph": True, **options})

    def call(*args: Any, **kwargs: Any) -> Any:
        # With errors suppressed, a kernel that does not compile would run eagerly, and pass.
        try:
            with dynamo.config.patch(suppress_errors=False):
                returned = compiled(*args, **kwargs)
        except dynamo.exc.Unsupported as error:
            raise DidNotCompile(f"{_GRAPH_BREAK}\n{quoted(first_line(str(error).strip()))}") from error
        if not _compilations():
            raise DidNotCompile("nothing was compiled: torch.compile is switched off, or found no graph to capture")
        return returned

    if not asks_for_graphs(options, device_type):
        return call
    # Such as torch.cuda.CUDAGraph or torch.npu.NPUGraph.
    graph_class = getattr(getattr(torch, device_type, None), f"{device_type.upper()}Graph", None)
    if graph_class is None:
        raise DidNotCompile(f"the compile options ask for graphs, and torch has no graph capture on {device_type}")
    return _replaying(call, device_type, graph_class)


def asks_for_graphs(options: Mapping[str, Any], device_type: str) -> bool:
    """Return whether the compile options ask for device graphs, such as CUDA graphs.

    A vendor's compile backend may read `mode` in its own way, so only inductor's modes count.
    """
    backend, mode = options.get("backend") or "inductor", options.get("mode")
    if backend != "inductor":
        return backend in ("cudagraphs", f"{device_type}graphs")
    if (chosen := (options.get("options") or {}).get("triton.cudagraphs")) is not None:
        return bool(chosen)
    if mode == "reduce-overhead":
        return True
    if device_type != "cuda":
        return False
    # Both of these are also in use on devices that have no graphs.
    return mode == "max-autotune" or bool(import_module("torch._inductor.config").triton.cudagraphs)


def graphs_copy_inputs(options: Mapping[str, Any]) -> bool:
    """Return whether the compile backend gives its graph copies of the inputs.

    Only inductor reads the mark on a static address.
    """
    return options.get("backend") in ("cudagraphs", "npugraphs")


def _compilations() -> int:
    return int(import_module("torch._dynamo").utils.counters["stats"]["unique_graphs"])


def _replaying(compiled: Callable[..., Any], device_type: str, graph_class: Any) -> Callable[..., Any]:
    """Wrap a compiled kernel, so that each call replays a graph or raises `DidNotCompile`.

    torch warms up without a graph, and again for each new scalar. Such a call is undone and made again.
    """
    torch, dynamo = import_module("torch"), import_module("torch._dynamo")
    tree_leaves = import_module("torch.utils._pytree").tree_leaves
    # The first use imports much of inductor, which must not count against the kernel's time.
    _begin_step(torch)

    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        for tensor in tensors:
            if tensor.device.type == device_type:
                # Otherwise inductor gives the graph a copy of the tensor, or skips graphs if the kernel writes to it.
                # With no guard, new buffers get a new recording and are not compiled again.
                dynamo.mark_static_address(tensor, guard=False)
        saved = [(memory, memory.clone()) for memory in map(_memory_of, tensors)]
        for _ in range(_MOST_ATTEMPTS):
            compilations = _compilations()
            _begin_step(torch)  # the last call's results may now be overwritten
            with _watching(graph_class) as seen:
                returned = compiled(*args, **kwargs)
            if dynamo.utils.counters["inductor"]["cudagraph_partitions"]:
                raise DidNotCompile(_PARTITIONED)
            if dynamo.utils.counters["inductor"]["cudagraph_skips"] or _is_skipped(seen):
                break
            if seen.replays and _compilations() == compilations:
                return returned
            del returned
            for memory, contents in saved:
                memory.copy_(contents)
        reason = "\n".join(seen.skip_reasons) or "torch gave no reason; TORCH_LOGS=cudagraphs may show one"
        raise DidNotCompile(f"the compile options ask for graphs, and the kernel ran without one: {reason}")

    return call


def _begin_step(torch: Any) -> None:
    torch.compiler.cudagraph_mark_step_begin()
    if hasattr(torch.compiler, "npugraph_mark_step_begin"):
        torch.compiler.npugraph_mark_step_begin()


def _is_skipped(seen: "_Seen") -> bool:
    """Return whether the log says that graphs were skipped. torch_npu counts no skip, and only logs it."""
    return any("skipping" in each for each in seen.skip_reasons)


def _memory_of(tensor: Any) -> Any:
    """Return a flat view from the tensor's first element to its last.

    Unlike a tensor with a stride of 0, this can be written to.
    """
    _, after = reach(tensor.shape, tensor.stride())
    return tensor.detach().as_strided((after + 1 if tensor.numel() else 0,), (1,))


@dataclass
class _Seen:
    replays: int = 0
    skip_reasons: list[str] = field(default_factory=list)


@contextmanager
def _watching(graph_class: Any) -> Iterator[_Seen]:
    """Count the replays of graphs in this context, and collect the reasons for skips.

    torch keeps no count of replays, and gives its reason for a skip only to the log.
    """
    seen, replay = _Seen(), graph_class.replay

    def counted_replay(graph: Any) -> Any:
        seen.replays += 1
        return replay(graph)

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            seen.skip_reasons.append(record.getMessage().strip())

    loggers, listener = list(map(logging.getLogger, _SKIP_LOGGERS)), Listener(logging.WARNING)
    for logger in loggers:
        logger.addHandler(listener)
    graph_class.replay = counted_replay
    try:
        yield seen
    finally:
        graph_class.replay = replay
        for logger in loggers:
            logger.removeHandler(listener)
