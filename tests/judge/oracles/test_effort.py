"""A limit from one run saves time, and never changes a verdict."""

from dataclasses import replace

import numpy as np
import pytest

from conformance import In, Returned, Size, find_op, float32, op
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.judge.comparison.rules import Within
from conformance.judge.oracles.answers import expectations_for
from conformance.judge.oracles.choice import questions_about
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.question import Question
from conformance.session.planning.settings import Settings
from conformance.session.planning.trial import make_trial
from tests.support import failures, run


def limits(declared, question, effort):
    ((expectations,),) = expectations_for(declared, [replace(question, effort=effort)])
    return {name: each.rule.limit for name, each in expectations.items() if isinstance(each.rule, Within)}


@pytest.mark.parametrize("name", ["add_rms_norm", "flash_attention", "get_token_penalty_multi_scores", "copy_blocks"])
def test_no_limit_is_wider_from_one_run(name):
    declared, compared = find_op(name), 0
    for case in plan_cases(Space(declared), "quick"):
        for question in questions_about(make_trial(declared, case, Settings())):
            usual = limits(declared, question, Effort.USUAL)
            for output, limit in limits(declared, question, Effort.ONE_RUN).items():
                assert not (limit > usual[output]).any(), case.id
                compared += 1
    assert compared


@op(sizes={"N": Size(stretch=70)})
def stairs(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return np.floor(x) + np.sign(x)


def test_a_step_does_not_widen_a_limit_from_one_run():
    question = Question({"x": np.arange(-8, 8, dtype=np.float32)})
    of_one_run, usual = (limits(stairs, question, effort)["y"] for effort in (Effort.ONE_RUN, Effort.USUAL))
    assert (of_one_run <= usual).all() and usual.max() < 0.01


def test_a_clear_pass_takes_two_runs_of_the_reference_and_a_failure_takes_more():
    runs = []

    @op(sizes={"N": Size(64, 64)}, cases=[{"N": 64, "values": "ordinary"}])
    def sine(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
        runs.append(x.dtype)
        return np.sin(x)

    def runs_for(kernel):
        runs.clear()
        found = failures(run(sine, kernel, case="N=64", in_process=True, skipped_checks=["reuse"]))
        return found, len(runs)

    assert runs_for(lambda x: np.sin(x)) == (set(), 2)
    found, count = runs_for(lambda x: np.sin(x) * np.float32(1.01))
    assert found == {("values", "y")} and count > 2
