"""Measuring how far rounding can move a reference's outputs, by running it on nudged inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from conformance.comparison import calibration
from conformance.comparison.calibration import Noise, widen
from conformance.inputs.stream import Stream
from conformance.model.call import Outputs
from conformance.model.dtypes import FLOAT32, FLOAT64, Array, DType, convert
from conformance.model.errors import DefinitionError

#: Given a float tensor's name, its values and the float that a kernel holds it in, the array to compute with.
Perturb = Callable[[str, Array, DType], Array]
Run = Callable[[Perturb], Outputs]


def unperturbed(name: str, array: Array, precision: DType) -> Array:
    return widen(array, FLOAT64)


def measure_noise(
    run: Run, truth: Outputs, precisions: Mapping[str, DType], coarsest_input: DType | None
) -> dict[str, Noise]:
    """For each output in `precisions`. `coarsest_input` is None where no input is a float."""

    def silence() -> dict[str, Noise]:
        return {name: Noise(np.asarray(truth[name], FLOAT64), precision) for name, precision in precisions.items()}

    if coarsest_input is None:
        return silence()
    count = calibration.nudged_runs(truth[name].shape for name in precisions)
    # float32 has bits to spare for nudging the half types, so their nudged runs are float32 runs already.
    is_narrow = coarsest_input.itemsize < 4
    noise, nudged = silence(), _Nudger(count, is_narrow)
    for _ in range(count):
        _add(noise, run(nudged))
    if any(each.may_hold_steps() for each in noise.values()):
        _require_repeatable(run(unperturbed), truth, noise)
        faintness = calibration.faintness_for(coarsest_input)
        noise, nudged, faint = silence(), _Nudger(count, is_narrow), _Nudger(count, is_narrow, faintness)
        for _ in range(count):
            outputs, faint_outputs = run(nudged), run(faint)
            for name in noise:
                noise[name].add_apart(outputs[name], faint_outputs[name], faintness)
    if not is_narrow:
        _add(noise, run(lambda _, array, precision: convert(array, precision)))
    return noise


def _add(noise: Mapping[str, Noise], outputs: Outputs) -> None:
    for name in noise:
        noise[name].add(outputs[name])


class _Nudger:
    """Serves `count` runs. Every nudger makes the same moves, at its own strength."""

    def __init__(self, count: int, is_narrow: bool, faintness: float | None = None) -> None:
        self._count, self._is_narrow, self._faintness = count, is_narrow, faintness
        self._stream = Stream("nudge")
        self._of_inputs: dict[str, tuple[Array, Iterator[Array]]] = {}

    def __call__(self, name: str, array: Array, precision: DType) -> Array:
        if name not in self._of_inputs:
            self._of_inputs[name] = array, self._nudges(array, precision, self._count)
        first_array, nudges = self._of_inputs[name]
        # An input is the same in every run. A value between the stages of a graph is new each time.
        moved = next(nudges if array is first_array else self._nudges(array, precision, 1))
        if self._faintness is None:
            return moved
        exact = widen(array, FLOAT64)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(exact), exact + (moved - exact) * self._faintness, exact)

    def _nudges(self, array: Array, precision: DType, runs: int) -> Iterator[Array]:
        dtype = FLOAT32 if self._is_narrow and array.itemsize < 4 else FLOAT64
        return calibration.nudges(array, dtype, precision, runs, self._stream.bytes)


def _require_repeatable(again: Outputs, truth: Outputs, names: Iterable[str]) -> None:
    """Randomness in a reference would pass for noise, and widen the limit without bound."""
    for name in names:
        size = np.abs(np.nan_to_num(truth[name], posinf=0, neginf=0)).max(initial=0)
        if not np.allclose(again[name], truth[name], rtol=0, atol=size * 1e-6, equal_nan=True):
            raise DefinitionError(f"the reference gives another {name} each time that it runs on the same inputs")
