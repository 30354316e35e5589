"""What a declared op's run was asked for must happen, and its defaults must be safe."""

import pytest

from conformance.cases.giant import GIANT_ELEMENTS
from conformance.files.config import Config
from conformance.session.planning.settings import Settings

TWICE = """
    import numpy as np
    from conformance import In, Returned, float16, op

    @op
    def twice(x: In[float16, "B", "N"]) -> Returned[float16, "y", "B", "N"]:
        return x * 2

    def right(x): return x * 2
    def wrong(x): return x * 3
    def as_if_dense(x): return np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * 2, 2)) * 2
    def only_dense(x):
        assert x.flags.c_contiguous
        return x * 2

    buffers = {}
    def one_buffer(x): return np.multiply(x, 2, out=buffers.setdefault(x.shape, np.empty(x.shape, x.dtype)))
"""


@pytest.fixture
def twice(cli):
    cli.write("twice.py", TWICE)
    return lambda *words: cli("run", "--ops", "twice.py", "--level", "quick", *words)


def implementation(name, **fields):
    entries = {"op": '"twice"', "name": f'"{name}"', "source": f'"twice.py:{name}"', **fields}
    return "[[implementations]]\n" + "".join(f"{key} = {value}\n" for key, value in entries.items())


@pytest.mark.parametrize(("on_the_host", "status"), [("right", 2), ("wrong", 1)])
def test_a_target_of_the_config_must_run_and_a_failure_outranks_that(cli, twice, on_the_host, status):
    on_a_device = implementation("only_dense", targets='["opencl:7"]')
    cli.write("conformance.toml", 'targets = ["numpy", "opencl:7"]\n' + implementation(on_the_host) + on_a_device)
    run = twice("--markdown", "summary.md").expect(status)
    assert "INCONCLUSIVE  the config's target opencl:7 ran no kernel" in run.stderr
    assert (
        (cli.folder / "summary.md")
        .read_text()
        .startswith(f"## Conformance: {'failed' if status == 1 else 'inconclusive'}")
    )
    cli("report", ".conformance/results.json").expect(status)
    twice("--target", "numpy").expect(status % 2)


def test_an_option_that_tested_nothing_is_inconclusive(cli, twice):
    twice("--impl", "twice.py:right", "--sanitize").expect(2, "--sanitize tested nothing")
    cli.write("conformance.toml", "memory_limit_mb = 4096\n" + implementation("right", environment="{ A = 1 }"))
    twice("--sanitize").expect(2, "--sanitize tested nothing")
    twice("--giant").expect(2, "it needs 8,256 MiB, and memory_limit_mb allows 4,096 MiB")


def test_the_default_limit_allows_a_giant_case_of_four_float16_tensors():
    assert Settings.configured(Config()).giant_memory_limit > 4 * 2 * GIANT_ELEMENTS


def test_strided_tensors_are_tried_unless_the_kernel_refuses_them_or_its_limits_do(cli, twice):
    twice("--impl", "twice.py:as_if_dense").expect(1, "Only strided tensors fail", 'without=["strided"]')
    twice("--impl", "twice.py:only_dense").expect(0, "it refuses strided inputs with AssertionError")
    limits = '{ reason = "dense only", without = ["strided", "offset"] }'
    cli.write("conformance.toml", implementation("as_if_dense", limits=limits))
    assert not any("offset" in each["case"] for each in twice().expect(0).having("pass"))


def test_another_kernel_gives_its_values_from_dense_tensors(twice):
    twice("--impl", "twice.py:right", "--reference-impl", "twice.py:as_if_dense").expect(0)


def test_a_kernel_must_not_return_one_buffer_again(twice):
    twice("--impl", "twice.py:one_buffer").expect(1, "wrote to the y that an earlier call returned")


@pytest.mark.parametrize(("options", "status"), [("", 2), (", fullgraph = false", 0)])
def test_a_graph_break_is_an_error_unless_it_is_allowed(cli, twice, options, status):
    cli.write(
        "broken.py", "import torch\ninner = torch._dynamo.disable(lambda x: x * 2)\ndef kernel(x): return inner(x + 0)"
    )
    fields = {"targets": '"torch:cpu"', "modes": '"compiled"', "compile_options": f'{{ backend = "eager"{options} }}'}
    cli.write("conformance.toml", implementation("broken", source='"broken.py:kernel"', **fields))
    twice().expect(status, *["graph break", "set fullgraph to false"][:status])


def test_the_totals_count_cases_as_the_table_does(twice):
    run = twice("--impl", "twice.py:right").expect(0)
    cases = len({each["case"] for each in run.having("pass")})
    assert f"{cases} cases: {cases} passed" in run.stdout and f"   {cases} passed" in run.stdout
