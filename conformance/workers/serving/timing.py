"""One round of timed calls. Only the kernel's own function is inside the timed span."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.backends import clock
from conformance.backends.protocol import Backend, Stopwatch
from conformance.spec.call import Arguments, Observation
from conformance.spec.dtypes import same_bits
from conformance.workers.serving.buffers import Buffers

_FEWEST_CALLS, _MOST_CALLS, _ROUND_SECONDS = 4, 200, 0.25
# The buffers take turns, so that a large call does not find its inputs in a cache.
_FEWEST_BUFFERS, _MOST_BUFFERS, _BYTES_OF_A_CACHE = 2, 4, 1 << 26


class Timer:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.seconds: list[float] = []

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        backend = self._backend
        stopwatch = backend.stopwatch if isinstance(backend, Stopwatch) and backend.has_events else self._by_the_clock

        def timed(*args: Any, **kwargs: Any) -> Any:
            with stopwatch(self.seconds.append):
                return function(*args, **kwargs)

        return timed

    @contextmanager
    def _by_the_clock(self, note: Callable[[float], None]) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._backend.synchronize()
        note(time.perf_counter() - started)


def timed_round(
    function: Callable[[Arguments], Any], timer: Timer, sets: Sequence[Arguments], new_buffers: Callable[[], Buffers]
) -> list[Observation]:
    """Return two observations for each set of inputs: its first timed call, and the last one that gave something else.

    Each use of a buffer has the next set, so a kernel that keeps a result by its address gives a wrong one.
    """
    size = sum(each.nbytes for each in sets[0].values() if isinstance(each, np.ndarray))
    ring = [new_buffers() for _ in range(int(np.clip(_BYTES_OF_A_CACHE // (size + 1), _FEWEST_BUFFERS, _MOST_BUFFERS)))]
    held = [place % len(sets) for place in range(len(ring))]
    values = [buffers.place(sets[number], new_buffers=True) for buffers, number in zip(ring, held, strict=True)]
    seen: list[list[Observation]] = [[] for _ in sets]
    deadline = 0.0
    for count, place in enumerate(itertools.cycle(range(len(ring))), 1):
        clock.start()
        returned = function(values[place])
        clock.stop()
        observation, own = ring[place].observe(returned), seen[held[place]]
        del returned
        if count <= len(ring):  # these warm up
            timer.seconds.clear()
            deadline = time.monotonic() + _ROUND_SECONDS
        elif not own or not _is_the_same(observation, own[0]):
            own[1:] = [observation]
        is_over = time.monotonic() > deadline or len(timer.seconds) >= _MOST_CALLS
        if is_over and len(timer.seconds) >= _FEWEST_CALLS and all(seen):
            break
        held[place] = (held[place] + 1) % len(sets)
        values[place] = ring[place].place(sets[held[place]], new_buffers=False)
    first, *others = (each for own in seen for each in (own[0], own[-1]))
    return [replace(first, seconds=tuple(timer.seconds)), *others]


def _is_the_same(one: Observation, other: Observation) -> bool:
    is_clean = not (one.overwritten or one.overruns or one.problems) and one.outputs.keys() == other.outputs.keys()
    return is_clean and all(same_bits(each, other.outputs[name]) for name, each in one.outputs.items())
