"""Graph capture, and the compile backend `npugraphs`, which steps through it as inductor does on CUDA."""

from . import stream
from .memory import is_on_device


class NPUGraph:
    def __init__(self):
        self.launches = []

    def replay(self):
        for launch in self.launches:
            launch()


def npugraphs(module, example_inputs):
    """The first call warms up. A later one replays a graph, which it first records for new addresses or scalars."""
    is_warm, recorded = False, {}
    is_static = all(hasattr(each, "_dynamo_static_input_type") for each in example_inputs if is_on_device(each))

    def call(*inputs):
        nonlocal is_warm
        if not (is_warm and is_static):
            is_warm = True
            return module(*inputs)
        addresses = tuple(each.data_ptr() if is_on_device(each) else float(each) for each in inputs)
        if addresses not in recorded:
            graph = NPUGraph()
            with stream.capture_into(graph.launches):
                recorded[addresses] = graph, module(*inputs)
        graph, outputs = recorded[addresses]
        graph.replay()
        return outputs

    return call
