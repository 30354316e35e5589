"""Which implementations a request means, and the targets that each runs on."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.backends.emulator.project import DEVICE_SUFFIXES, Project, is_device_source
from conformance.backends.lookup import backend_class, backend_names, resolve_target, usual_targets
from conformance.declaration.discovery import pick_op
from conformance.declaration.validation import require_distinct_names, validate_implementation
from conformance.files.config import Config
from conformance.session.planning.subject import NUMPY
from conformance.spec.errors import UsageError
from conformance.spec.implementation import Implementation
from conformance.spec.op import Op
from conformance.spec.target import Target
from conformance.workers.loading.sources import anchored, split_source

ImplementationRef = str | Implementation | Callable[..., Any]
_EMULATING = {"paddle": Target("paddle", "sim", 0), "torch": Target("torch", "cpu")}


def is_name(ref: ImplementationRef) -> bool:
    return isinstance(ref, str) and ":" not in ref and not is_place_of_ops(ref)


def is_place_of_ops(ref: ImplementationRef) -> bool:
    """Return whether `ref` is a device's sources with no `:NAME`, in which each op is found by its own name."""
    return (
        isinstance(ref, str) and ":" not in ref and ("/" in ref or ref.endswith(DEVICE_SUFFIXES) or ref in (".", ".."))
    )


def implementation_in(place: str, op: Op) -> Implementation | None:
    if not is_device_source(path := Path(place).expanduser()) or not path.exists():
        raise UsageError(f"--impl {place}: there is no such folder or device source (name a function as FILE:NAME)")
    name = Project(path).registered_as(op.name)
    return None if name is None else Implementation(place, f"{path.resolve()}:{name}", anywhere())


def is_stage_override(ref: ImplementationRef) -> bool:
    """Return whether `ref` replaces a stage of a graph, as `all_reduce=file.py:name` does."""
    return isinstance(ref, str) and "=" in ref and ref.partition("=")[0].isidentifier()


def given_implementation(ref: ImplementationRef) -> Implementation:
    """Make an implementation of what the user passed in. It runs on whichever targets the user names."""
    if isinstance(ref, Implementation):
        return anchored(ref, Path.cwd())
    if not isinstance(ref, str):
        return Implementation(getattr(ref, "__name__", type(ref).__name__), ref, anywhere())
    place, _ = split_source(ref)
    if isinstance(place, Path) and not place.exists():
        raise UsageError(f"--impl {ref}: there is no such file: {place}")
    return anchored(Implementation(ref, ref, anywhere()), Path.cwd())


def with_distinct_names(implementations: Sequence[Implementation]) -> list[Implementation]:
    """Add a number to each repeated name. Two lambdas have one name, and results must tell them apart."""
    seen: Counter[str] = Counter()
    renamed = []
    for each in implementations:
        seen[each.name] += 1
        renamed.append(each if seen[each.name] == 1 else replace(each, name=f"{each.name}_{seen[each.name]}"))
    return renamed


def configured_implementations(config: Config, own_ops: Mapping[str, Op]) -> dict[Op, list[Implementation]]:
    by_op: dict[Op, list[Implementation]] = {}
    for stated in config.implementations:
        assert config.file is not None
        try:
            op = pick_op(stated.op, own_ops)
            implementation = anchored(_in_declared_case(op, stated), config.file.parent)
            validate_implementation(op, implementation)
            by_op.setdefault(op, []).append(implementation)
            require_distinct_names(by_op[op])
        except UsageError as error:
            raise UsageError(f"{config.file}: implementation {stated.name}: {error}") from None
    return by_op


def anywhere() -> tuple[str, ...]:
    return tuple(backend_names())


def default_targets(implementation: Implementation) -> list[Target]:
    """Return the targets to use when the user names none.

    One that may run anywhere gets `numpy`. A file that is not Python gets the first backend that can build it.
    """
    if implementation.targets != anywhere():
        return [target for pattern in implementation.targets for target in _expand(pattern)]
    place, name = split_source(implementation.source) if isinstance(implementation.source, str) else (None, "")
    if isinstance(place, Path) and is_device_source(place):
        return [_EMULATING[Project(place).registrations(name)[0].framework]]
    if isinstance(place, Path) and place.suffix != ".py":
        return [next(usual_targets(name)[0] for name in backend_names() if hasattr(backend_class(name), "build"))]
    return [NUMPY]


def _expand(pattern: str) -> list[Target]:
    parsed = Target.parse(pattern)
    return usual_targets(parsed.backend) if parsed == Target(parsed.backend) else [resolve_target(pattern)]


def _in_declared_case(op: Op, implementation: Implementation) -> Implementation:
    """Respell the implementation's sizes and outputs as the op declares them. A config may use another letter case."""
    declared = [*op.dtype_params.values(), *op.sizes, *op.derived, *op.choices, *op.named]
    spelling = {name.lower(): name for name in declared} | {name: name for name in declared}

    def respelled(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {spelling.get(name, spelling.get(name.lower(), name)): value for name, value in entries.items()}

    limits = implementation.limits and replace(implementation.limits, allow=respelled(implementation.limits.allow))
    tolerance, allowance = respelled(implementation.tolerance), respelled(implementation.allowance)
    return replace(implementation, limits=limits, tolerance=tolerance, allowance=allowance)
