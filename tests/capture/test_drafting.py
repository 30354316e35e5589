"""`conformance new --from`: each draft runs as it stands."""

import sys

KERNELS = """
    import numpy as np

    def segment_sums(x, lengths, offsets, scale):
        return np.stack([x[start : start + length].sum(0) for start, length in zip(offsets, lengths)]) * scale

    def store(cache, slots, rows, *, dtype):
        assert rows.dtype == dtype and len(set(slots)) == len(slots)
        cache[slots] = rows

    def checksum(x, codes):
        assert codes.sum() == 21
        return x * codes
"""
PROGRAM = """
    import numpy as np
    from kernels import *

    x = np.random.default_rng(0).standard_normal((11, 8), np.float32)
    segment_sums(x, np.array([3, 1, 5, 2]), np.array([0, 3, 4, 9, 11]), 0.5)
    store(np.zeros((16, 8), np.float32), np.array([9, 2, 14]), x[:3], dtype=np.float32)
    checksum(x[0], np.array([1, 2, 3, 4, 5, 6, 0, 0]))
"""


def drafted(cli, name, words, program=PROGRAM, watch="kernels"):
    cli.write("lib/kernels.py", KERNELS)
    cli.write("lib/program.py", program)
    cli("capture", "--watch", watch, "--out", "calls", "--", sys.executable, "lib/program.py").expect(0)
    cli("new", name, "--from", "calls").expect(0, words)
    assert cli("run", "--ops", name, "--level", "quick").expect(0).having("pass")
    return (cli.folder / name / "op.py").read_text()


def test_a_draft_has_sizes_and_keeps_a_running_sum_and_catches_a_port(cli):
    text = drafted(cli, "segment_sums", "sizes and values vary")
    assert '"sum(lengths)"' in text or '"offsets[-1]"' in text
    assert "np.cumsum" in text and '"..."' not in text
    cli.write("port.py", KERNELS.replace("zip(offsets, lengths)", "zip(offsets % 64, lengths)"))
    cli("run", "segment_sums", "--ops", "segment_sums", "--impl", "port.py:segment_sums", "--fail-fast").expect(1)


def test_a_draft_keeps_distinct_slots_and_a_kernel_that_takes_no_float64(cli):
    text = drafted(cli, "store", "sizes and values vary")
    assert ".distinct(0, " in text and "cache: InOut[float32" in text


def test_where_other_integers_do_not_run_the_draft_keeps_the_captured_ones(cli):
    assert "captured.safetensors" in drafted(cli, "checksum", "Only its floats vary")


def test_a_draft_of_an_op_of_torch(cli):
    program = "import torch; torch.randn(4, 32).softmax(-1, dtype=torch.float32).add(1)"
    assert 'Returned[float32, "result", "A", "B"]' in drafted(cli, "_softmax", "sizes", program, "torch").replace(
        '"B", "A"', '"A", "B"'
    )
    cli("new", "other", "--from", "calls").expect(2, "choose from aten__softmax, aten_add_Tensor")


def test_a_draft_keeps_an_infinite_constant(cli):
    cli.write("masks.py", "import torch\ndef masked(x, masks): return x + torch.as_tensor(masks[0]).float()")
    program = "import masks, numpy, torch; masks.masked(torch.randn(3, 2), [numpy.array([0, -numpy.inf])])"
    cli("capture", "--watch", "masks", "--out", "calls", "--", sys.executable, "-c", program).expect(0)
    assert "does not run" not in cli("new", "masked", "--from", "calls").expect(0).stdout
    assert 'float("-inf")' in (cli.folder / "masked/kernel.py").read_text()
