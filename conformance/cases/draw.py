"""What an op's `inputs` function draws its values from."""

import ast
import inspect
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from conformance.cases import floats, integers, paging
from conformance.cases.stream import Stream, normal_table, uniform_table
from conformance.spec.case import DOMINANT, HIGHEST, HOLDS, LOWEST, VARIANT, ZERO_ROWS, Case, Edit
from conformance.spec.dtypes import FLOAT64, Array, DType, convert, is_float
from conformance.spec.errors import DefinitionError
from conformance.spec.op import Op

Shape = tuple[int, ...]
_INT64 = np.dtype(np.int64)
_DENSITIES = (0.0, 0.05, 0.25, 0.25, 0.5, 0.5, 0.5, 0.75, 0.95, 1.0)


@dataclass(frozen=True)
class Source:
    """The random values for one argument. You get a source from `draw[name]`, and never make one yourself.

    Most methods return a new array with the argument's shape and dtype. Each call gives new values. The attribute
    `shape` is that shape.
    """

    _stream: Stream
    shape: Shape
    _dtype: DType | None
    _family: str
    _thresholds: tuple[int, ...] = ()
    _call: int = 1
    _ends: tuple[int, int] | None = None  # of a dtype that is narrower than its carrier
    _held: int | None = None  # a constant of the kernel's source
    _edits: tuple[tuple[Edit, Stream], ...] = ()  # of the search

    def shaped(self, *shape: int, dtype: Any = None) -> "Source":
        """Return the same source for values of another `shape`, and of another `dtype` if you give one."""
        reshaped = replace(self, shape=tuple(map(int, shape)))
        return reshaped if dtype is None else replace(reshaped, _dtype=np.dtype(dtype), _ends=None)

    def pick(self, options: Sequence[Any]) -> Any:
        """Return one of the `options`. The result is a single value, and not an array."""
        return self._stream.pick(options)

    def choice(self, options: Sequence[Any] | Array) -> Array:
        """Return an array in which each element is one of the `options`."""
        values = np.asarray(options, self._dtype).reshape(-1)
        drawn = np.asarray(values[self._words(np.uint32) % values.size])
        if not self._edits or values.dtype.kind not in "iu":
            return drawn
        return np.where(np.isin(edited := self._edited(drawn, values.min(), values.max()), values), edited, drawn)

    def flags(self, share: float | None = None) -> Array:
        """Return booleans.

        `share` is the chance that an element is true, from 0 to 1. Without it, each call picks its own share, which may
        be 0 or 1.
        """
        low, high = int(share == 1), int(share != 0)
        share = self._stream.pick(_DENSITIES) if share is None else share
        return self._edited(np.asarray(self._words(np.uint16) < float(share * 65536)), low, high)

    def integers(self, low: int | Array | None = None, high: int | Array | None = None) -> Array:
        """Return integers from `low` to `high`, with both included. Many of them are on or near a boundary.

        Each bound may be an array, with a bound for each element. A missing bound is the end of the dtype's range.
        """
        dtype = self._integer_dtype()
        limits, (lowest, highest) = np.iinfo(dtype), self._integer_ends()
        low, high = lowest if low is None else low, highest if high is None else high
        if getattr(low, "ndim", 0) or getattr(high, "ndim", 0):
            lows, highs = self._bounds(low, high)
            return self._holding(integers.integers_between(self._stream, lows, highs, self.shape), low, high).astype(
                dtype
            )
        if not limits.min <= int(low) <= int(high) <= limits.max:
            raise DefinitionError(f"no {dtype} range runs from {low} to {high}")
        drawn = integers.telling_integers(self._stream, int(low), int(high), math.prod(self.shape), self._thresholds)
        return self._holding(drawn.reshape(self.shape), low, high).astype(dtype, copy=False)

    def distinct(self, low: int, high: int, *, by_row: bool = False) -> Array:
        """Return integers from `low` to `high`, with both included, of which no two are equal.

        With `by_row`, they only need to differ along the last axis.
        """
        total = math.prod(self.shape)
        count = self.shape[-1] if by_row and self.shape else total
        if count > high - low + 1:
            raise DefinitionError(f"there are no {count} distinct integers from {low} to {high}")
        drawn = integers.distinct_integers(self._stream, int(low), int(high), total // max(count, 1), count)
        return drawn.astype(self._integer_dtype()).reshape(self.shape)

    def near(self, threshold: int | Array) -> Array:
        """Return integers that are equal to `threshold`, one below it, or one above it."""
        steps = np.array([-1, 0, 0, 1])[self._words(np.uint8) % 4]
        return np.asarray(steps + threshold).astype(self._integer_dtype())

    def threshold_for(self, count: int, high: int | None = None) -> Array:
        """Return thresholds for an op to compare with `count`.

        Most are on `count` or next to it. The others are anywhere from 0 to `high`, which is the dtype's largest value
        by default.
        """
        return np.where(self.flags(0.85), self.near(count).clip(min=0), self.integers(0, high))

    def uniform(self, low: float, high: float) -> Array:
        """Return values that are evenly spread from `low` to `high`. For an integer dtype, `high` is included."""
        dtype = self._dtype or FLOAT64
        if is_float(dtype):
            return self._stream.sample(uniform_table(), lambda values: low + values * (high - low), self.shape, dtype)
        if dtype.itemsize == 1 and high - low == 255:
            return self._words(np.uint8).view(dtype)
        return self._between(int(low), int(high)).astype(dtype)

    def normal(self, mean: float = 0.0, std: float = 1.0) -> Array:
        """Return normally distributed values, with the mean `mean` and the standard deviation `std`."""
        dtype = self._dtype or FLOAT64
        return self._stream.sample(normal_table(), lambda values: mean + values * std, self.shape, dtype)

    def floats(self, family: str | None = None, axis: int = -1) -> Array:
        """Return finite floats of the case's value family.

        - `family` names another family: `ordinary`, `same-signed`, `rising`, `tiny`, `huge`, `huge-negative`, `tied` or
          `nearly-tied`.
        - `axis` is the axis along which `rising` values grow.
        """
        return floats.family_values(self._stream, family or self._family, self.shape, self._dtype or FLOAT64, axis)

    def quantized(self, scales: "Source") -> tuple[Array, Array]:
        """Return a pair: int8 data over its whole range, and scales from 0.125 to 2.

        `scales` is the source of the argument that holds the scales.
        """
        data = self._words(np.uint8).view(np.int8)
        octaves = scales.shaped(*scales.shape, dtype=FLOAT64).choice([0.125, 0.25, 0.5, 1.0])
        mantissas = scales.shaped(*scales.shape, dtype=FLOAT64).uniform(1, 2)
        return data, convert((octaves * mantissas).astype(np.float32), scales._dtype or FLOAT64)

    def lengths(self, low: int, high: int, block: int = 1) -> Array:
        """Return sequence lengths from `low` to `high`. Many are on or next to a multiple of `block`.

        The longest is `high` in a case's second call, and often less in the others. This finds a kernel that remembers
        the length of an earlier call.
        """
        if self._call > 1 or (self._call == 0 and self._stream.number(2)):
            high = low + (high - low) * self._stream.pick((1, 3, 4, 7)) // 8
        lengths = paging.ragged_lengths(self._stream, low, high, block, math.prod(self.shape))
        return self._edited(lengths.reshape(self.shape), low, high).astype(self._integer_dtype())

    def block_table(self, lengths: Array, block: int, blocks: int, *, stale_entries: bool = False) -> Array:
        """Return a block table with a row for each sequence. The blocks are shuffled, and some are shared.

        - `lengths` holds the length of each sequence.
        - `block` is the number of slots in a block, and `blocks` is the number of blocks in the cache.
        - Entries past the end of a sequence are -1. With `stale_entries`, many of them are block numbers instead.
        """
        table = paging.block_table(self._stream, lengths, block, blocks, self.shape[-1], stale_entries)
        return table.astype(self._integer_dtype())

    def positions(self, table: Array, lengths: Array, blocks: int, block: int) -> Array:
        """Return how far along its sequence each slot of a cache is, from 0 to 1.

        The result has the shape `[blocks, block]`: the cache has `blocks` blocks, each with `block` slots. `table` is
        the block table, and `lengths` holds the length of each sequence.
        """
        return paging.relative_positions(table, lengths, blocks, block)

    def poison_unused(self, cache: Array, table: Array, lengths: Array) -> Array:
        """Fill the slots of `cache` that no sequence uses with NaN, in place, and return it.

        The cache has the shape `[blocks, block, ...]`. An integer cache gets its dtype's largest value in place of NaN.
        `table` is the block table, and `lengths` holds the length of each sequence.
        """
        unused = ~paging.used_slots(table, lengths, cache.shape[0], cache.shape[1])
        cache[unused] = np.nan if is_float(cache.dtype) else np.iinfo(cache.dtype).max
        return cache

    def _words(self, dtype: type[np.integer]) -> Array:
        return self._stream.words(math.prod(self.shape), dtype).reshape(self.shape)

    def _integer_ends(self) -> tuple[int, int]:
        limits = np.iinfo(self._integer_dtype())
        return self._ends or (limits.min, min(limits.max, 2**63 - 1))

    def _between(self, low: int | Array, high: int | Array) -> Array:
        return self._holding(integers.uniform_integers(self._stream, *self._bounds(low, high), self.shape), low, high)

    def _holding(self, drawn: Array, low: int | Array, high: int | Array) -> Array:
        """Put the case's constant in about half of the places that it fits. Later calls have its neighbours too."""
        if self._held is None:
            return self._edited(drawn, low, high)
        held = self._held + np.array([0, 0, 1, -1])[self._words(np.uint8) % 4 * (self._call > 0)]
        is_chosen = self.flags(0.5 if drawn.size > 1 or self._call else 1.0) & (low <= held) & (held <= high)
        return self._edited(np.where(is_chosen, held.astype(drawn.dtype), drawn), low, high)

    def _edited(self, drawn: Array, low: int | Array, high: int | Array) -> Array:
        for edit, stream in self._edits:
            is_chosen = stream.words(drawn.size, np.uint16).reshape(drawn.shape) < edit.share * 65536
            which = stream.words(drawn.size, np.uint16).reshape(drawn.shape) % len(edit.values)
            for number, value in enumerate(edit.values):
                new = np.asarray({LOWEST: low, HIGHEST: high}.get(str(value), value))
                fits = is_chosen & (which == number) & (low <= new) & (new <= high)
                drawn = np.where(fits, new.astype(drawn.dtype), drawn)
        return drawn

    def _integer_dtype(self) -> DType:
        return self._dtype if self._dtype is not None and self._dtype.kind in "iu" else _INT64

    def _bounds(self, low: int | Array, high: int | Array) -> tuple[Array, Array]:
        lows, highs = np.asarray(low, np.int64), np.asarray(high, np.int64)
        if (lows > highs).any():
            raise DefinitionError("a lower bound is above its upper bound")
        return lows, highs


class Draw:
    """What an op's `inputs` function gets, to make the inputs of one call. You never make one yourself.

    Take all random values from it, so that a case has the same inputs on every machine. It has these attributes:

    - `params` maps the case's parameters to their values: its sizes, its choices and its `dtype`.
    - `family` is the value family of the case's floats, such as `"ordinary"` or `"huge"`.
    - `call` is 0 for the first call of a case. It is 1 and 2 for the later calls with new data.
    - `ranks` is the number of ranks. It is the length of the first axis of a `PerRank` tensor.
    """

    def __init__(self, op: Op, case: Case, seed: int, input_set: int, ranks: int, only_new: str | None = None) -> None:
        self._op, self._case, self._input_set, self._only_new = op, case, input_set, only_new
        self._key = (seed, op.stream_key, case.stream_key)
        self._streams: dict[str, Stream] = {}
        self._edits: dict[str, tuple[tuple[Edit, Stream], ...]] = {}
        self.params: Mapping[str, Any] = case.params
        self.family: str = case.params.get("values", "ordinary")
        self.call = 0 if only_new else input_set
        self.ranks = ranks

    def sizes(self, *names: str) -> tuple[int, ...]:
        """Return the values that the sizes called `names` have in this case."""
        return tuple(self.params[name] for name in names)

    def has(self, tag: str) -> bool:
        """Return whether this case has the tag `tag`."""
        return tag in self._case.tags

    def __getitem__(self, name: str) -> Source:
        """`draw[name]` is the source of the argument `name`, with that argument's shape and dtype.

        Any other name gives a source of its own, with the shape `()`.
        """
        if name not in self._streams:
            input_set = self._input_set if name == self._only_new else self.call
            changes = self._case.edits.changes if self._case.edits else ()
            own = [each for each in changes if not Stream(each.salt, name).number(each.one_in)]
            self._streams[name] = Stream(*self._key, input_set, name, *(each.salt for each in own if not each.values))
            self._edits[name] = tuple((each, Stream(each.salt, name)) for each in own if each.values)
        variant = self.params.get(VARIANT)
        family = variant if variant in (DOMINANT, ZERO_ROWS) else self.family
        argument = self._op.named.get(name)
        if argument is not None and argument.leaves:
            argument = self._op.named[argument.leaves[0]]
        shape: Shape = ()
        dtype, ends = None, None
        if argument is not None and argument.dtypes:
            shape = ((self.ranks,) if argument.per_rank else ()) + (argument.shape_for(self.params) or ())
            dtype = self._op.dtype_for(argument, self.params)
            ends = argument.packing.ends if argument.packing else None
        word, _, number = (variant or "").partition("=")
        held = int(number) if word == HOLDS else None
        stream, edits = self._streams[name], self._edits[name]
        return Source(stream, shape, dtype, family, thresholds_of(self._op), self.call, ends, held, edits)


@lru_cache(maxsize=256)
def thresholds_of(op: Op) -> tuple[int, ...]:
    """The integers that a reference compares against. The author of an `inputs` function knows them already."""
    if op.reference is None or op.inputs is not None or op.around is not None:
        return ()
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(op.reference))).body[0]
    except (OSError, SyntaxError):
        return ()
    nodes = [node for statement in getattr(function, "body", []) for node in ast.walk(statement)]
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    values += [op.reference.__globals__.get(node.id) for node in nodes if isinstance(node, ast.Name)]
    return tuple(sorted({sign * value for value in values if type(value) is int and value > 1 for sign in (1, -1)}))
