"""Passing arguments to a function: each by its name or by its position, as its call was given."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

from conformance.backends.host_arrays import watching_containers
from conformance.spec.argument import Argument, Trait, without_gradients
from conformance.spec.errors import CannotCall, UsageError, unknown_name
from conformance.spec.leaves import is_leaf_name, rebuilt

_ANYTHING = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])
_BY_POSITION = "to pass the arguments of an example by position, give them as a tuple"


def signature_of(function: Callable[..., Any]) -> Signature:
    if inspect.isclass(function):
        # Whatever the class's own arguments, its instances are what is called. A module's `forward` names them.
        return signature_of(getattr(function, "forward", function.__call__).__get__(object()))
    try:
        return inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # native functions often have none
        return _ANYTHING


def positional_names(function: Callable[..., Any]) -> list[str]:
    return [name for name, each in signature_of(function).parameters.items() if each.kind < Parameter.VAR_POSITIONAL]


class Binding:
    """How an op's arguments are passed to one function.

    A declared op's arguments go by name if the function has all their names, and otherwise by position.
    """

    def __init__(
        self, function: Callable[..., Any], op: str, arguments: Sequence[Argument], has_open_signature: bool
    ) -> None:
        self._has_open_signature = has_open_signature
        whole = [each for each in without_gradients(arguments) if not is_leaf_name(each.name)]
        signature = signature_of(function)
        kinds = {name: each.kind for name, each in signature.parameters.items()}
        named = [name for name, kind in kinds.items() if kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
        self.names = [each.name for each in whole]
        takes_any = Parameter.VAR_KEYWORD in kinds.values()
        takes_ours = takes_any and Parameter.VAR_POSITIONAL not in kinds.values() and _binds(signature, self.names)
        usual = Trait.KEYWORD if takes_ours or set(self.names) <= set(named) else Trait.POSITIONAL
        ways = {each.name: each.traits & {Trait.KEYWORD, Trait.POSITIONAL} or {usual} for each in whole}
        by_name = [name for name in self.names if Trait.KEYWORD in ways[name]]
        for name in (name for name in by_name if name not in named and not takes_any):
            raise UsageError(f"{unknown_name('argument', name, named)} ({_BY_POSITION})")
        self._by_position = [name for name in self.names if name not in by_name]
        # A parameter that cannot be named in a call still has a name, which gives its position.
        unnameable = [name for name in named if kinds[name] is Parameter.POSITIONAL_ONLY][len(self._by_position) :]
        while unnameable and unnameable[-1] not in by_name:
            unnameable.pop()
        self._by_position += unnameable
        self._defaults = {name: signature.parameters[name].default for name in unnameable if name not in by_name}
        keywords = [name for name in by_name if name not in unnameable]
        #: Those that a call may leave out.
        self.optional = {name for name in keywords if name in named and _has_default(signature.parameters[name])}
        self._is_unchecked = signature == _ANYTHING and bool(keywords)
        try:
            signature.bind(*self._by_position, **dict.fromkeys(keywords))
            for name in (name for name in self._defaults if not _has_default(signature.parameters[name])):
                raise TypeError(f"missing a required argument: {name!r}")
        except TypeError as error:
            lacking = ", ".join(name for name in self.names if name not in named)
            raise UsageError(
                f"its arguments ({', '.join(kinds)}) do not fit {op}({', '.join(self.names)}): {error}"
                + (f"; it does not name {lacking}" if lacking else "")
            ) from None

    def call(self, function: Callable[..., Any], /, **values: Any) -> Any:
        if not self._has_open_signature:
            return self._call(function, values)
        # With no declaration, a call may also change a list or a dict that it is given.
        values = {name: rebuilt(name, value, {}) for name, value in values.items()}
        return watching_containers(values)(self._call(function, values))

    def _call(self, function: Callable[..., Any], values: dict[str, Any]) -> Any:
        values = {**self._defaults, **values}
        by_position = [values.pop(name) for name in self._by_position if name in values]
        try:
            return function(*by_position, **values)
        except TypeError as error:
            # With no frame of its own, a function whose signature is hidden has refused the call itself.
            if self._is_unchecked and error.__traceback__ and not error.__traceback__.tb_next:
                raise CannotCall(f"it does not take {', '.join(values)} by name ({_BY_POSITION}): {error}") from None
            raise


def _has_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty


def _binds(signature: Signature, names: list[str]) -> bool:
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        return False
    return True
