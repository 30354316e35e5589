"""Measuring how far rounding can move a reference's outputs, by running it on nudged inputs."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from conformance.comparison import calibration
from conformance.comparison.calibration import Noise, widen
from conformance.inputs.stream import Stream
from conformance.model.dtypes import FLOAT32, FLOAT64, Array, DType
from conformance.model.errors import DefinitionError
from conformance.worker.reference import Prepare

Run = Callable[[Prepare], Mapping[str, Array]]


def measure_noise(
    run: Run, truth: Mapping[str, Array], precisions: Mapping[str, DType], coarsest_input: DType | None
) -> dict[str, Noise]:
    """For each output in `precisions`. `coarsest_input` is None where no input is a float."""

    def silence() -> dict[str, Noise]:
        return {name: Noise(np.asarray(truth[name], FLOAT64), precision) for name, precision in precisions.items()}

    if coarsest_input is None:
        return silence()
    count = calibration.nudged_runs(truth[name].shape for name in precisions)
    # float32 has bits to spare for nudging the half types, so their nudged runs are float32 runs already.
    is_narrow = coarsest_input.itemsize < 4
    noise, nudged = silence(), _nudger(count, is_narrow)
    for _ in range(count):
        _add(noise, run(nudged))
    if any(each.may_hold_steps() for each in noise.values()):
        _require_repeatable(run(lambda _, array: widen(array, FLOAT64)), truth, noise)
        faintness = calibration.faintness_for(coarsest_input)
        noise, nudged, faint = silence(), _nudger(count, is_narrow), _nudger(count, is_narrow, faintness)
        for _ in range(count):
            outputs, faint_outputs = run(nudged), run(faint)
            for name in noise:
                noise[name].add_apart(outputs[name], faint_outputs[name], faintness)
    if not is_narrow:
        _add(noise, run(lambda _, array: array))
    return noise


def _add(noise: Mapping[str, Noise], outputs: Mapping[str, Array]) -> None:
    for name in noise:
        noise[name].add(outputs[name])


def _nudger(count: int, is_narrow: bool, faintness: float | None = None) -> Prepare:
    """Serves `count` runs. Every nudger makes the same moves, at its own strength."""
    stream, sources = Stream("nudge"), dict[str, Iterator[Array]]()

    def nudged(name: str, array: Array) -> Array:
        if name not in sources:
            dtype = FLOAT32 if is_narrow and array.itemsize < 4 else FLOAT64
            sources[name] = calibration.nudges(array, dtype, array.dtype, count, stream.bytes)
        moved = next(sources[name])
        if faintness is None:
            return moved
        exact = widen(array, FLOAT64)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(exact), exact + (moved - exact) * faintness, exact)

    return nudged


def _require_repeatable(again: Mapping[str, Array], truth: Mapping[str, Array], names: Mapping[str, object]) -> None:
    """Randomness in a reference would pass for noise, and widen the limit without bound."""
    for name in names:
        size = np.abs(np.nan_to_num(truth[name], posinf=0, neginf=0)).max(initial=0)
        if not np.allclose(again[name], truth[name], rtol=0, atol=size * 1e-6, equal_nan=True):
            raise DefinitionError(f"the reference gives another {name} each time that it runs on the same inputs")
