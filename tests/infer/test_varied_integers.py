"""Faults that need other integers or flags than the example has."""

import numpy as np
import pytest

from tests.infer.examples import RNG, checked, ints
from tests.infer.guessed import Guessed, normal

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

TOKENS = RNG.integers(100, 30_000, (4, 16))


def first_end(tokens, ends):
    is_end = np.isin(tokens, ends)
    return np.where(is_end.any(1), is_end.argmax(1), tokens.shape[1])


def last_end(tokens, ends):
    from_the_end = first_end(tokens[:, ::-1], ends)
    return np.where(from_the_end < tokens.shape[1], tokens.shape[1] - 1 - from_the_end, from_the_end)


@pytest.mark.parametrize("ends", [0, 2, 151_643, np.array([2]), np.array([151_643, 151_645])], ids=str)
def test_tokens_meet_an_end_token_that_the_example_lacks(ends):
    example = {"tokens": TOKENS, "ends": ends}
    options = {"keep": ["tokens.shape[0]", "tokens.shape[1]"], "level": "standard"}
    assert not checked(first_end, example, first_end, **options)[0]
    assert checked(last_end, example, first_end, **options)[0]


def test_a_list_of_one_end_token_grows():
    example = {"tokens": TOKENS, "ends": np.array([2])}
    assert checked(lambda tokens, ends: first_end(tokens, ends[:1]), example, first_end, level="standard")[0]


def test_tokens_hold_a_negative_mark_that_they_are_compared_with():
    guessed = Guessed(first_end, tokens=TOKENS, ends=-7)
    assert guessed.sometimes(lambda tokens, ends: (tokens == -7).any())
    assert guessed.always(lambda tokens, ends: ((tokens > 0) | (tokens == ends)).all())


def test_a_threshold_is_no_id():
    guessed = Guessed(lambda tokens, count: tokens < count, tokens=TOKENS, count=32_000)
    assert "it is compared with" not in guessed.source


def test_offsets_with_no_other_tensor_have_empty_segments():
    def owners(offsets):
        return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))

    def skips_no_segment(offsets):
        return np.unique(owners(offsets), return_inverse=True)[1]

    example = {"offsets": ints(0, 3, 8, 10)}
    assert not checked(owners, example, owners)[0]
    assert checked(skips_no_segment, example, owners)[0]


def test_rows_follow_the_number_of_flags_that_are_set_and_are_never_none():
    def merged(text, is_image, images):
        text[is_image] = images

    def needs_an_image(text, is_image, images):
        text[is_image] = images[np.arange(len(images))] + 0 * images[0]

    def one_run(text, is_image, images):
        text[is_image.argmax() : is_image.argmax() + len(images)] = images

    example = {"text": normal(12, 8), "is_image": np.isin(np.arange(12), [3, 4, 5, 6]), "images": normal(4, 8)}
    failed, summary = checked(needs_an_image, example, merged)
    assert not failed and "Fixed: the number of axes." in summary
    assert checked(one_run, example, merged)[0]


def test_lengths_that_bound_nothing_may_be_zero():
    def in_last_page(lengths):
        return np.where(lengths > 0, (lengths - 1) % 16 + 1, 0)

    example = {"lengths": ints(5, 32, 47, 100)}
    assert not checked(in_last_page, example, in_last_page)[0]
    assert checked(lambda lengths: (lengths - 1) % 16 + 1, example, in_last_page)[0]


def test_words_of_flags_get_their_sign_bit_and_other_wide_integers_do_not():
    def bits_set(words):
        return ((words[..., None] >> np.arange(32)) & 1).sum(-1)

    words = RNG.integers(0, 2**31 - 1, (3, 4), np.int32)
    assert not checked(bits_set, {"words": words}, bits_set)[0]
    assert checked(lambda words: bits_set(words & 0x7FFFFFFF), {"words": words}, bits_set)[0]
    assert Guessed(lambda words: words % 7, words=words).always(lambda words: (words >= 0).all())


def test_a_failure_that_needs_rare_integers_does_not_blame_the_floats():
    def gathered(x, ids):
        return x[ids]

    def wrong_for_one_pair(x, ids):
        return x[ids] + x.dtype.type(ids[0] == 5 and ids[1] == 0)

    example = {"x": normal(8, 4), "ids": np.array([1, 1])}
    keep = ["x.shape[0]", "x.shape[1]", "ids.shape[0]", "x.dtype", "x.strides", "ids.dtype", "ids.strides"]
    (failed, *_), _ = checked(wrong_for_one_pair, example, gathered, keep=keep, explain=True, level="standard")
    assert "ids" in failed.message.partition("It differs")[2] and "Floats(" not in failed.message


def test_positions_from_arange_are_no_offsets_and_grow_past_what_float16_counts():
    def turned(x, positions, speeds, dtype=np.float64):
        return (x * np.cos(positions.astype(dtype)[:, None] * speeds)).astype(x.dtype)

    def reference(x, positions, speeds):
        return turned(x, positions, speeds)

    example = {"x": normal(5, 4), "positions": np.arange(5), "speeds": normal(4)}
    failed, summary = checked(reference, example, reference)
    assert not failed and "Fixed: the number of axes." in summary
    assert checked(lambda x, positions, speeds: turned(x, positions, speeds, np.float16), example, reference)[0]


def test_equal_offsets_part_so_that_there_are_more_keys_than_queries():
    def running_sums(q, k, cu_q, cu_k, from_the_end=True):
        out = q.copy()
        for rows, keys in zip(np.split(out, cu_q[1:-1]), map(slice, cu_k[:-1], cu_k[1:]), strict=True):
            sums = np.cumsum(k[keys], axis=0, dtype=np.float64)
            rows += sums[len(sums) - len(rows) :] if from_the_end else sums[: len(rows)]
        return out

    def reference(q, k, cu_q, cu_k):
        return running_sums(q, k, cu_q, cu_k)

    example = {"q": normal(7, 4), "k": normal(7, 4), "cu_q": ints(0, 3, 7), "cu_k": ints(0, 3, 7)}
    assert not checked(reference, example, reference)[0]
    assert checked(lambda q, k, cu_q, cu_k: running_sums(q, k, cu_q, cu_k, False), example, reference)[0]


def test_a_tensor_that_follows_from_another_is_listed_as_fixed():
    example = {"lengths": ints(3, 9, 4, 7), "last": ints(2, 8, 3, 6)}

    def product(lengths, last):
        return lengths * last

    assert "Fixed: last = lengths - 1" in checked(product, example, product)[1]


def test_a_divisor_is_never_zero():
    guessed = Guessed(lambda a, b: a % b, a=RNG.integers(50, 100, 16), b=RNG.integers(3, 10, 16))
    assert guessed.always(lambda a, b: b.all()) and guessed.sometimes(lambda a, b: not a.all())


def test_segments_of_one_row_each_get_more_rows():
    def placed(x, starts, firsts):
        return x * (np.arange(len(x)) + np.repeat(firsts - starts[:-1], np.diff(starts)))[:, None].astype(x.dtype)

    def one_position_for_a_segment(x, starts, firsts):
        return x * np.repeat(firsts, np.diff(starts))[:, None].astype(x.dtype)

    example = {"x": normal(5, 8), "starts": ints(0, 1, 2, 3, 4, 5), "firsts": ints(31, 7, 50, 12, 9)}
    assert not checked(placed, example, placed, keep=["x.dtype"])[0]
    assert checked(one_position_for_a_segment, example, placed, keep=["x.dtype"])[0]
