"""What torch's compile options ask for, and how they reach a worker."""

import pytest

from conformance.backends.torch_compile import asks_for_graphs


@pytest.mark.parametrize(
    ("options", "device_type", "expected"),
    [
        ({"mode": "reduce-overhead"}, "cuda", True),
        ({"mode": "reduce-overhead", "backend": "inductor"}, "npu", True),
        ({"mode": "reduce-overhead", "backend": "a_vendors_own"}, "npu", False),
        ({"mode": "max-autotune"}, "cuda", True),
        ({"mode": "max-autotune"}, "cpu", False),
        ({"options": {"triton.cudagraphs": True}}, "cpu", True),
        ({"options": {"triton.cudagraphs": False}}, "cuda", False),
        ({"backend": "cudagraphs"}, "cuda", True),
        ({"backend": "npugraphs"}, "npu", True),
        ({"fullgraph": True}, "npu", False),
    ],
)
def test_which_options_ask_for_graphs(options, device_type, expected):
    assert asks_for_graphs(options, device_type) is expected


OP = """
    from conformance import Implementation, In, InOut, Size, float32, op

    def kernel(x, y):
        y.add_(x)

    def backend_that_repeats(times):
        def backend(graph, example_inputs):
            return lambda *inputs: [graph(*inputs) for _ in range(times)][-1]
        return backend

    def compiled(name, **options):
        return Implementation(name, kernel, ["torch:cpu"], ["compiled"], options)

    @op(
        sizes={"N": Size(1, 1)},
        implementations=[
            compiled("once", backend=backend_that_repeats(1)),
            compiled("twice", backend=backend_that_repeats(2)),
            compiled("graphs", mode="reduce-overhead"),
        ],
    )
    def add(x: In[float32, "N"], y: InOut[float32, "N"]) -> None:
        y += x
"""


def test_a_closure_in_the_options_reaches_parallel_jobs_and_a_replay_and_graphs_on_a_cpu_are_an_error(cli):
    cli.write("op.py", OP)
    run = cli("run", "--ops", "op.py", "--level", "quick", "-j", 2)
    assert {result["impl"] for result in run.having("fail")} == {"twice"}
    assert {result["impl"] for result in run.having("pass")} - {"twice"} == {"once"}
    errors = {(result["impl"], "no graph capture on cpu" in result["message"]) for result in run.having("error")}
    assert errors == {("graphs", True)}
    (bundle,) = (cli.folder / ".conformance").glob("add-*")
    assert {result["check"] for result in cli("replay", bundle).expect(1).having("fail")} == {"values"}
