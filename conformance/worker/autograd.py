"""Following a call with its backward pass, through the backend's own autograd."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from conformance.backends.protocol import Backend, Differentiator
from conformance.model.argument import without_gradients
from conformance.model.leaves import as_returned, named_returns
from conformance.worker.messages import Signature

_Function = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class NoGradient:
    """Stands in the place of a gradient."""

    reason: str
    is_fault: bool = True


def with_gradients(function: _Function, backend: Backend, signature: Signature) -> _Function:
    """The gradients follow what the function returns. That of an argument which is None is None."""
    wanted = [each.gradient_of for each in signature.returns if each.gradient_of]
    upstream = {each.gradient_of: each.name for each in signature.arguments if each.gradient_of}
    forward = without_gradients(signature.returns)

    def call(values: Mapping[str, Any]) -> Any:
        if not isinstance(backend, Differentiator):
            return *as_returned(forward, function(values)), *[NoGradient("no autograd here", False)] * len(wanted)
        inputs = {name: backend.tracked(values[name]) for name in wanted if values[name] is not None}
        returned = as_returned(forward, function({**values, **inputs}))
        named = named_returns(forward, returned) or {}
        seeds = [values[name] for name in upstream.values()]
        outputs = [named.get(name) for name in upstream]
        gradients: Any = NoGradient("an output has the wrong form, so there was no backward pass")
        if all(_has_form_of(output, seed) for output, seed in zip(outputs, seeds, strict=True)):
            found = backend.gradients(outputs, seeds, list(inputs.values())) if inputs else []
            gradients = NoGradient("autograd recorded none of the outputs") if found is None else found
        if isinstance(gradients, NoGradient):
            gradients = [gradients] * len(inputs)
        by_input = dict(zip(inputs, gradients, strict=True))
        return *returned, *map(by_input.get, wanted)

    return call if wanted else function


def _has_form_of(output: Any, seed: Any) -> bool:
    return isinstance(output, type(seed)) and tuple(output.shape) == tuple(seed.shape)
