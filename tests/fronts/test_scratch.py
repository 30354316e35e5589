"""Tensors in which a kernel may leave anything, such as a workspace."""

import numpy as np
import pytest

import conformance
from conformance import In, InOut, Returned, Scratch, float32, op
from conformance.spec.errors import DefinitionError, UsageError
from tests.infer.guessed import normal

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

# Memory that was never written holds different values, which are no saved results.
EXAMPLE = {"x": normal(6, 40), "halves": normal(6, 2), "tops": normal(6)}


def largest(x, halves, tops):
    return x.max(1)


def in_two_halves(x, halves, tops):
    middle = (x.shape[1] + 1) // 2
    halves[:, 0], halves[:, 1] = x[:, :middle].max(1), x[:, -middle:].max(1)
    tops[:] = halves.max(1)
    return tops.copy()


def loses_the_middle(x, halves, tops):
    return in_two_halves(np.delete(x, x.shape[1] // 2, 1) if x.shape[1] == 17 else x, halves, tops)


def check(kernel, **options):
    conformance.check(kernel, EXAMPLE, targets=["numpy"], reference=largest, level="quick", **options)


def test_a_write_to_a_workspace_fails_with_the_line_that_makes_it_pass():
    with pytest.raises(AssertionError, match=r'pass scratch=\["halves", "tops"\]'):
        check(in_two_halves)
    check(in_two_halves, scratch=["halves", "tops"])
    with pytest.raises(AssertionError, match="The kernel changed tops"):
        check(in_two_halves, scratch=["halves"])


def test_vary_keeps_the_room_of_a_workspace_and_its_bundle_replays(cli, capsys):
    options = {"scratch": ["halves", "tops"], "vary": True}
    check(in_two_halves, **options)
    assert "halves.shape[1] = 2" in capsys.readouterr().out
    with pytest.raises(AssertionError, match=r"x.shape\[1\] is 17") as failure:
        check(loses_the_middle, **options)
    bundle = str(failure.value).partition("conformance replay ")[2].split()[0]
    cli("replay", bundle, "--impl", f"{__file__}:in_two_halves").expect(0)
    assert "Dense, Scratch]" in (cli.folder / ".conformance/guesses/loses_the_middle/op.py").read_text()


def test_a_write_past_the_end_of_a_workspace_still_fails():
    def overruns(x, halves, tops):
        np.lib.stride_tricks.as_strided(tops, (len(tops) + 1,))[:] = 1
        return x.max(1)

    with pytest.raises(AssertionError, match="past the end of tops"):
        check(overruns, scratch=["halves", "tops"])


@pytest.mark.framework
def test_targets_may_leave_different_things_in_a_workspace():
    def doubled(x, work):
        work[...] = isinstance(x, np.ndarray)
        return 2 * x

    example = {"x": normal(5), "work": np.zeros(3, np.float32)}
    conformance.check(doubled, example, targets=["numpy", "torch:cpu"], scratch=["work"])
    with pytest.raises(AssertionError, match="work"):
        conformance.check(doubled, example, targets=["numpy", "torch:cpu"])


def test_a_mistyped_name_and_an_output_are_refused():
    with pytest.raises(UsageError, match="did you mean 'halves'"):
        check(in_two_halves, scratch=["halfs"])
    with pytest.raises(DefinitionError, match="declare it In"):

        @op
        def doubled(x: In[float32, "N"], work: InOut[float32, "N", Scratch]) -> Returned[float32, "y", "N"]:
            return 2 * x
