"""The derivatives of a NumPy reference, by central differences in float64."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from conformance.cases.stream import Stream
from conformance.spec.call import Arguments
from conformance.spec.dtypes import FLOAT64, Array, float_arrays
from conformance.spec.op import Op
from conformance.workers.serving.reference import run_reference

# Up to this many elements, each gets its own derivative.
_MOST_FOR_ALL = 64
# By the most elements: how many single elements, and how many random directions, are tried.
_BUDGETS = ((1 << 12, 20, 6), (1 << 16, 10, 4), (math.inf, 4, 4))
# Relative to the size of the input, from the largest down.
_STEPS = [2.0**-bits for bits in range(8, 40, 4)]


class Differences:
    """The derivatives of the outputs' sum, weighted by their upstream gradients, with respect to the tensor `name`."""

    def __init__(self, op: Op, name: str, arguments: Arguments) -> None:
        self._op, self._name, self._arguments = op, name, _in_float64(arguments)
        self._upstream = {each.gradient_of: each.name for each in op.arguments if each.gradient_of}
        size, stream = arguments[name].size, Stream("directions", name)
        _, singles, dense = next(budget for budget in _BUDGETS if size <= budget[0])
        if size <= _MOST_FOR_ALL:
            self.places, dense = np.arange(size), 0
        else:
            row = arguments[name].shape[-1]
            corners = [0, row - 1, size - row, size - 1]
            self.places = np.unique([*corners, *(stream.number(size) for _ in range(singles - len(corners)))])
        self.directions = (stream.words(dense * size, np.int8) >> 7 | 1).reshape(dense, size)

    def derivatives(self, arguments: Arguments) -> Array:
        """Return the derivative at each place, and then along each direction."""
        arguments, step = _in_float64(arguments), self._step
        pairs = (self._either_side(arguments, direction, step) for direction in self._all_directions())
        upstream = self._flat_upstream(arguments)
        return np.array([(above - below) @ upstream / (2 * step) for above, below in pairs])

    @cached_property
    def errors(self) -> Array:
        """How far each derivative may be off. At a kink, that spans the slopes on both sides."""
        return np.array([self._error(direction, self._step) or 0.0 for direction in self._all_directions()])

    @cached_property
    def is_defined(self) -> bool:
        return bool(np.isfinite(self._centre).all() and np.isfinite(self._flat_upstream(self._arguments)).all())

    @cached_property
    def _step(self) -> float:
        """The step size that errs least. A large step sees curves, and a small one sees rounding."""
        values = self._arguments[self._name]
        largest = np.abs(values[np.isfinite(values)]).max(initial=0.0) or 1.0
        direction = Stream("step").words(values.size, np.int8) >> 7 | 1
        steps = [2.0 ** math.ceil(math.log2(largest)) * step for step in _STEPS]
        errors = {step: self._error(direction, step) for step in steps}
        usable = {step: error for step, error in errors.items() if error is not None and math.isfinite(error)}
        # Where nothing moves, the function is flat. Only a kink could hide, so the middle step serves.
        return min(usable, key=usable.__getitem__, default=steps[len(steps) // 2])

    def _error(self, direction: Array, step: float) -> float | None:
        """Return how far the derivative along a direction may be off.

        It is None where the step moves no output, as when the reference casts its inputs to float32.
        """
        above, below = self._either_side(self._arguments, direction, step)
        if np.array_equal(above, below) and np.array_equal(above, self._centre):
            return None
        rounding = np.where(above != below, np.spacing(np.abs(self._centre)), 0.0)
        bends = np.abs(above - 2 * self._centre + below) + rounding
        return float(bends @ np.abs(self._flat_upstream(self._arguments)) / step)

    def _all_directions(self) -> Iterator[Array]:
        for place in self.places:
            direction = np.zeros(self._arguments[self._name].size, np.int8)
            direction[place] = 1
            yield direction
        yield from self.directions

    def _either_side(self, arguments: Arguments, direction: Array, step: float) -> tuple[Array, Array]:
        values = arguments[self._name]
        move = direction.reshape(values.shape) * step
        above, below = (self._outputs({**arguments, self._name: np.asarray(values + each)}) for each in (move, -move))
        return above, below

    @cached_property
    def _centre(self) -> Array:
        return self._outputs(self._arguments)

    def _outputs(self, arguments: Arguments) -> Array:
        outputs = run_reference(self._op, arguments)
        return np.concatenate([outputs[name].reshape(-1) for name in self._upstream], dtype=FLOAT64)

    def _flat_upstream(self, arguments: Arguments) -> Array:
        return np.concatenate([arguments[name].reshape(-1) for name in self._upstream.values()])


def _in_float64(arguments: Arguments) -> Arguments:
    floats = float_arrays(arguments)
    return {**arguments, **{name: array.astype(FLOAT64, copy=False) for name, array in floats.items()}}
