import json

import pytest

from tests.support import VECTORS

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
