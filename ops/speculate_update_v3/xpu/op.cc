#include "../../_xpu_op.h"

using paddle::Tensor;

__attribute__((global)) void update_slots(int* encoder, int* decoder, bool* go_on, int64_t* drafts, int* draft_lengths,
                                          const int64_t* accepted_tokens, const int* accepted, const bool* stopped,
                                          const int* fed, const bool* blocked, const int64_t* stop_at, int capacity,
                                          int in_use, int64_t width);

void SpeculateUpdate(Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& not_need_stop, Tensor& draft_tokens,
                     Tensor& actual_draft_token_nums, const Tensor& accept_tokens, const Tensor& accept_num,
                     const Tensor& stop_flags, const Tensor& seq_lens_this_time, const Tensor& is_block_step,
                     const Tensor& stop_nums) {
  Tensor go_on = paddle::empty({1}, paddle::DataType::BOOL, stop_flags.place());
  update_slots<<<1, 64, XpuContext()->xpu_stream>>>(
      seq_lens_encoder.data<int>(), seq_lens_decoder.data<int>(), go_on.data<bool>(), draft_tokens.data<int64_t>(),
      actual_draft_token_nums.data<int>(), accept_tokens.data<int64_t>(), accept_num.data<int>(),
      stop_flags.data<bool>(), seq_lens_this_time.data<int>(), is_block_step.data<bool>(), stop_nums.data<int64_t>(),
      stop_flags.numel(), seq_lens_this_time.numel(), draft_tokens.shape()[1]);
  *not_need_stop.data<bool>() = *go_on.copy_to(paddle::CPUPlace(), true).data<bool>();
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
