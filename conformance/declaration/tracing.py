"""Running a graph's plain Python body to find its stages."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from conformance.spec.argument import Role
from conformance.spec.errors import DefinitionError, describe_exception
from conformance.spec.graph import Trace, Value, add_stage, stages_behind
from conformance.spec.op import Op


class DeclaredOp(Op):
    """What `@op` and `@graph` give. Inside a graph's body, calling one adds a stage.

    It is public as `conformance.Op`. Of its attributes, only `name` and `reference` are public.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the op's outputs, mutated ones included, as new values of the graph."""
        names = [argument.name for argument in self.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(args) > len(names) or given.keys() - set(names):
            raise DefinitionError(f"{self.name} takes {', '.join(names)}")
        if self.reference is None:
            raise DefinitionError(f"{self.name} has no reference of its own, so it cannot be a stage")
        if self.followers or self.sampled or self.gradients or any(each.length for each in self.tensors + self.returns):
            raise DefinitionError(f"{self.name} cannot be a stage: it has a list, gradients, Follows or Sampled")
        arguments = {argument.name: given.get(argument.name, argument.default) for argument in self.arguments}
        for tensor in self.tensors:
            value = arguments[tensor.name]
            if value is None and (tensor.optional or tensor.role is Role.OUT):
                continue
            if not isinstance(value, Value) or value.dtype not in tensor.dtypes:
                dtypes = " or ".join(map(str, tensor.dtypes))
                raise DefinitionError(f"{self.name}: {tensor.name} must be a {dtypes} tensor of the enclosing graph")
        outputs = {output.name: self.output_dtype(output, arguments) for output in self.outputs}
        values = add_stage(self.name, arguments, outputs, self)
        return values[0] if len(values) == 1 else tuple(values)


def trace(graph: Op, arguments: Mapping[str, Any]) -> Trace:
    """Run the graph's body. `arguments` gives each tensor's dtype, and each scalar and None as it is."""
    assert graph.wiring is not None
    present = [tensor.name for tensor in graph.tensors if arguments[tensor.name] is not None]
    inputs = {name: Value(name, arguments[name].dtype) for name in present}
    try:
        returned = graph.wiring(**{**arguments, **inputs})
    except Exception as error:
        raise DefinitionError(f"the graph {graph.name} cannot be traced: {describe_exception(error)}") from error
    values = returned if isinstance(returned, tuple) else (returned,)
    if len(values) != len(graph.returns) or not all(isinstance(value, Value) for value in values):
        raise DefinitionError(f"the graph {graph.name} must return {len(graph.returns)} tensors, as it declares")
    reached = {stage for value in values for stage in stages_behind(value, {})}
    seen: Counter[str] = Counter()
    names = {}
    for stage in sorted(reached, key=lambda stage: stage.order):
        seen[stage.kind] += 1
        names[stage] = stage.kind if seen[stage.kind] == 1 else f"{stage.kind}_{seen[stage.kind]}"
    return Trace(inputs, names, {output.name: value for output, value in zip(graph.returns, values, strict=True)})
