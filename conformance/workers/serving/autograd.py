"""Following a call with its backward pass, through the backend's own autograd."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from conformance.backends.host_arrays import results_in
from conformance.backends.protocol import Backend, Differentiator
from conformance.spec.argument import without_gradients
from conformance.spec.leaves import as_returned, flatten, named_returns, rebuilt
from conformance.workers.serving.messages import Signature

_Function = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class NoGradient:
    """Stands in the place of a gradient."""

    reason: str
    is_fault: bool = True


@dataclass(frozen=True)
class Differentiated:
    """What a call returned, and by name each gradient or its `NoGradient`."""

    returned: Any
    gradients: Mapping[str, Any]


def with_gradients(function: _Function, backend: Backend, signature: Signature) -> _Function:
    """Wrap a function so that it also runs its backward pass, and returns a `Differentiated`.

    An argument that is None has no gradient.
    """
    wanted = {each.name: each.gradient_of for each in signature.returns if each.gradient_of}
    upstream = {each.gradient_of: each.name for each in signature.arguments if each.gradient_of}
    forward = without_gradients(signature.returns)

    def call(values: Mapping[str, Any]) -> Differentiated:
        leaves = {path: leaf for name, value in values.items() for path, leaf in flatten(name, value).items()}
        seeds = {output: values[name] for output, name in upstream.items() if values.get(name) is not None}
        inputs = {name: leaves[of] for name, of in wanted.items() if seeds and hasattr(leaves.get(of), "shape")}
        if not inputs or not isinstance(backend, Differentiator):
            return Differentiated(function(values), dict.fromkeys(inputs, NoGradient("no autograd here", False)))
        # One tensor may be several arguments.
        tracked = {id(tensor): backend.tracked(tensor) for tensor in inputs.values()}
        changes = {path: tracked[id(leaf)] for path, leaf in leaves.items() if id(leaf) in tracked}
        returned = function({name: rebuilt(name, value, changes) for name, value in values.items()})
        named = (
            results_in(returned)
            if signature.has_open_signature
            else named_returns(forward, as_returned(forward, returned))
        )
        outputs = [(named or {}).get(name) for name in seeds]
        if not all(map(_has_form_of, outputs, seeds.values())):
            reason = "an output has the wrong form, so there was no backward pass"
        elif found := backend.gradients(outputs, list(seeds.values()), [tracked[id(each)] for each in inputs.values()]):
            return Differentiated(returned, dict(zip(inputs, found, strict=True)))
        else:
            remedy = "; if the op has no backward pass, detach its arguments" if signature.has_open_signature else ""
            reason = f"autograd recorded none of the outputs{remedy}"
        return Differentiated(returned, dict.fromkeys(inputs, NoGradient(reason)))

    return call if wanted else function


def _has_form_of(output: Any, seed: Any) -> bool:
    return isinstance(output, type(seed)) and tuple(output.shape) == tuple(seed.shape)
