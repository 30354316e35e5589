"""Reading what a kernel returned."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformance.backends.host_arrays import memory_of, package_of, plain_result, results_in
from conformance.backends.protocol import Backend, Locator
from conformance.spec.argument import Argument, Role, unpacked, without_gradients
from conformance.spec.dtypes import Array
from conformance.spec.errors import CannotCall, UsageError
from conformance.spec.leaves import as_returned, named_returns
from conformance.spec.text import counted
from conformance.workers.serving.autograd import Differentiated, NoGradient
from conformance.workers.serving.messages import Signature

#: Given the name of a returned tensor, and the tensor.
ReadTensor = Callable[[str, Any], Array]


@dataclass
class Returned:
    outputs: dict[str, Array] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    skips: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    tensors: dict[str, Any] = field(default_factory=dict)  # those that hold memory, other than gradients
    numbers: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)

    def note_memory(self, name: str, value: Any) -> None:
        if self.outputs[name].size and not isinstance(value, np.generic):
            self.tensors[name] = value


class ReturnReader:
    def __init__(self, backend: Backend, signature: Signature, on_host: Collection[str]) -> None:
        self._backend, self._signature = backend, signature
        self._on_host = on_host
        self._locator = backend if isinstance(backend, Locator) else None
        self._places: dict[bool, str] = {}

    def read(self, value: Any, tensors: Mapping[str, Any], read: ReadTensor) -> Returned:
        """Return the results and gradients in `value` as host arrays. `tensors` are the arguments of the call."""
        value, gradients = (value.returned, value.gradients) if isinstance(value, Differentiated) else (value, {})
        if self._signature.has_open_signature:
            found = self._read_whatever_came(value, tensors, read)
        else:
            forward = [each for each in without_gradients(self._signature.returns) if each.name not in gradients]
            found = self._read_declared(forward, value, read)
        for name, gradient in gradients.items():
            if isinstance(gradient, NoGradient):
                (found.problems if gradient.is_fault else found.skips)[name] = f"There is no {name}: {gradient.reason}."
            elif unreadable := self._read_one(Argument(name, Role.RETURNED), gradient, found, read):
                found.problems[name] = unreadable
        return found

    def misplacement(self, name: str, tensor: Any, on_host: bool) -> str | None:
        """Return a message if the tensor is on the wrong device, or None.

        A result on another device often means that the kernel fell back to the CPU.
        """
        if self._locator is None or 0 in tensor.shape:
            return None
        if on_host not in self._places:
            self._places[on_host] = self._locator.place(self._backend.allocate(np.zeros(1, np.float32), on_host))
        if (place := self._locator.place(tensor)) == self._places[on_host]:
            return None
        problem = f"{name} is on {place}, and must be on {self._places[on_host]}."
        if on_host:
            return problem
        remedy = "name it in `host`" if self._signature.has_open_signature else "declare it Host"
        return f"{problem} If it belongs on the host, {remedy}."

    def _read_declared(self, returns: Sequence[Argument], returned: Any, read: ReadTensor) -> Returned:
        declared, found = {each.name: each for each in returns}, Returned()
        if not declared:
            return found
        values = as_returned(returns, returned)
        if (named := named_returns(returns, values)) is None:
            wholes = dict.fromkeys(each.whole_name for each in returns)
            problem = f"The kernel returned {counted(len(values), 'value')}, expected {', '.join(wholes)}."
            return Returned(problems={name: problem for name, each in declared.items() if not each.position})
        for name, value in named.items():
            if unreadable := self._read_one(declared.get(name, Argument(name, Role.RETURNED)), value, found, read):
                found.problems[name] = unreadable
            else:
                found.note_memory(name, value)
        return found

    def _read_one(self, output: Argument, value: Any, found: Returned, read: ReadTensor) -> str | None:
        name, outputs = output.name, found.outputs
        try:
            outputs |= unpacked([output], {name: read(name, value)})
        except TypeError as error:
            return f"The returned {name} cannot be read: {error}."
        except UsageError as error:
            return f"The returned {error}."
        return self.misplacement(name, value, name in self._on_host)

    def _read_whatever_came(self, returned: Any, tensors: Mapping[str, Any], read: ReadTensor) -> Returned:
        found, own_tensors = Returned(), {}
        arguments = {self._identity(tensor): name for name, tensor in tensors.items()}
        kinds = {type(tensor) for tensor in tensors.values()}
        for name, value in results_in(returned).items():
            if (plain := plain_result(value)) is not None:
                found.outputs[name] = plain
                if not isinstance(value, np.generic):
                    (found.numbers if isinstance(value, int | float) else found.texts).add(name)
                continue
            if isinstance(value, np.ndarray):
                found.outputs[name] = np.array(value, order="C")
            elif hasattr(value, "dtype"):
                found.outputs[name], own_tensors[name] = read(name, value), value
            else:
                problem = f"{name} is a {type(value).__name__}, which cannot be compared"
                raise CannotCall(f"{problem}; wrap the function, so that it returns tensors, numbers or strings")
            if name in own_tensors or type(value) in kinds:
                found.note_memory(name, value)
            if type(value) in kinds and (argument := arguments.get(self._identity(value))):
                found.aliases[name] = argument
                own_tensors.pop(name, None)
        found.problems = self._misplaced_as_a_whole(own_tensors)
        return found

    def _misplaced_as_a_whole(self, tensors: Mapping[str, Any]) -> dict[str, str]:
        """Return a problem for each result if all of them are off the device, and otherwise none.

        With no declaration, any one result may belong on the host. All of them together may not.
        """
        on_host = self._on_host
        if any(each.is_output and each.name not in on_host for each in self._signature.arguments):
            return {}
        problems = {name: self.misplacement(name, tensors[name], False) for name in tensors if name not in on_host}
        misplaced = {name: problem for name, problem in problems.items() if problem}
        return misplaced if len(misplaced) == len(problems) else {}

    def _identity(self, tensor: Any) -> tuple[object, ...]:
        """Return what is equal for two tensors that read the same memory in the same way, as `x` and `x.T` do not."""
        shape = tuple(tensor.shape)
        axes = zip(shape, memory_of(tensor).strides, strict=False) if package_of(tensor) else ()
        steps = tuple(step for length, step in axes if length > 1)
        return type(tensor), self._backend.address(tensor), shape, steps, str(getattr(tensor, "dtype", None))
