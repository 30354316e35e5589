"""Small steps away from a case.

A step changes what the random sources give, within the bounds that they were asked for. So an input stays valid,
whatever the op's `inputs` function or its domains make of those values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformance.cases.constants import LARGEST_SIZE, Constants
from conformance.cases.generate import generate
from conformance.cases.space import Space
from conformance.cases.stream import Stream
from conformance.spec.argument import Role
from conformance.spec.case import ADDED, FROM_SOURCE, HIGHEST, LOWEST, Case, Edit, Edits
from conformance.spec.errors import DefinitionError
from conformance.spec.text import short_hash

_MOST_WORK, _MOST_EDITS, _INPUT_SETS = 1 << 17, 12, 3
_PLAIN_VALUES: tuple[int | str, ...] = (0, 1, -1, 2, 3, LOWEST, HIGHEST)


@dataclass(frozen=True)
class SearchHints:
    """What the sources of a kernel and its reference hold."""

    constants: Sequence[Constants] = ()
    variables: Sequence[str] = ()  # of the environment, which both read

    def number(self, stream: Stream) -> int | None:
        """Return one of the constants, or its neighbour. Those that a branch tests are the likeliest."""
        tested = [number for each in self.constants for number in each.tested]
        numbers = tested if stream.number(4) else [number for each in self.constants for number in each.others]
        return stream.pick(numbers) + stream.pick((0, 0, 1, -1)) if numbers else None


def edited(case: Case, edits: Edits) -> Case:
    return replace(
        case, id=f"{case.id},searched={short_hash(edits)}", tags=case.tags | {ADDED, FROM_SOURCE}, edits=edits
    )


def step_from(start: Case, space: Space, hints: SearchHints, stream: Stream, seed: int) -> Case | None:
    """Return None if the step leads to no valid case."""
    edits = start.edits or Edits(start.id, stream.number(_INPUT_SETS))
    params = {name: value for name, value in start.params.items() if name != "draw"}
    tags, pinned = {tag for tag in space.tags if tag in start.tags}, list[str]()
    kinds = ["draw", *["values"] * 4 * _takes_integers(space), *["size"] * 2 * bool(space.sizes)]
    kinds += [*["choice"] * 2 * bool(space.choices), *["tag"] * bool(space.tags), *["variable"] * bool(hints.variables)]
    try:
        for _ in range(stream.pick((1, 1, 2, 3))):
            match stream.pick(kinds):
                case "size":
                    pinned.append(name := stream.pick(list(space.sizes)))
                    params[name] = _other_length(params[name], hints, stream)
                case "choice":
                    name = stream.pick(list(space.choices))
                    params[name] = stream.pick(space.choices[name])
                case "tag":
                    tags ^= {stream.pick(space.tags)}
                case "variable":
                    edits = replace(edits, variables=tuple(sorted({*edits.variables} ^ {stream.pick(hints.variables)})))
                case kind:
                    values = _values(start, space, hints, stream, seed, edits.input_set) if kind == "values" else ()
                    edits = replace(edits, changes=(*edits.changes, _edit(values, space, stream))[-_MOST_EDITS:])
        case = space.case(params, tags, pinned)
    except DefinitionError:  # such as no room for distinct values
        return None
    return edited(case, edits) if case and case.work <= max(start.work, _MOST_WORK) else None


def _takes_integers(space: Space) -> bool:
    read = [each for each in space.op.arguments if each.role is not Role.OUT and not each.equals]
    return any(each.scalar_type is int or any(dtype.kind in "iub" for dtype in each.dtypes) for each in read)


def _other_length(length: int, hints: SearchHints, stream: Stream) -> int:
    number = hints.number(stream) if stream.number(2) else None
    other = number or stream.pick((length + 1, length - 1, 2 * length, length // 2, 1, 1 + stream.number(16)))
    return max(other, 1) if other <= LARGEST_SIZE else length


def _edit(values: tuple[int | str, ...], space: Space, stream: Stream) -> Edit:
    one_in = stream.pick((1, 2, 3, len(space.op.arguments), len(space.op.arguments)))
    return Edit(stream.number(1 << 32), max(one_in, 1), stream.pick((0.125, 0.5, 0.5, 1.0)), values)


def _values(
    start: Case, space: Space, hints: SearchHints, stream: Stream, seed: int, input_set: int
) -> tuple[Any, ...]:
    """Return a few values. Arguments that are made of the same few are often equal, and that is what branches ask."""
    arguments = generate(space.op.forward, start, seed, input_set)
    read = (np.asarray(arguments[each.name]) for each in space.op.forward.tensors if each.role is not Role.OUT)
    present = [each for each in read if each.dtype.kind in "iu" and each.size]

    def value() -> int | str:
        if present and not stream.number(3):
            array = stream.pick(present)
            return int(array.flat[stream.number(array.size)])
        number = hints.number(stream) if stream.number(2) else None
        return stream.pick(_PLAIN_VALUES) if number is None else number

    return tuple(value() for _ in range(stream.pick((1, 2, 2, 3))))
