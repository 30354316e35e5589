"""Kernels for the stand-in's graphs. A compiler cannot look into a custom op, and a replay does not run its Python."""

import torch


@torch.library.custom_op("example::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor, fault: str) -> None:
    if fault == "stale":
        x = x.cpu().npu()  # a graph keeps the values that the host saw during its capture
    is_wrong = fault == "captured" and torch.npu.is_current_stream_capturing()
    total.add_(x, alpha=2 if is_wrong else 1)


def correct(x, total):
    accumulate(x, total, "")


def wrong_in_a_graph(x, total):
    accumulate(x, total, "captured")


def stale_in_a_graph(x, total):
    accumulate(x, total, "stale")
