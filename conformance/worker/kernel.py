"""Loading an implementation in the worker, and calling it the way that its signature asks."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from conformance.backends.protocol import Backend, Compiler, SignatureReader, SourceBuilder
from conformance.declaration.sources import import_source, split_source
from conformance.model.argument import Trait, without_gradients
from conformance.model.errors import Unavailable, UsageError
from conformance.model.implementation import Loader, LoadRequest
from conformance.model.leaves import assemble, is_leaf_name
from conformance.model.op import Op
from conformance.model.placeholders import is_omitted
from conformance.model.target import Target
from conformance.worker.autograd import with_gradients
from conformance.worker.messages import Loaded, LoadKernel
from conformance.worker.parcel import Parcel
from conformance.worker.reference import ReferenceKernel

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Kernel:
    def __init__(self, request: LoadKernel, backend: Backend, target: Target) -> None:
        self.request, self._backend = request, backend
        self._names = [
            argument.name for argument in without_gradients(request.arguments) if not is_leaf_name(argument.name)
        ]
        if request.mode == "compiled" and not isinstance(backend, Compiler):
            raise Unavailable(f"the {target.backend} backend has no compiled mode")
        self._compile_options = request.compile_options.unwrap()
        found = _find(request.source, backend, target)
        if isinstance(found, Op):
            found = ReferenceKernel(found)
        if isinstance(found, Loader):
            found = found.build(LoadRequest(request.op, tuple(self._names), target))
        if not callable(found):
            raise UsageError(f"it is {type(found).__name__}, which cannot be called")
        self._callable: Callable[..., Any] = found
        places = backend.mutated_arguments(found) if isinstance(backend, SignatureReader) else []
        self.loaded = Loaded(_identity(found), [self._names[place] for place in places if place < len(self._names)])
        signature = _signature(found)
        self._keywords = self._passed_by_keyword(signature)
        defaults = [name for name, item in signature.parameters.items() if item.default is not item.empty]
        self._optional = set(defaults) & self._keywords

    def _passed_by_keyword(self, signature: inspect.Signature) -> set[str]:
        parameters = signature.parameters.values()
        named = [parameter.name for parameter in parameters if parameter.kind in _NAMED]
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        takes_many = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        by_keyword = set(self._names) <= set(named) or (takes_any and not takes_many and _binds(signature, self._names))
        marked = {each.name for each in self.request.arguments if Trait.KEYWORD in each.traits}
        keywords = set(self._names) if by_keyword else marked if takes_any else marked & set(named)
        try:
            signature.bind(*(name for name in self._names if name not in keywords), **dict.fromkeys(keywords))
        except TypeError as error:
            lacking = ", ".join(name for name in self._names if name not in named)
            raise UsageError(
                f"its arguments ({', '.join(signature.parameters)}) do not fit {self.request.op}"
                f"({', '.join(self._names)}): {error}" + (f"; it does not name {lacking}" if lacking else "")
            ) from None
        return keywords

    def start_sequence(self, omit_defaults: bool) -> Callable[[Mapping[str, Any]], Any]:
        """A class is instantiated here, so an instance can keep state for one sequence of calls."""
        return with_gradients(self.start_forward_calls(omit_defaults), self._backend, self.request)

    def start_forward_calls(self, omit_defaults: bool) -> Callable[[Mapping[str, Any]], Any]:
        function: Any = self._callable() if inspect.isclass(self._callable) else self._callable
        if self.request.mode == "compiled":
            assert isinstance(self._backend, Compiler)
            function = self._backend.compile(function, self._compile_options)
        omitted = set()
        if omit_defaults:
            defaulted = (each for each in self.request.arguments if each.default is not None and not each.choices)
            omitted = {argument.name for argument in defaulted} & self._optional

        def call(values: Mapping[str, Any]) -> Any:
            passed = {
                name: assemble(name, values)
                for name in self._names
                if name not in omitted and not is_omitted(values[name])
            }
            by_position = [passed.pop(name) for name in list(passed) if name not in self._keywords]
            return function(*by_position, **passed)

        return call


def by_keyword(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """A reference function may call its arguments by other names than the examples do, as a kernel may."""
    signature = _signature(function)
    if _binds(signature, names):
        return function
    try:
        signature.bind(*names)
    except TypeError as error:
        raise UsageError(f"the reference does not take the arguments {', '.join(names)}: {error}") from None
    return lambda **values: function(*(values[name] for name in names))


def _find(source: str | Parcel, backend: Backend, target: Target) -> Any:
    if isinstance(source, Parcel):
        return source.unwrap()
    place, name = split_source(source)
    if isinstance(place, Path) and not place.is_file():
        raise UsageError(f"there is no such file: {place}")
    if isinstance(place, str) or place.suffix == ".py":
        return import_source(source)
    if place.suffix == ".json":  # a capture's manifest
        from conformance.worker.captured import captured_callable

        return captured_callable(place.parent, name)
    if not isinstance(backend, SourceBuilder):
        raise UsageError(f"the {target.backend} backend cannot build {place.name}")
    return backend.build(place, name)


def _signature(found: Callable[..., Any]) -> inspect.Signature:
    if inspect.isclass(found):
        # Whatever the class's own arguments, its instances are what is called. A module's `forward` names them.
        return _signature(getattr(found, "forward", found.__call__).__get__(object()))
    try:
        return inspect.signature(getattr(found, "forward", found))
    except (TypeError, ValueError):  # native functions often have none
        return inspect.Signature(
            [
                inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL),
                inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD),
            ]
        )


def _identity(found: Callable[..., Any]) -> str | None:
    """Closures share their code and differ in what they hold, so they have none."""
    if not inspect.isfunction(found) or "<" in found.__qualname__ or found.__closure__:
        return None
    return f"{Path(found.__code__.co_filename).resolve()}:{found.__code__.co_firstlineno}:{found.__qualname__}"


def _binds(signature: inspect.Signature, names: list[str]) -> bool:
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        return False
    return True
