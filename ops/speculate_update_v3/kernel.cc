#include <algorithm>

#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void SpeculateUpdate(Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& not_need_stop, Tensor& draft_tokens,
                     Tensor& actual_draft_token_nums, const Tensor& accept_tokens, const Tensor& accept_num,
                     const Tensor& stop_flags, const Tensor& seq_lens_this_time, const Tensor& is_block_step,
                     const Tensor& stop_nums) {
  PD_CHECK(not_need_stop.is_cpu(), "not_need_stop must be on the host");
  const int64_t capacity = stop_flags.numel(), in_use = seq_lens_this_time.numel(), width = draft_tokens.shape()[1];
  int32_t* encoder = seq_lens_encoder.data<int32_t>();
  int32_t* decoder = seq_lens_decoder.data<int32_t>();
  bool* go_on = not_need_stop.data<bool>();
  int64_t* drafts = draft_tokens.data<int64_t>();
  int32_t* draft_lengths = actual_draft_token_nums.data<int32_t>();
  const int64_t* accepted_tokens = accept_tokens.data<int64_t>();
  const int32_t* accepted = accept_num.data<int32_t>();
  const bool* stopped = stop_flags.data<bool>();
  const int32_t* fed = seq_lens_this_time.data<int32_t>();
  const bool* blocked = is_block_step.data<bool>();
  const int64_t* stop_at = stop_nums.data<int64_t>();

  conformance::Launch(draft_tokens, [=] {
    int64_t finished = capacity - in_use;
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (blocked[slot]) continue;
      const bool decoding = encoder[slot] == 0;
      if (decoding && fed[slot] > 1) {
        const int64_t length = draft_lengths[slot];
        const bool all_accepted = accepted[slot] == length + 1;
        draft_lengths[slot] = all_accepted ? std::min(length + 2, width - 1) : std::max<int64_t>(length - 1, 1);
      }
      if (stopped[slot]) {
        decoder[slot] = 0;
        ++finished;
      } else {
        decoder[slot] += decoding ? accepted[slot] : encoder[slot];
        drafts[slot * width] = accepted_tokens[slot * width + accepted[slot] - 1];
      }
      encoder[slot] = 0;
    }
    *go_on = finished < *stop_at;
  });
}

PD_BUILD_OP(speculate_update_v3)
    .Inputs({"seq_lens_encoder", "seq_lens_decoder", "not_need_stop", "draft_tokens", "actual_draft_token_nums",
             "accept_tokens", "accept_num", "stop_flags", "seq_lens_this_time", "is_block_step", "stop_nums"})
    .Outputs({"seq_lens_encoder_out", "seq_lens_decoder_out", "not_need_stop_out", "draft_tokens_out",
              "actual_draft_token_nums_out"})
    .SetInplaceMap({{"seq_lens_encoder", "seq_lens_encoder_out"},
                    {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"not_need_stop", "not_need_stop_out"},
                    {"draft_tokens", "draft_tokens_out"},
                    {"actual_draft_token_nums", "actual_draft_token_nums_out"}})
    .SetKernelFn(PD_KERNEL(SpeculateUpdate));
