import json

import numpy as np
import pytest

from conformance.audit.examiner import Examiner
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.session.planning.settings import Settings
from conformance.session.planning.trial import make_trial
from tests.support import VECTORS, tally

OP = """
    import numpy as np
    from conformance import In, InOut, Size, int32, op

    def inputs(draw):
        return {{"x": draw["x"].integers(0, {high})}}

    def halvings(value):
        count = 0
        while value > 0:
            value //= 2
            count += 1
        return count

    @op(sizes={{"N": Size(1, 20)}}, inputs=inputs)
    def bit_length(x: InOut[int32, "N"]{extra}) -> None:
        for index in range(len(x)):
            x[index] = min(halvings(int(x[index])), 20){mark}
"""


def audit(cli, *words, status):
    cli("audit", *words, "--json", "audit.json").expect(status)
    document = json.loads((cli.folder / "audit.json").read_text())
    assert document["format"] == 1
    return document["findings"]


def test_fastdeploys_own_test_input_is_found_wanting(cli):
    findings = audit(cli, "speculate_update_v3", "--inputs", VECTORS / "speculate_update_v3/00.npz", status=1)
    assert [each["argument"] for each in findings if each["kind"] == "unexercised"] == ["not_need_stop"]
    (cap,) = (each["message"] for each in findings if "is never reached" in each["message"])
    assert "the cap `longest_draft`" in cap and "op.py:" in cap


def test_strong_cases_have_no_finding_although_mutants_hang(cli):
    cli.write("op.py", OP.format(high=2**31 - 1, extra="", mark=""))
    assert audit(cli, "bit_length", "--ops", "op.py", status=0) == []


@pytest.mark.parametrize(("mark", "cap_is_reported"), [("", True), ("  # equivalent: values stay below 1000", False)])
def test_weak_cases_are_reported_unless_marked(cli, mark, cap_is_reported):
    cli.write("op.py", OP.format(high=999, extra=", ignored: In[int32, 1]", mark=mark))
    findings = audit(cli, "bit_length", "--ops", "op.py", "--level", "quick", status=1)
    assert ("irrelevant", "ignored") in {(each["kind"], each["argument"]) for each in findings}
    assert any("through int16" in each["message"] for each in findings)
    assert any("the cap `20`" in each["message"] and each["line"] == 18 for each in findings) == cap_is_reported


def test_round_shapes_and_a_large_epsilon_are_found_wanting(cli):
    source = """
        import numpy as np
        from conformance import In, Returned, float32, op

        @op
        def norm(x: In[float32, "N"], eps: float = 1e-6) -> Returned[float32, "y", "N"]:
            return x / np.sqrt((x * x).mean() + eps)
    """
    cli.write("op.py", source)
    np.savez(cli.folder / "call.npz", x=np.linspace(-1, 1, 2048, dtype=np.float32), eps=0.5)
    found = str(audit(cli, "norm", "--ops", "op.py", "--inputs", "call.npz", status=1))
    assert "(wide-N)" in found and "(small-eps)" in found
    assert audit(cli, "norm", "--ops", "op.py", status=0) == []


def test_an_error_in_playing_out_a_fault_is_no_catch():
    examiner = Examiner([make_trial(tally, plan_cases(Space(tally), "quick")[0], Settings())], timeout=10)
    assert not examiner.catches(lambda sample: sample.outputs["no such output"])
    assert examiner.catches(lambda sample: {"kept": sample.outputs["kept"] + 1})
