"""A stand-in for FastDeploy's compiled library: our C++ ops, under the signatures that its sources register.

`FASTDEPLOY_STAND_IN` is `2.4` or `develop`. `FASTDEPLOY_FAULTS` lists faults as `op:function of Faults`.
"""

import inspect
import os
from functools import cache

import paddle

from conformance.backends.paddle_build import custom_op
from conformance.declaration.discovery import CATALOGUE

# By the name of the catalogue's op that a function implements.
IN_BOTH = {
    "speculate_update_v3": "seq_lens_encoder seq_lens_decoder not_need_stop draft_tokens actual_draft_token_nums "
    "accept_tokens accept_num stop_flags seq_lens_this_time is_block_step stop_nums",
    "set_value_by_flags_and_idx": "pre_ids_all input_ids seq_lens_this_time seq_lens_encoder seq_lens_decoder "
    "step_idx stop_flags",
    "set_stop_value_multi_ends": "topk_ids stop_flags seq_lens end_ids next_tokens beam_search",
    "get_token_penalty_multi_scores": "pre_ids logits penalty_scores frequency_scores presence_scores temperatures "
    "bad_tokens cur_len min_len eos_token_id",
    "speculate_clear_accept_nums": "accept_num seq_lens_decoder",
    "draft_model_postprocess": "base_model_draft_tokens base_model_seq_lens_this_time base_model_seq_lens_encoder "
    "base_model_stop_flags",
    "speculate_get_seq_lens_output": "seq_lens_this_time seq_lens_encoder seq_lens_decoder",
}
# We know these signatures only from the fork that the ops pin. Both releases get them.
OF_THE_FORK = {
    "speculate_verify": "sampled_token_ids accept_tokens accept_num step_idx stop_flags seq_lens_encoder "
    "seq_lens_decoder draft_tokens seq_lens_this_time verify_tokens verify_scores max_dec_len end_tokens is_block_step "
    "output_cum_offsets actual_candidate_len actual_draft_token_nums topp max_seq_len verify_window enable_topp "
    "benchmark_mode accept_all_drafts",
    "step_paddle": "stop_flags seq_lens_this_time ori_seq_lens_encoder seq_lens_encoder seq_lens_decoder block_tables "
    "encoder_block_lens is_block_step step_block_list step_lens recover_block_list recover_lens need_block_list "
    "need_block_len used_list_len free_list free_list_len input_ids pre_ids step_idx next_tokens first_token_ids "
    "block_size encoder_decoder_block_num",
    "draft_model_preprocess": "draft_tokens input_ids stop_flags seq_lens_this_time seq_lens_encoder seq_lens_decoder "
    "step_idx not_need_stop is_block_step batch_drop pre_ids mask_rollback recompute_token_num accept_tokens "
    "accept_num base_model_seq_lens_this_time base_model_seq_lens_encoder base_model_seq_lens_decoder "
    "base_model_step_idx base_model_stop_flags base_model_is_block_step base_model_draft_tokens num_model_step "
    "truncate_first_token splitwise_prefill kvcache_scheduler_v1",
}
UPDATE = (
    "stop_flags not_need_stop seq_lens_this_time seq_lens_encoder seq_lens_decoder input_ids {} next_tokens "
    "is_block_step"
)
DRAFT = (
    "inter_next_tokens draft_tokens pre_ids seq_lens_this_time seq_lens_encoder seq_lens_decoder step_idx {} "
    "stop_flags not_need_stop max_dec_len end_ids base_model_draft_tokens max_seq_len substep"
)
RECORD = "pre_ids_all accept_tokens accept_num stop_flags seq_lens_this_time seq_lens_encoder seq_lens_decoder step_idx"
RELEASES = {
    "2.4": {
        "get_padding_offset.cum_offsets": "input_ids cum_offsets token_num seq_len",
        "update_inputs": UPDATE.format("stop_nums"),
        "draft_model_update": DRAFT.format("output_cum_offsets"),
        "speculate_set_value_by_flags_and_idx": RECORD,
        "speculate_set_stop_value_multi_seqs": "accept_tokens accept_num pre_ids step_idx stop_flags seq_lens "
        "stop_seqs stop_seqs_len end_ids",
    },
    "develop": {
        "get_padding_offset": "input_ids seq_len draft_tokens seq_lens_encoder cpu_token_num",
        "update_inputs.no_stop_nums": UPDATE.format(""),
        "draft_model_update.cu_seqlens": DRAFT.format("cu_seqlens_q_output"),
        "speculate_set_value_by_flags_and_idx.clears_stopped": RECORD,
        "speculate_set_stop_value_multi_seqs.per_slot": "accept_tokens accept_num token_ids_all prompt_lens step_idx "
        "stop_flags seq_lens stop_seqs stop_seqs_len end_ids min_tokens",
    },
}


def changed(tensor, change):
    return paddle.to_tensor(change(tensor.numpy()).astype(tensor.numpy().dtype), place=tensor.place)


class Faults:
    """Each changes the arguments that the correct op gets."""

    def offsets_one_too_large(given):
        given["cum_offsets"] = changed(given["cum_offsets"], lambda offsets: offsets + 1)

    def blocked_slots_finish(given):
        given["is_block_step"] = changed(given["is_block_step"], lambda blocked: blocked & False)

    def one_start_for_all(given):
        given["cu_seqlens_q_output"] = changed(given["cu_seqlens_q_output"], lambda starts: starts * 0)

    def counts_are_kept(given):
        given["accept_num"] = changed(given["accept_num"], lambda counts: counts)

    def no_minimum(given):
        given["min_tokens"] = changed(given["min_tokens"], lambda least: least * 0)

    def draws_past_top_p(given):
        given["topp"] = changed(given["topp"], lambda top_p: top_p * 0 + 1)

    def one_block_for_all(given):
        given["free_list"].copy_(changed(given["free_list"], lambda blocks: blocks * 0), True)

    def rewinds_too_far(given):
        given["num_model_step"] += 1

    def steps_are_overwritten(given):
        given["step_idx"].copy_(changed(given["step_idx"], lambda steps: steps * 0 - 1), True)


def require_windows_in_reach(given):
    """The real XPU kernel copies a window that ends at each slot's step, whatever the step is."""
    (slots, width), window = given["pre_ids_all"].shape, given["accept_tokens"].shape[1]
    for slot, step in enumerate(given["step_idx"].numpy().ravel().tolist()[: given["seq_lens_this_time"].shape[0]]):
        if not -window <= slot * width + step - window + 1 <= slots * width - window:
            raise MemoryError(f"a wild address from step {step}")


def exported(form, names):
    name = form.partition(".")[0]
    built = cache(lambda: custom_op(CATALOGUE / name / "kernel.cc", form.replace(".", "_")))
    faults = [fault.partition(":") for fault in os.environ.get("FASTDEPLOY_FAULTS", "").split()]

    def function(*arguments):
        given = dict(zip(names, arguments, strict=True))
        if name == "speculate_set_value_by_flags_and_idx" and not given["step_idx"].place.is_cpu_place():
            require_windows_in_reach(given)
        for _, _, fault in (each for each in faults if each[0] == form):
            getattr(Faults, fault)(given)
        returned = built()(*given.values())
        arguments[0].numpy()  # waits for the op, before a fault's tensors are freed
        return returned if "get_padding_offset" in name or name == "speculate_get_seq_lens_output" else None

    function.__signature__ = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
    )
    return function


OPS = {
    form.partition(".")[0]: exported(form, names.split())
    for form, names in (IN_BOTH | OF_THE_FORK | RELEASES[os.environ["FASTDEPLOY_STAND_IN"]]).items()
}
