"""A graph's stages as text, and as an ONNX file for viewers. Every optional input is shown as present."""

from importlib import import_module
from typing import Any

import numpy as np

from conformance.declaration.tracing import trace
from conformance.spec.argument import Argument
from conformance.spec.errors import UsageError
from conformance.spec.graph import Stage, Trace, Value
from conformance.spec.op import Op

_DOMAIN = "conformance"
_OPSET, _IR_VERSION = 19, 9


def stage_lines(graph: Op) -> list[str]:
    traced, names = _named_trace(graph)
    lines = []
    for stage in traced.stages:
        arguments = [
            names[value] if isinstance(value, Value) else f"{key}={value!r}" for key, value in stage.arguments.items()
        ]
        outputs = ", ".join(f"{names[value]}: {value.dtype}" for value in stage.outputs)
        lines.append(f"{outputs} = {stage.kind}({', '.join(arguments)})")
    return [*lines, "returns " + ", ".join(f"{name} = {names[value]}" for name, value in traced.outputs.items())]


def onnx_bytes(graph: Op) -> bytes:
    """Return the graph as an ONNX file.

    Casts are ONNX's own. Ops and reshapes keep their names, in a domain of ours.
    """
    traced, names = _named_trace(graph)
    try:
        helper = import_module("onnx.helper")
    except ImportError:
        raise UsageError("--onnx needs the onnx package; install the extra [onnx]") from None

    def described(argument: Argument, value: Value) -> Any:
        shape = [int(axis) if axis.isdigit() else axis for axis in argument.shape or ()]
        return helper.make_tensor_value_info(argument.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)

    nodes = [_node(helper, stage, name, names) for stage, name in traced.stages.items()]
    nodes += [helper.make_node("Identity", [names[value]], [name]) for name, value in traced.outputs.items()]
    inputs = [described(graph.named[name], value) for name, value in traced.inputs.items()]
    outputs = [described(graph.named[name], value) for name, value in traced.outputs.items()]
    model = helper.make_model(
        helper.make_graph(nodes, graph.name, inputs, outputs, doc_string=graph.summary),
        opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_DOMAIN, 1)],
        ir_version=_IR_VERSION,
        producer_name="op-conformance",
    )
    return bytes(model.SerializeToString())


def _node(helper: Any, stage: Stage, name: str, names: dict[Value, str]) -> Any:
    inputs, outputs = [names[value] for value in stage.sources], [names[value] for value in stage.outputs]
    if stage.kind == "cast":
        return helper.make_node(
            "Cast", inputs, outputs, name, to=helper.np_dtype_to_tensor_dtype(stage.outputs[0].dtype)
        )
    constants = {
        key: value for key, value in stage.arguments.items() if value is not None and not isinstance(value, Value)
    }
    return helper.make_node(stage.kind, inputs, outputs, name, domain=_DOMAIN, **constants)


def _named_trace(graph: Op) -> tuple[Trace, dict[Value, str]]:
    if graph.wiring is None:
        raise UsageError(f"{graph.name} is an op, not a graph")
    traced = trace(graph, {argument.name: _stand_in(argument) for argument in graph.arguments})
    names = {value: name for name, value in traced.inputs.items()}
    return traced, names | traced.labels


def _stand_in(argument: Argument) -> Any:
    if argument.is_tensor:
        return np.empty(0, argument.dtypes[0])
    if argument.default is not None or argument.scalar_type is None:
        return argument.default
    return argument.choices[0] if argument.choices else argument.scalar_type(1)
