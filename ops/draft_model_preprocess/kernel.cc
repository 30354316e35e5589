#include <algorithm>

#include "../_decode_loop.h"
#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void PrepareDraftModel(Tensor& draft_tokens, Tensor& input_ids, Tensor& stop_flags, Tensor& seq_lens_this_time,
                       Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& step_idx, Tensor& not_need_stop,
                       Tensor& is_block_step, Tensor& batch_drop, Tensor& pre_ids, const Tensor& mask_rollback,
                       const Tensor& recompute_token_num, const Tensor& accept_tokens, const Tensor& accept_num,
                       const Tensor& base_model_seq_lens_this_time, const Tensor& base_model_seq_lens_encoder,
                       const Tensor& base_model_seq_lens_decoder, const Tensor& base_model_step_idx,
                       const Tensor& base_model_stop_flags, const Tensor& base_model_is_block_step,
                       Tensor& base_model_draft_tokens, int num_model_step, bool truncate_first_token,
                       bool splitwise_prefill, bool kvcache_scheduler_v1) {
  PD_CHECK(not_need_stop.is_cpu(), "not_need_stop must be on the host");
  const int64_t in_use = seq_lens_this_time.numel();
  const auto drafts = RowsOf<int64_t>(draft_tokens), prompts = RowsOf<int64_t>(input_ids);
  const auto histories = RowsOf<int64_t>(pre_ids), base_drafts = RowsOf<int64_t>(base_model_draft_tokens);
  const auto accepted = RowsOf<int64_t>(accept_tokens);
  bool *stopped = stop_flags.data<bool>(), *go_on = not_need_stop.data<bool>();
  bool* paused = (kvcache_scheduler_v1 ? is_block_step : batch_drop).data<bool>();
  const bool* dropped = batch_drop.data<bool>();
  int32_t *fed = seq_lens_this_time.data<int32_t>(), *encoder = seq_lens_encoder.data<int32_t>();
  int32_t* decoder = seq_lens_decoder.data<int32_t>();
  int64_t* steps = step_idx.data<int64_t>();
  const int32_t *counts = accept_num.data<int32_t>(), *base_fed = base_model_seq_lens_this_time.data<int32_t>();
  const int32_t* base_decoder = base_model_seq_lens_decoder.data<int32_t>();
  const int64_t* base_steps = base_model_step_idx.data<int64_t>();
  const bool *base_stopped = base_model_stop_flags.data<bool>(), *base_blocked = base_model_is_block_step.data<bool>();

  conformance::Launch(draft_tokens, [=] {
    *go_on = false;
    for (int64_t slot = 0; slot < in_use; ++slot) {
      const bool was_stopped = stopped[slot];
      stopped[slot] = splitwise_prefill ? encoder[slot] == 0 : base_stopped[slot] || dropped[slot];
      *go_on |= !stopped[slot];
      if (!splitwise_prefill) {
        std::fill_n(base_drafts[slot] + 1, base_drafts.width - 1, -1);
        paused[slot] |= base_stopped[slot] && base_blocked[slot];
      }
      if (stopped[slot]) {
        fed[slot] = encoder[slot] = decoder[slot] = 0;
      } else if (encoder[slot] != 0) {
        const int32_t kept = encoder[slot] - truncate_first_token;
        prompts[slot][kept] = accepted[slot][0];
        fed[slot] = kept + 1;
        if (!splitwise_prefill) histories[slot][0] = accepted[slot][0];
      } else {
        if (kvcache_scheduler_v1 && !base_blocked[slot]) paused[slot] = false;
        const int32_t rewind = was_stopped ? base_fed[slot] : num_model_step - 1;
        decoder[slot] = (was_stopped ? base_decoder : decoder)[slot] - rewind;
        steps[slot] = (was_stopped ? base_steps : steps)[slot] - rewind;
        fed[slot] = counts[slot];
        std::copy_n(accepted[slot], fed[slot], drafts[slot]);
        std::copy_backward(accepted[slot], accepted[slot] + fed[slot], histories[slot] + base_steps[slot]);
      }
    }
  });
}

PD_BUILD_OP(draft_model_preprocess)
    .Inputs({"draft_tokens", "input_ids", "stop_flags", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder",
             "step_idx", "not_need_stop", "is_block_step", "batch_drop", "pre_ids", "mask_rollback",
             "recompute_token_num", "accept_tokens", "accept_num", "base_model_seq_lens_this_time",
             "base_model_seq_lens_encoder", "base_model_seq_lens_decoder", "base_model_step_idx",
             "base_model_stop_flags", "base_model_is_block_step", "base_model_draft_tokens"})
    .Attrs({"num_model_step: int", "truncate_first_token: bool", "splitwise_prefill: bool",
            "kvcache_scheduler_v1: bool"})
    .Outputs({"draft_tokens_out", "input_ids_out", "stop_flags_out", "seq_lens_this_time_out", "seq_lens_encoder_out",
              "seq_lens_decoder_out", "step_idx_out", "not_need_stop_out", "is_block_step_out", "batch_drop_out",
              "pre_ids_out", "base_model_draft_tokens_out"})
    .SetInplaceMap({{"draft_tokens", "draft_tokens_out"}, {"input_ids", "input_ids_out"},
                    {"stop_flags", "stop_flags_out"}, {"seq_lens_this_time", "seq_lens_this_time_out"},
                    {"seq_lens_encoder", "seq_lens_encoder_out"}, {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"step_idx", "step_idx_out"}, {"not_need_stop", "not_need_stop_out"},
                    {"is_block_step", "is_block_step_out"}, {"batch_drop", "batch_drop_out"},
                    {"pre_ids", "pre_ids_out"}, {"base_model_draft_tokens", "base_model_draft_tokens_out"}})
    .SetKernelFn(PD_KERNEL(PrepareDraftModel));
