#include <algorithm>

#include "../_decode_loop.h"
#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

// `positions` holds where each slot's new tokens start, or else how much padding was removed before them.
template <bool kHoldsStarts>
void AdvanceDraftModel(const Tensor& inter_next_tokens, Tensor& draft_tokens, Tensor& pre_ids,
                       Tensor& seq_lens_this_time, Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& step_idx,
                       const Tensor& positions, Tensor& stop_flags, Tensor& not_need_stop,
                       const Tensor& max_dec_len, const Tensor& end_ids, Tensor& base_model_draft_tokens,
                       int max_seq_len, int substep) {
  PD_CHECK(not_need_stop.is_cpu(), "not_need_stop must be on the host");
  const int64_t in_use = seq_lens_this_time.numel(), end_count = end_ids.numel();
  const int64_t draft_width = draft_tokens.shape()[1], history_width = pre_ids.shape()[1];
  const int64_t base_width = base_model_draft_tokens.shape()[1];
  const bool one_step = InOneStepMode();
  const int64_t* sampled = inter_next_tokens.data<int64_t>();
  int64_t* drafts = draft_tokens.data<int64_t>();
  int64_t* histories = pre_ids.data<int64_t>();
  int32_t* fed = seq_lens_this_time.data<int32_t>();
  int32_t* encoder = seq_lens_encoder.data<int32_t>();
  int32_t* decoder = seq_lens_decoder.data<int32_t>();
  int64_t* steps = step_idx.data<int64_t>();
  const int32_t* offsets = positions.data<int32_t>();
  bool* stopped = stop_flags.data<bool>();
  bool* go_on = not_need_stop.data<bool>();
  const int64_t* limits = max_dec_len.data<int64_t>();
  const int64_t* ends = end_ids.data<int64_t>();
  int64_t* base_drafts = base_model_draft_tokens.data<int64_t>();

  conformance::Launch(draft_tokens, [=] {
    bool any_running = false;
    for (int64_t slot = 0; slot < in_use; ++slot) {
      int64_t* draft = drafts + slot * draft_width;
      int64_t& handed_over = base_drafts[slot * base_width + substep + 1];
      if (stopped[slot]) {
        draft[0] = handed_over = -1;
      } else {
        const int64_t* fresh = sampled + (kHoldsStarts ? offsets[slot] : slot * max_seq_len - offsets[slot]);
        int64_t* history = histories + slot * history_width;
        if (encoder[slot] != 0 || decoder[slot] == 0) {
          handed_over = history[1] = fresh[0];
          steps[slot] += 1;
          decoder[slot] += encoder[slot];
        } else {
          std::copy_n(fresh, fed[slot], history + steps[slot] + 1);
          handed_over = fresh[fed[slot] - 1];
          steps[slot] += fed[slot];
          decoder[slot] += fed[slot];
        }
        draft[0] = handed_over;
        const bool ended = one_step || Contains(ends, end_count, handed_over);
        const bool exhausted = !ended && steps[slot] >= limits[slot];
        if (exhausted) draft[fed[slot] - 1] = handed_over = ends[0];
        stopped[slot] = ended || exhausted;
      }
      encoder[slot] = 0;
      fed[slot] = stopped[slot] ? 0 : 1;
      any_running |= !stopped[slot];
    }
    *go_on = any_running;
  });
}

PD_BUILD_OP(draft_model_update)
    .Inputs({"inter_next_tokens", "draft_tokens", "pre_ids", "seq_lens_this_time", "seq_lens_encoder",
             "seq_lens_decoder", "step_idx", "output_cum_offsets", "stop_flags", "not_need_stop", "max_dec_len",
             "end_ids", "base_model_draft_tokens"})
    .Attrs({"max_seq_len: int", "substep: int"})
    .Outputs({"draft_tokens_out", "pre_ids_out", "seq_lens_this_time_out", "seq_lens_encoder_out",
              "seq_lens_decoder_out", "step_idx_out", "stop_flags_out", "not_need_stop_out",
              "base_model_draft_tokens_out"})
    .SetInplaceMap({{"draft_tokens", "draft_tokens_out"},
                    {"pre_ids", "pre_ids_out"},
                    {"seq_lens_this_time", "seq_lens_this_time_out"},
                    {"seq_lens_encoder", "seq_lens_encoder_out"},
                    {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"step_idx", "step_idx_out"},
                    {"stop_flags", "stop_flags_out"},
                    {"not_need_stop", "not_need_stop_out"},
                    {"base_model_draft_tokens", "base_model_draft_tokens_out"}})
    .SetKernelFn(PD_KERNEL(AdvanceDraftModel<false>));

PD_BUILD_OP(draft_model_update_cu_seqlens)
    .Inputs({"inter_next_tokens", "draft_tokens", "pre_ids", "seq_lens_this_time", "seq_lens_encoder",
             "seq_lens_decoder", "step_idx", "cu_seqlens_q_output", "stop_flags", "not_need_stop", "max_dec_len",
             "end_ids", "base_model_draft_tokens"})
    .Attrs({"max_seq_len: int", "substep: int"})
    .Outputs({"draft_tokens_out", "pre_ids_out", "seq_lens_this_time_out", "seq_lens_encoder_out",
              "seq_lens_decoder_out", "step_idx_out", "stop_flags_out", "not_need_stop_out",
              "base_model_draft_tokens_out"})
    .SetInplaceMap({{"draft_tokens", "draft_tokens_out"},
                    {"pre_ids", "pre_ids_out"},
                    {"seq_lens_this_time", "seq_lens_this_time_out"},
                    {"seq_lens_encoder", "seq_lens_encoder_out"},
                    {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"step_idx", "step_idx_out"},
                    {"stop_flags", "stop_flags_out"},
                    {"not_need_stop", "not_need_stop_out"},
                    {"base_model_draft_tokens", "base_model_draft_tokens_out"}})
    .SetKernelFn(PD_KERNEL(AdvanceDraftModel<true>));
