"""Comparing targets on a callable that has no declaration."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends.lookup import resolve_target
from conformance.comparison.describe import describe
from conformance.comparison.stated import compare_stated
from conformance.declaration.sources import anchored
from conformance.execution.group import Outcome, WorkerGroup
from conformance.model.argument import Argument, Role, Trait
from conformance.model.call import Arguments, Observation, Setup
from conformance.model.dtypes import Array, is_supported
from conformance.model.errors import Unavailable, UsageError, unknown_name
from conformance.model.implementation import Implementation
from conformance.model.target import Target
from conformance.model.text import printable
from conformance.planning.settings import Settings
from conformance.worker.messages import Calls, Load
from conformance.worker.parcel import Parcel
from conformance.worker.server import IN_WORKER

_SEEDS = range(8)
THE_CALL = "the call"

Inputs = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]


def compare_targets(
    fn: Callable[..., Any] | str, inputs: Inputs, targets: Sequence[str], host: Sequence[str]
) -> dict[str, str | None]:
    """By output, what is wrong with it, or None."""
    if IN_WORKER in os.environ:  # a worker is importing the script that started it
        return {}
    if not targets:
        raise UsageError("check needs targets: the reference, and those to compare with it")
    # Even fixed inputs are run twice, so that the second call has the other guard values.
    data = [_validated(inputs(seed)) for seed in _SEEDS] if callable(inputs) else [_validated(inputs)] * 2
    load = Load("check", "the inputs", _source(fn), _arguments(data, host), None)
    reference, *others = map(resolve_target, targets)
    if set(others) <= {reference}:
        warnings.warn(f"{reference} is compared only with itself; name a second target", stacklevel=3)
    outcomes = [(target, _call(load, data, target)) for target in (reference, *(others or [reference]))]
    problems: dict[str, list[str]] = {name: [] for name in _outputs(outcomes, data)}
    for target, outcome in outcomes:
        found = _problems(outcome, outcomes[0][1], data, list(problems))
        for name, (seed, problem) in found.items():
            versus = "" if outcome is outcomes[0][1] else f" against {reference}"
            heading = f"{name} · {target}{versus}" + (f" · seed {seed}" if callable(inputs) else "")
            problems.setdefault(name, []).append(printable(f"{heading}\n{problem}"))
    if not problems:
        return {THE_CALL: "The callable changed no argument and returned nothing, so nothing was compared."}
    return {name: "\n\n".join(messages) or None for name, messages in problems.items()}


def _source(fn: Callable[..., Any] | str) -> str | Callable[..., Any]:
    return str(anchored(Implementation("", fn), Path.cwd()).source) if isinstance(fn, str) else fn


def _validated(inputs: Any) -> Arguments:
    if not isinstance(inputs, Mapping):
        raise UsageError(f"inputs must map argument names to values, and is {type(inputs).__name__}")
    for name, value in inputs.items():
        if hasattr(value, "shape") and not (isinstance(value, np.ndarray | np.generic) and is_supported(value.dtype)):
            raise UsageError(f"the input {name} must be a NumPy array of booleans, integers or floats")
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in inputs.items()}


def _arguments(data: Sequence[Arguments], host: Sequence[str]) -> list[Argument]:
    if any(arguments.keys() != data[0].keys() for arguments in data):
        raise UsageError("the inputs must have the same names for every seed")
    tensors = [name for name in data[0] if any(isinstance(arguments[name], np.ndarray) for arguments in data)]
    for name in set(host).difference(tensors):
        raise unknown_name("host tensor", name, tensors)
    return [
        Argument(name, Role.IN if name in tensors else Role.SCALAR, traits=frozenset([Trait.HOST] * (name in host)))
        for name in data[0]
    ]


def _call(load: Load, data: Sequence[Arguments], target: Target) -> Outcome:
    group = WorkerGroup(target, in_process=not _can_be_sent(load.source))
    try:
        group.load(load)
        calls = [(arguments, seed % 2 == 0) for seed, arguments in enumerate(data)]
        return group.call({0: Calls(load.key, calls, Setup())}, Settings.timeout)
    except Unavailable as error:
        raise UsageError(f"the target {target} cannot run: {error}") from None
    except UsageError as error:
        raise UsageError(f"the callable cannot be loaded on {target}: {error}") from None
    finally:
        group.stop()


def _can_be_sent(source: object) -> bool:
    try:
        Parcel.wrap(source)
    except Exception as error:
        warnings.warn(f"the callable runs in this process, as it cannot be sent to a worker: {error}", stacklevel=6)
        return False
    return True


def _outputs(outcomes: Sequence[tuple[Target, Outcome]], data: Sequence[Arguments]) -> list[str]:
    """Whatever any target mutated or returned. A returned argument is compared once, as the argument."""
    seen = [observation for _, outcome in outcomes for observation in outcome.observations[0]]
    mutated = [name for name in data[0] if any(name in observation.overwritten for observation in seen)]
    returned = {name: None for observation in seen for name in observation.outputs if name not in observation.aliases}
    return mutated + list(returned or ({} if mutated else {name: None for each in seen for name in each.outputs}))


def _problems(
    outcome: Outcome, reference: Outcome, data: Sequence[Arguments], outputs: Sequence[str]
) -> dict[str, tuple[int, str]]:
    """By name, the first seed at which something was wrong, and what."""
    found: dict[str, tuple[int, str]] = {}
    for seed, observation in enumerate(outcome.observations[0]):
        for name, overrun in observation.overruns.items():
            found.setdefault(name, (seed, overrun))
        for name in outputs if seed < reference.finished_calls else ():
            actual, expected = (
                _final(name, each, data[seed]) for each in (observation, reference.observations[0][seed])
            )
            if actual is None or expected is None:
                if actual is not expected:
                    found.setdefault(name, (seed, "Only one of the two targets returned it."))
            elif name not in found and not (verdict := compare_stated(actual, expected, None)).passed:
                lookalikes = {"unchanged": data[seed][name]} if name in data[seed] else {}
                found[name] = (seed, describe(name, actual, verdict, None, lookalikes))
    if outcome.breakdown:
        found[THE_CALL] = (outcome.finished_calls, outcome.breakdown.message)
    return found


def _final(name: str, observation: Observation, arguments: Arguments) -> Array | None:
    return observation.overwritten.get(name, arguments[name]) if name in arguments else observation.outputs.get(name)
