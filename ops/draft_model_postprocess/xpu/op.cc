#include "../../_xpu_op.h"

using paddle::Tensor;

__attribute__((global)) void count_drafts(const int64_t* drafts, int* fed, const int* encoder, const bool* stopped,
                                          int64_t slots, int64_t width);

void CountDraftTokens(const Tensor& base_model_draft_tokens, Tensor& base_model_seq_lens_this_time,
                      const Tensor& base_model_seq_lens_encoder, const Tensor& base_model_stop_flags) {
  const int64_t slots = base_model_draft_tokens.shape()[0], width = base_model_draft_tokens.shape()[1];
  count_drafts<<<XpuContext()->ncluster(), 64, XpuContext()->xpu_stream>>>(
      base_model_draft_tokens.data<int64_t>(), base_model_seq_lens_this_time.data<int>(),
      base_model_seq_lens_encoder.data<int>(), base_model_stop_flags.data<bool>(), slots, width);
}

PD_BUILD_OP(draft_model_postprocess)
    .Inputs({"base_model_draft_tokens", "base_model_seq_lens_this_time", "base_model_seq_lens_encoder",
             "base_model_stop_flags"})
    .Outputs({"base_model_seq_lens_this_time_out"})
    .SetInplaceMap({{"base_model_seq_lens_this_time", "base_model_seq_lens_this_time_out"}})
    .SetKernelFn(PD_KERNEL(CountDraftTokens));
