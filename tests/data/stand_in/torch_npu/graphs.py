"""Graph capture, and the compile backend `npugraphs`, which is like torch's `cudagraphs`."""

import logging
import os

from . import stream
from .memory import is_on_device


class NPUGraph:
    def __init__(self):
        self.launches = []

    def replay(self):
        for launch in self.launches:
            launch()


def npugraphs(module, example_inputs):
    """The first call warms up. A later one replays a graph on copies of its inputs. New scalars need a new graph."""
    is_warm, recorded = False, {}

    def call(*inputs):
        nonlocal is_warm
        if os.environ.get("STAND_IN_SKIPS_GRAPHS"):
            logging.getLogger("torch_npu.npugraph").warning("skipping npugraphs due to the stand-in's variable")
        if not is_warm or os.environ.get("STAND_IN_SKIPS_GRAPHS"):
            is_warm = True
            return module(*inputs)
        scalars = tuple(float(each) for each in inputs if not is_on_device(each))
        if scalars not in recorded:
            graph, copies = NPUGraph(), [each.clone() if is_on_device(each) else each for each in inputs]
            with stream.capture_into(graph.launches):
                recorded[scalars] = graph, copies, module(*copies)
        graph, copies, outputs = recorded[scalars]
        pairs = [pair for pair in zip(copies, inputs, strict=True) if is_on_device(pair[1])]
        for copy, given in pairs:
            copy.copy_(given)
        graph.replay()
        for copy, given in pairs:
            given.copy_(copy)
        return outputs

    return call
