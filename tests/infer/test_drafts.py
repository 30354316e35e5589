"""`conformance new --from`: each draft runs as it stands."""

import sys
import textwrap

import numpy as np

from conformance.cases.generate import generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.declaration.discovery import ops_in

KERNELS = """
    import numpy as np

    def segment_sums(x, lengths, offsets, scale):
        sums = [x[start : start + length].sum(0, np.float64) for start, length in zip(offsets, lengths)]
        return (np.stack(sums) * scale).astype(x.dtype)

    def store(cache, slots, rows, *, dtype):
        assert rows.dtype == dtype and len(set(slots)) == len(slots)
        cache[slots] = rows

    def checksum(x, codes):
        assert codes.sum() == 21
        return x * codes

    def bag(table, ids, query):
        return (table[ids] * (ids >= 0)[..., None]).sum(1) * query
"""
PROGRAM = """
    import numpy as np
    from kernels import *

    x = np.random.default_rng(0).standard_normal((11, 8), np.float32)
    segment_sums(x, np.array([3, 1, 5, 2]), np.array([0, 3, 4, 9, 11]), 0.5)
    store(np.zeros((16, 8), np.float32), np.array([9, 2, 14]), x[:3], dtype=np.float32)
    checksum(x[0], np.array([1, 2, 3, 4, 5, 6, 0, 0]))
"""


def drafted(cli, name, program=PROGRAM, watch="kernels"):
    cli.write("lib/kernels.py", KERNELS)
    cli.write("lib/program.py", program)
    cli("capture", "--watch", watch, "--out", "calls", "--", sys.executable, "lib/program.py").expect(0)
    cli("new", name, "--from", "calls").expect(0, "Varied: ")
    assert cli("run", "--ops", name, "--level", "quick").expect(0).having("pass")
    return (cli.folder / name / "op.py").read_text()


def test_a_draft_has_sizes_and_keeps_a_running_sum_and_catches_a_port(cli):
    text = drafted(cli, "segment_sums")
    assert '"sum(lengths)"' in text or '"offsets[-1]"' in text
    assert 'Equals("starts(lengths)")' in text and '"..."' not in text
    for each in inputs_of(cli, "segment_sums"):
        assert each["offsets"].tolist() == [0, *np.cumsum(each["lengths"])] and each["offsets"][-1] == len(each["x"])
    cli.write("port.py", KERNELS.replace("zip(offsets, lengths)", "zip(offsets % 64, lengths)"))
    cli("run", "segment_sums", "--ops", "segment_sums", "--impl", "port.py:segment_sums", "--fail-fast").expect(1)


def test_a_draft_keeps_distinct_slots_and_a_kernel_that_takes_no_float64(cli):
    text = drafted(cli, "store")
    assert "distinct=True" in text and "cache: InOut[float32" in text
    for each in inputs_of(cli, "store"):
        assert len({*each["slots"]} & {*range(len(each["cache"]))}) == len(each["slots"])


def inputs_of(cli, name):
    (declared,) = ops_in([cli.folder / name]).values()
    return [generate(declared, case, 0) for case in plan_cases(Space(declared), "quick")]


def test_a_draft_keeps_padding_and_unit_rows(cli):
    call = """
        query = x[:4] / np.linalg.norm(x[:4], axis=1, keepdims=True)
        bag(x, np.array([[5, 10, -1], [7, -1, -1], [1, 2, 3], [9, 9, -1]]), query)
    """
    drafted(cli, "bag", textwrap.dedent(PROGRAM) + textwrap.dedent(call))
    drawn = inputs_of(cli, "bag")
    assert any((each["ids"] == -1).any() for each in drawn)
    assert all(np.allclose(np.linalg.norm(each["query"], axis=1), 1, atol=0.01) for each in drawn)


def test_where_other_integers_do_not_run_the_draft_keeps_the_captured_ones(cli):
    assert "RowsOf([1, 2, 3, 4, 5, 6, 0, 0])" in drafted(cli, "checksum")


def test_a_long_example_is_stored_beside_its_draft(cli):
    call = "checksum(np.tile(x[0], 4), np.resize([1, 2, 3, 4, 5, 6] + [0] * 26, 32))"
    assert 'RowsOf(EXAMPLE["codes"])' in drafted(
        cli, "checksum", textwrap.dedent(PROGRAM).rpartition("checksum")[0] + call
    )


def test_a_draft_is_an_ordinary_op(cli):
    drafted(cli, "segment_sums")
    ours = ("--ops", "segment_sums", "--level", "quick")
    cli("record", *ours, "--target", "numpy", "--out", "recorded").expect(0)
    cli("run", *ours, "--reference", "recorded/").expect(0)
    cli("run", *ours, "--fuzz", "0.5", "--seed", "1", "--probe").expect(0)
    assert "caught" in cli("audit", "segment_sums", *ours).stdout


def test_a_draft_of_an_op_of_torch(cli):
    program = "import torch; torch.randn(4, 32).softmax(-1, dtype=torch.float32).add(1)"
    assert '"result", "self_0", "self_1"]' in drafted(cli, "_softmax", program, "torch")
    cli("new", "other", "--from", "calls").expect(2, "choose from aten__softmax, aten_add_Tensor")


def test_a_draft_keeps_an_infinite_constant(cli):
    cli.write("masks.py", "import torch\ndef masked(x, masks): return x + torch.as_tensor(masks[0]).float()")
    program = "import masks, numpy, torch; masks.masked(torch.randn(3, 2), [numpy.array([0, -numpy.inf])])"
    cli("capture", "--watch", "masks", "--out", "calls", "--", sys.executable, "-c", program).expect(0)
    assert "does not run" not in cli("new", "masked", "--from", "calls").expect(0).stdout
    assert 'float("-inf")' in (cli.folder / "masked/kernel.py").read_text()
