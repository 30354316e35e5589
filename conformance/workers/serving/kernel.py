"""Loading an implementation in the worker, and calling it the way that its signature asks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from conformance.backends.emulator.project import is_device_source
from conformance.backends.protocol import Backend, Compiler, Emulated, Emulator, SignatureReader, SourceBuilder
from conformance.backends.torch_compile import graphs_copy_inputs
from conformance.spec.argument import Trait, without_gradients
from conformance.spec.call import Extent
from conformance.spec.errors import Unavailable, UsageError
from conformance.spec.implementation import Loader, LoadRequest
from conformance.spec.leaves import assemble, is_leaf_name
from conformance.spec.op import Op
from conformance.spec.placeholders import is_omitted
from conformance.spec.target import Target
from conformance.workers.loading.pickled import Pickled
from conformance.workers.loading.sources import import_source, split_source
from conformance.workers.serving.autograd import with_gradients
from conformance.workers.serving.binding import Binding
from conformance.workers.serving.layers import taking_a_state
from conformance.workers.serving.messages import Loaded, LoadKernel
from conformance.workers.serving.reference import ReferenceKernel
from conformance.workers.serving.timing import Timer
from conformance.workers.serving.tracing import LineTrace, installed_package_of


class Kernel:
    """A loaded implementation. `found` is what the request's source names."""

    def __init__(self, request: LoadKernel, found: Any, backend: Backend, target: Target) -> None:
        self.request, self._backend = request, backend
        if request.mode == "compiled" and not isinstance(backend, Compiler):
            raise Unavailable(f"the {target.backend} backend has no compiled mode")
        self._compile_options = request.compile_options.unwrap()
        self.gets_copies = request.mode == "compiled" and graphs_copy_inputs(self._compile_options)
        self.emulated = found if isinstance(found, Emulated) else None
        is_emulated = isinstance(found, Loader) and found.emulates_on == target
        is_emulated |= self.emulated is not None and self.emulated.may_launch
        found = self.emulated.function if self.emulated else found
        if isinstance(found, Op):
            found = ReferenceKernel(found)
        if isinstance(found, Loader):
            names = [each.name for each in without_gradients(request.arguments) if not is_leaf_name(each.name)]
            found = found.build(LoadRequest(request.op, tuple(names), target))
        if not callable(found):
            raise UsageError(f"it is {type(found).__name__}, which cannot be called")
        identity = _identity(found)
        if any(Trait.LAYER in each.traits for each in request.arguments):
            found = taking_a_state(found, target.backend)
        self._callable: Callable[..., Any] = found
        self._binding = Binding(found, request.op, request.arguments, request.has_open_signature)
        #: A compiled graph, or an instance, may return the same buffers again. Its callers know that.
        self.may_keep_buffers = request.mode == "compiled" or inspect.isclass(found)
        places = backend.mutated_arguments(found) if isinstance(backend, SignatureReader) else []
        names = self._binding.names
        self.loaded = Loaded(identity, [names[place] for place in places if place < len(names)], is_emulated)

    def start_sequence(self, omit_defaults: bool, timer: Timer | None = None) -> Callable[[Mapping[str, Any]], Any]:
        """Return the function for one sequence of calls, with its backward pass.

        A class is instantiated here, so an instance can keep state for one sequence of calls.
        """
        return with_gradients(self.start_forward_calls(omit_defaults, timer), self._backend, self.request)

    def new_trace(self) -> LineTrace:
        source = self.request.source
        place = split_source(source)[0] if isinstance(source, str) else None
        is_built = isinstance(place, Path) and place.suffix not in (".py", ".json")
        return LineTrace(installed_package_of(self._callable), has_python=not is_built)

    def watching(self, extents: Callable[[], Sequence[Extent] | None]) -> AbstractContextManager[None]:
        return self.emulated.watching(extents()) if self.emulated else nullcontext()

    def start_forward_calls(
        self, omit_defaults: bool, timer: Timer | None = None
    ) -> Callable[[Mapping[str, Any]], Any]:
        function: Any = self._callable() if inspect.isclass(self._callable) else self._callable
        if self.request.mode == "compiled":
            assert isinstance(self._backend, Compiler)
            function = self._backend.compile(function, self._compile_options)
        function = timer.around(function) if timer else function
        omitted = set()
        if omit_defaults:
            defaulted = (each for each in self.request.arguments if each.default is not None and not each.choices)
            omitted = {argument.name for argument in defaulted} & self._binding.optional

        def call(values: Mapping[str, Any]) -> Any:
            passed = {
                name: assemble(name, values)
                for name in self._binding.names
                if name not in omitted and not is_omitted(values[name])
            }
            return self._binding.call(function, **passed)

        return call


def find(source: str | Pickled, backend: Backend, target: Target, compiler_flags: Sequence[str]) -> Any:
    if isinstance(source, Pickled):
        return source.unwrap()
    place, name = split_source(source)
    if isinstance(place, Path) and not place.exists():
        raise UsageError(f"there is no such file: {place}")
    if isinstance(place, Path) and is_device_source(place):
        if not isinstance(backend, Emulator):
            raise UsageError(f"a device's sources run on paddle:sim or torch:cpu, and not on {target}")
        return backend.emulate(place, name, compiler_flags)
    if isinstance(place, str) or place.suffix == ".py":
        return import_source(source)
    if place.suffix == ".json":  # a capture's manifest
        from conformance.workers.loading.captured import captured_callable

        return captured_callable(place.parent, name)
    if not isinstance(backend, SourceBuilder):
        raise UsageError(f"the {target.backend} backend cannot build {place.name}")
    return backend.build(place, name)


def _identity(found: Callable[..., Any]) -> str | None:
    """Return the file, the line and the name of a plain function, or None.

    Closures share their code and differ in what they hold, so they have none.
    """
    if not inspect.isfunction(found) or "<" in found.__qualname__ or found.__closure__:
        return None
    return f"{Path(found.__code__.co_filename).resolve()}:{found.__code__.co_firstlineno}:{found.__qualname__}"
