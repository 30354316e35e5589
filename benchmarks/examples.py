"""One call for each op of the fault benchmark, as a hand-written test would make it: round shapes and plain values."""

import numpy as np

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float16):
    return RNG.standard_normal(shape).astype(dtype)


def uniform(low, high, *shape, dtype=np.float32):
    return RNG.uniform(low, high, shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return RNG.integers(low, high + 1, shape).astype(dtype)


def tokens(*shape, vocabulary=1000):
    return integers(0, vocabulary - 1, *shape, dtype=np.int64)


def flags(*shape):
    return RNG.random(shape) < 0.3


def block_table(lengths, block, width, blocks):
    table = RNG.permutation(blocks)[: len(lengths) * width].reshape(-1, width).astype(np.int32)
    return np.where(np.arange(width) * block < lengths[:, None], table, np.int32(-1))


def add_rms_norm():
    return {"x1": normal(2, 16, 256), "x2": normal(2, 16, 256), "gamma": normal(256), "epsilon": 1e-6}


def batch_matmul():
    return {"x1": normal(2, 32, 128), "x2": normal(2, 128, 64)}


def flash_attention():
    q, k, v = (normal(128, 64) for _ in range(3))
    return {"q": q, "k": k, "v": v, "sram_size": 16384, "scale": 0.125}


def prompt_flash_attention():
    return {
        "query": normal(2, 32, 512),
        "key": normal(2, 64, 256),
        "value": normal(2, 64, 256),
        "atten_mask": flags(2, 32, 64),
        "quant_scale2": None,
        "quant_offset2": None,
        "num_heads": 8,
        "num_key_value_heads": 4,
        "scale_value": 0.125,
    }


def paged_attention():
    lengths = integers(1, 256, 4)
    return {
        "query": normal(4, 8, 32),
        "key_cache": normal(64, 16, 2, 32),
        "value_cache": normal(64, 16, 2, 32),
        "block_table": block_table(lengths, 16, 16, 64),
        "context_lens": lengths,
        "out": np.zeros((4, 8, 32), np.float16),
        "num_kv_heads": 2,
        "num_heads": 8,
        "scale_value": 32**-0.5,
    }


def lightning_indexer():
    lengths = integers(64, 1024, 2)
    return {
        "query": integers(-128, 127, 4, 16, 64, dtype=np.int8),
        "q_scale": uniform(0.5, 2, 4, 16, dtype=np.float16),
        "key": integers(-128, 127, 32, 128, 1, 64, dtype=np.int8),
        "k_scale": uniform(0.5, 2, 32, 128, 1, dtype=np.float16),
        "weights": normal(4, 16),
        "act_seq": lengths,
        "block_table": block_table(lengths, 128, 8, 32),
        "topk_res": np.zeros((4, 1, 256), np.int32),
        "selected_count": 256,
    }


def speculate_update_v3():
    return {
        "seq_lens_encoder": integers(0, 2, 64),
        "seq_lens_decoder": integers(0, 20, 64),
        "not_need_stop": np.zeros(1, bool),
        "draft_tokens": tokens(64, 8),
        "actual_draft_token_nums": integers(1, 7, 64),
        "accept_tokens": tokens(64, 8),
        "accept_num": integers(1, 8, 64),
        "stop_flags": flags(64),
        "seq_lens_this_time": integers(1, 8, 32),
        "is_block_step": flags(64),
        "stop_nums": np.array([64]),
    }


def update_inputs():
    return {
        "stop_flags": flags(64),
        "not_need_stop": np.zeros(1, bool),
        "seq_lens_this_time": np.zeros(32, np.int32),
        "seq_lens_encoder": integers(0, 20, 64),
        "seq_lens_decoder": integers(0, 20, 64),
        "input_ids": tokens(64, 128),
        "stop_nums": np.array([64]),
        "next_tokens": tokens(64),
        "is_block_step": flags(64),
    }


def get_padding_offset():
    lengths = integers(1, 128, 8)
    given = {"input_ids": tokens(8, 128), "seq_len": lengths, "draft_tokens": None, "seq_lens_encoder": None}
    return {**given, "cpu_token_num": int(lengths.sum())}


def get_token_penalty_multi_scores():
    lengths = integers(0, 32, 8, dtype=np.int64)
    return {
        "pre_ids": np.where(np.arange(32) < lengths[:, None], tokens(8, 32, vocabulary=256), -1),
        "logits": normal(8, 256, dtype=np.float32),
        "penalty_scores": uniform(1, 2, 8),
        "frequency_scores": uniform(0, 1, 8),
        "presence_scores": uniform(0, 1, 8),
        "temperatures": uniform(0.5, 2, 8),
        "bad_tokens": tokens(4, vocabulary=256),
        "cur_len": lengths,
        "min_len": integers(0, 32, 8, dtype=np.int64),
        "eos_token_id": tokens(2, vocabulary=256),
    }


def speculate_set_stop_value_multi_seqs():
    accepted = integers(1, 8, 32)
    return {
        "accept_tokens": tokens(32, 8, vocabulary=4),
        "accept_num": accepted,
        "pre_ids": tokens(32, 64, vocabulary=4),
        "step_idx": accepted + integers(0, 48, 32, dtype=np.int64),
        "stop_flags": flags(32),
        "seq_lens": integers(1, 8, 32),
        "stop_seqs": tokens(4, 16, vocabulary=4),
        "stop_seqs_len": integers(1, 4, 4),
        "end_ids": tokens(2),
    }


def draft_model_update():
    fed = integers(1, 4, 16)
    return {
        "inter_next_tokens": tokens(fed.sum(), vocabulary=20),
        "draft_tokens": tokens(16, 4),
        "pre_ids": tokens(16, 64),
        "seq_lens_this_time": fed,
        "seq_lens_encoder": integers(0, 1, 16) * fed,
        "seq_lens_decoder": integers(1, 20, 16),
        "step_idx": integers(0, 32, 16, dtype=np.int64),
        "output_cum_offsets": np.append(0, np.cumsum(128 - fed)[:-1]).astype(np.int32),
        "stop_flags": flags(16),
        "not_need_stop": np.zeros(1, bool),
        "max_dec_len": np.full(16, 32),
        "end_ids": tokens(2, vocabulary=20),
        "base_model_draft_tokens": tokens(16, 8),
        "max_seq_len": 128,
        "substep": 0,
    }


OPS = (
    add_rms_norm,
    batch_matmul,
    draft_model_update,
    flash_attention,
    get_padding_offset,
    get_token_penalty_multi_scores,
    lightning_indexer,
    paged_attention,
    prompt_flash_attention,
    speculate_set_stop_value_multi_seqs,
    speculate_update_v3,
    update_inputs,
)
EXAMPLES = {make.__name__: make() for make in OPS}
