"""Layers as ops."""

import sys

import pytest

MODEL = """
    from types import SimpleNamespace
    import FRAMEWORK as F

    class Norm(F.nn.BASE):
        def __init__(self, weight):
            super().__init__()
            self.register_buffer("weight", weight)
            self.config, self.epsilon, self.log = SimpleNamespace(power=2), 0.25, print

        def forward(self, x):
            return self.weight * x / ((x**self.config.power).mean(-1)[..., None] + self.epsilon) ** 0.5

    class Block(F.nn.BASE):
        def __init__(self, weight):
            super().__init__()
            self.norm, self.parts, self.act = Norm(weight), F.nn.Sequential(F.nn.Linear(8, 8)), F.nn.functional.silu

        def forward(self, x):
            return x + self.act(self.parts(self.norm(x)))

    if __name__ == "__main__":
        from model import Block
        model = F.nn.Sequential(*(Block(F.full([8], -1.0 if place == 4 else 1.5)) for place in range(6)))
        with F.no_grad():
            model(F.randn([3, 8]))
"""
PORTS = """
    import FRAMEWORK as F

    def by_name(x, epsilon, weight):
        return x * weight * F.rsqrt((x * x).sum(-1)[..., None] / x.shape[-1] + epsilon)

    def by_order(x, w, eps=1e-6):
        return by_name(x, eps, w)

    def forward(self, x):
        return by_name(x, self.epsilon, self.weight)

    class Fused(F.nn.BASE):
        forward = forward

    def loses_the_sign(x, weight, epsilon):
        return by_name(x, epsilon, weight.abs())

    def needs_a_bias(self, x):
        return x + self.bias
"""


@pytest.mark.parametrize(("framework", "base"), [("torch", "Module"), ("paddle", "Layer")])
def test_a_faulty_fused_kernel_is_found_with_its_layer(cli, framework, base):
    for name, text in (("model.py", MODEL), ("ports.py", PORTS)):
        cli.write(name, text.replace("FRAMEWORK", framework).replace("BASE", base))
    cli("capture", "--watch", "model:Norm", "model:Bl*", "--out", "calls", "--", sys.executable, "model.py").expect(0)
    replay = ("run", "--ops", "calls", "--target", f"{framework}:cpu")
    assert {each["op"] for each in cli(*replay).expect(0).having("pass")} == {"Norm", "Block"}
    names = ("by_name", "by_order", "forward", "Fused", "loses_the_sign", "needs_a_bias")
    run = cli(*replay, "Norm", *(f"--impl=ports.py:{name}" for name in names))
    run.expect(1, "1. Norm, call 5 of 6, in the layer 4.norm (Norm): return", "it reads the attribute bias")
    (failure,) = run.having("fail")
    assert failure["impl"] == "ports.py:loses_the_sign" and len({each["impl"] for each in run.having("pass")}) == 5
    cli("replay", failure["bundle"]).expect(1)
    cli("replay", failure["bundle"], "--impl", "ports.py:forward").expect(0)
