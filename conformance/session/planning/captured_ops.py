"""A capture folder as a source of ops. Each callable is an op, and its calls are that op's examples."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from conformance.backends.lookup import usual_targets
from conformance.declaration.discovery import ops_in
from conformance.declaration.open_signature import with_gradients_of
from conformance.files.capture import MANIFEST, CapturedCall, CaptureFolder, is_capture
from conformance.files.captured_call import Replayed
from conformance.files.files import refusing
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.errors import Inconclusive, UsageError
from conformance.spec.example import Capture, Captured, CaptureGaps, Example
from conformance.spec.implementation import Implementation
from conformance.spec.leaves import is_leaf_name
from conformance.spec.op import Op, Shown
from conformance.spec.target import Target
from conformance.spec.text import counted, listed, short_hash

# A scalar that counts the steps gives each call a signature of its own.
_THOROUGH_CALLS, _THOROUGH_CALLS_OF_A_SHAPE = 3, 30


def ops_at(paths: Iterable[Path]) -> dict[str, Op]:
    """The declared ops, and the captured ones, in some files and folders."""
    paths = list({path.resolve(): path for path in paths}.values())
    found = ops_in([path for path in paths if not is_capture(path)])
    for path in filter(is_capture, paths):
        for op in captured_ops(path):
            if found.setdefault(op.name, op) is not op:
                raise UsageError(f"{path} holds calls of {op.name}, and another source of ops has that name too")
    return found


def captured_ops(path: Path) -> list[Op]:
    """Return the ops of a capture folder, in the order of their first call."""
    folder = CaptureFolder.read(path.resolve())
    if not folder.calls:
        reasons = "; ".join(f"{listed(list(ops), 3)}: {reason}" for reason, ops in folder.ops_by_reason().items())
        raise Inconclusive(
            f"{path} holds no call to replay ({reasons or 'the command called nothing that was watched'})"
        )
    with refusing(path, "capture"):
        losses = folder.losses()
        left_out = {
            reason: [op for op in ops if op not in losses.get(reason, ())]
            for reason, ops in folder.ops_by_reason().items()
        }
        gaps = CaptureGaps({reason: ops for reason, ops in left_out.items() if ops}, losses, folder.idle_watches())
        positions = {id(call): position for position, call in enumerate(folder.calls)}
        return [_op(name, folder, calls, positions, gaps) for name, calls in calls_by_op(folder).items()]


def calls_by_op(folder: CaptureFolder) -> dict[str, list[CapturedCall]]:
    by_callable: dict[tuple[str, str], list[CapturedCall]] = {}
    for call in folder.calls:
        by_callable.setdefault((call.source, call.framework), []).append(call)
    return dict(zip(_names([calls[0] for calls in by_callable.values()]), by_callable.values(), strict=True))


def _names(firsts: Sequence[CapturedCall]) -> list[str]:
    """Return a distinct op name for each callable, given its first call.

    Two modules may have a function of one name, and one function may get the tensors of two frameworks.
    """
    sources = Counter(op for op, _ in {(call.op, call.source) for call in firsts})
    names = [call.op if sources[call.op] == 1 else call.source.replace(":", ".") for call in firsts]
    return [
        name if names.count(name) == 1 else f"{name}.{call.framework}" for name, call in zip(names, firsts, strict=True)
    ]


def _op(
    name: str, capture: CaptureFolder, calls: Sequence[CapturedCall], positions: Mapping[int, int], gaps: CaptureGaps
) -> Op:
    folder, first, replays = capture.path, calls[0], [Replayed(capture.tensors, call) for call in calls]
    arguments = _arguments(replays)
    written = [each.name for each in arguments if each.is_output]
    wholes = [each.name for each in arguments if not is_leaf_name(each.name)]
    examples = {}
    for place, (replay, is_routine) in enumerate(zip(replays, _routine(calls), strict=True)):
        call, (number, total) = replay.call, capture.number_of(replay.call)
        fingerprint = short_hash(call.values, [each.data for each in call.tensors.values()])
        own_number = f" (call {call.number} in its process)" * (number != call.number)
        examples[f"call={number if call.number else place},{fingerprint}"] = Example(
            read=partial(replay.arguments, wholes),
            elements=sum(math.prod(each.shape) for each in (*call.tensors.values(), *call.returned.values())),
            setup=replay.setup,
            captured=Captured(
                read_outputs=partial(replay.outputs, written),
                origin=_origin(call),
                was_on_host=call.was_on_host,
                left_open=call.left_open,
                mutated=replay.mutated,
                position=positions[id(call)],
                number=f"call {number} of {total}{own_number}" if call.number else None,
                is_routine=is_routine,
            ),
            tracked=call.tracked,
        )
    # The folder knows what to import for a callable that is not simply there.
    source = f"{folder / MANIFEST}:{first.source.replace(':', '.')}" if first.homes else first.source
    # After a warm-up, an output may hold its right values already, and so look unchanged.
    floats_taken = [name for call in calls for name, each in call.tensors.items() if "float" in each.dtype]
    op = Op(
        name=name,
        arguments=arguments,
        returns=_returns(calls),
        summary=f"{counted(len(calls), 'captured call')}, the first {_origin(first)}",
        implementations=[Implementation("captured", source, [first.framework])],
        has_open_signature=True,
        examples=examples,
        capture=Capture(
            folder=folder,
            name=first.op,
            cpu=usual_targets(first.framework)[0],
            takes_floats=bool(floats_taken),
            is_built_in=first.is_built_in,
            only_on=None if first.is_built_in or any(call.was_on_host for call in calls) else _device_of(first),
            gaps=gaps,
        ),
        shown=Shown(overwritten=tuple(dict.fromkeys([*written, *(() if first.is_built_in else floats_taken)]))),
    )
    floats = [
        name
        for call in calls
        for name, each in call.returned.items()
        if "float" in each.dtype and name not in call.numbers
    ]
    return with_gradients_of(op, (name for call in calls for name in call.tracked), list(dict.fromkeys(floats)))


def _routine(calls: Sequence[CapturedCall]) -> Iterator[bool]:
    """Yield for each call whether enough like it have had a whole sequence of checks."""
    counts: Counter[object] = Counter()
    for call in calls:
        shapes = tuple(each.shape for each in call.tensors.values())
        is_routine = counts[call.signature] >= _THOROUGH_CALLS or counts[shapes] >= _THOROUGH_CALLS_OF_A_SHAPE
        counts.update([] if is_routine else [call.signature, shapes])
        yield is_routine and bool(call.state) and not call.tracked


def _device_of(call: CapturedCall) -> Target | None:
    """Return the device that holds the call's tensors. None if it only names a device, and has no tensor there."""
    places = (each.place for each in (*call.tensors.values(), *call.returned.values()))
    return next((Target(call.framework, place.partition(":")[0], 0) for place in places if place != "cpu"), None)


def _arguments(replays: Sequence[Replayed]) -> tuple[Argument, ...]:
    """Return the arguments of all the calls together.

    From the first one that any call passes by keyword, all go by keyword.
    """
    positional = max([list(each.call.positional) for each in replays], key=len)
    keywords = [name for each in replays for name in each.call.keywords]
    first_keyword = min((positional.index(name) for name in keywords if name in positional), default=len(positional))
    keywords += positional[first_keyword:]
    tensors = dict.fromkeys(name for each in replays for name in each.tensors)
    mutated = {name for each in replays for name in each.mutated}
    roles = dict.fromkeys(tensors, Role.IN) | dict.fromkeys(mutated, Role.IN_OUT)
    layer = positional[: replays[0].call.is_of_a_layer]
    return tuple(
        Argument(
            name,
            roles.get(name, Role.SCALAR),
            traits=frozenset(
                {Trait.KEYWORD if name in keywords else Trait.POSITIONAL, *[Trait.LAYER] * (name in layer)}
            ),
        )
        for name in dict.fromkeys([*positional, *keywords, *tensors])
    )


def _returns(calls: Sequence[CapturedCall]) -> tuple[Argument, ...]:
    returns = []
    for name in dict.fromkeys(name for call in calls for name in call.returned):
        aliases = {call.aliases.get(name) for call in calls}
        returns.append(Argument(name, Role.RETURNED, alias_of=aliases.pop() if len(aliases) == 1 else None))
    return tuple(returns)


def _origin(call: CapturedCall) -> str:
    parts = [call.layer and f"in the layer {call.layer}", call.test and f"in the test {call.test}"]
    return ", ".join(filter(None, parts)) or (f"at {call.line}" if call.line else "inside a library")
