"""Measuring how far rounding can move a reference's outputs, by running it on nudged inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.comparison.calibration import Noise, widen
from conformance.judge.oracles.effort import Effort
from conformance.spec.call import Outputs
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType, convert
from conformance.spec.errors import DefinitionError

#: Given a float tensor's name, its values and the float that a kernel holds it in, the array to compute with.
Perturb = Callable[[str, Array, DType], Array]
Run = Callable[[Perturb], Outputs]


def unperturbed(name: str, array: Array, precision: DType) -> Array:
    return widen(array, FLOAT64)


def measure_noise(
    run: Run,
    truth: Outputs,
    precisions: Mapping[str, DType],
    coarsest_input: DType | None,
    effort: Effort = Effort.USUAL,
) -> dict[str, Noise]:
    """Return the noise of each output in `precisions`. `coarsest_input` is None where no input is a float."""

    def silence() -> dict[str, Noise]:
        return {name: Noise(np.asarray(truth[name], FLOAT64), precision) for name, precision in precisions.items()}

    if coarsest_input is None:
        return silence()
    count = calibration.nudged_runs(truth[name].shape for name in precisions)
    # float32 has bits to spare for nudging the half types, so their nudged runs are float32 runs already.
    is_narrow = coarsest_input.itemsize < 4
    noise, nudged = silence(), _Nudger(count, is_narrow)
    _add(noise, run(nudged))
    if effort is Effort.ONE_RUN:
        for each in noise.values():
            each.drop_possible_steps()
        return noise
    for _ in range(count - 1):
        _add(noise, run(nudged))
    if _may_hold_steps(noise):
        _require_repeatable(run(unperturbed), truth, noise)
        noise, nudged = silence(), _Nudger(count, is_narrow)
        for _ in range(count):
            _add_apart(noise, run, _Repeatable(nudged), truth, coarsest_input)
    if not is_narrow:
        _add(noise, run(lambda _, array, precision: convert(array, precision)))
    return noise


def _may_hold_steps(noise: Mapping[str, Noise]) -> bool:
    return any(each.may_hold_steps() for each in noise.values())


def _add(noise: Mapping[str, Noise], outputs: Outputs) -> None:
    for name in noise:
        noise[name].add(outputs[name])


def _add_apart(noise: Mapping[str, Noise], run: Run, nudged: "_Repeatable", truth: Outputs, nudged_in: DType) -> None:
    outputs, scaled_run = run(nudged), cache(lambda factor: run(partial(nudged.scaled, factor)))

    def slope_at(name: str, factor: float) -> Array:
        return calibration.deviation(scaled_run(factor)[name], truth[name]) / factor

    for name in noise:
        noise[name].add_apart(outputs[name], partial(slope_at, name), nudged_in)


class _Repeatable:
    """Keeps the moves of one run, so that they can be made again at another strength."""

    def __init__(self, perturb: Perturb) -> None:
        self._perturb = perturb
        self._moves: dict[str, Array] = {}

    def __call__(self, name: str, array: Array, precision: DType) -> Array:
        moved, exact = self._perturb(name, array, precision), widen(array, FLOAT64)
        with np.errstate(invalid="ignore"):
            self._moves[name] = np.where(np.isfinite(exact), moved - exact, 0.0)
        return moved

    def scaled(self, factor: float, name: str, array: Array, precision: DType) -> Array:
        exact, moves = widen(array, FLOAT64), self._moves[name]
        return np.where(moves == 0, exact, exact + moves * factor) if moves.shape == exact.shape else exact


class _Nudger:
    """A `Perturb` that nudges each input anew in each of `count` runs. Every nudger makes the same moves."""

    def __init__(self, count: int, is_narrow: bool) -> None:
        self._count, self._is_narrow = count, is_narrow
        self._stream = Stream("nudge")
        self._of_inputs: dict[str, tuple[Array, Iterator[Array]]] = {}

    def __call__(self, name: str, array: Array, precision: DType) -> Array:
        if name not in self._of_inputs:
            self._of_inputs[name] = array, self._nudges(array, precision, self._count)
        first_array, nudges = self._of_inputs[name]
        # An input is the same in every run. A value between the stages of a graph is new each time.
        return next(nudges if array is first_array else self._nudges(array, precision, 1))

    def _nudges(self, array: Array, precision: DType, runs: int) -> Iterator[Array]:
        dtype = FLOAT32 if self._is_narrow and array.itemsize < 4 else FLOAT64
        return calibration.nudges(array, dtype, precision, runs, self._stream.bytes)


def _require_repeatable(again: Outputs, truth: Outputs, names: Iterable[str]) -> None:
    """Raise if a second run of the reference differs from the truth.

    Randomness in a reference would pass for noise, and widen the limit without bound.
    """
    for name in names:
        size = np.abs(np.nan_to_num(truth[name], posinf=0, neginf=0)).max(initial=0)
        if not np.allclose(again[name], truth[name], rtol=0, atol=size * 1e-6, equal_nan=True):
            raise DefinitionError(f"the reference gives another {name} each time that it runs on the same inputs")
