"""A quick sample of the fault benchmark."""

import pytest

from tests.support import CORPUS, failures, run


def outcome(group, op, name, **settings):
    return failures(run(op, f"{CORPUS / op / group}.py:{name}", **settings))


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("paged_attention", "rounded_normalised_probabilities"),
        ("paged_attention", "split_k_rounded_parts"),
        ("flash_attention", "exp2"),
        ("flash_attention", "prescaled_query"),
        ("lightning_indexer", "order_and_ties_vary_by_call"),
        ("lightning_indexer", "heads_in_reverse"),
    ],
)
def test_a_correct_kernel_passes(op, name):
    assert not outcome("correct", op, name, seed=11)


@pytest.mark.parametrize(
    ("op", "name", "case", "outputs"),
    [
        ("paged_attention", "one_wrong_element", None, {"out"}),
        ("paged_attention", "zeros_where_tiny", "*tiny*", {"out"}),
        ("paged_attention", "half_precision_accumulator", "*len=4207*", {"out"}),
        ("paged_attention", "lengths_from_first_call", None, {"out"}),
        ("flash_attention", "all_zeros", None, {"o", "m", "l"}),
        ("flash_attention", "inputs_rounded_to_tf32", None, {"o", "m", "l"}),
        ("flash_attention", "m_left_in_base_two", None, {"m"}),
        ("lightning_indexer", "dropped_causal_offset", None, {"topk_res"}),
        ("lightning_indexer", "one_duplicate_index", "*K=300,*", {"topk_res"}),
    ],
)
def test_a_faulty_kernel_fails_the_right_outputs(op, name, case, outputs):
    settings = {"level": "standard", "case": case} if case else {}
    assert {output for _, output in outcome("faulty", op, name, **settings)} == outputs
