#include <algorithm>

#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void CountDraftTokens(const Tensor& base_model_draft_tokens, Tensor& base_model_seq_lens_this_time,
                      const Tensor& base_model_seq_lens_encoder, const Tensor& base_model_stop_flags) {
  const int64_t slots = base_model_draft_tokens.shape()[0], width = base_model_draft_tokens.shape()[1];
  const int64_t* drafts = base_model_draft_tokens.data<int64_t>();
  int32_t* fed = base_model_seq_lens_this_time.data<int32_t>();
  const int32_t* encoder = base_model_seq_lens_encoder.data<int32_t>();
  const bool* stopped = base_model_stop_flags.data<bool>();

  conformance::Launch(base_model_draft_tokens, [=] {
    for (int64_t slot = 0; slot < slots; ++slot) {
      const int64_t* row = drafts + slot * width;
      if (stopped[slot]) {
        fed[slot] = 0;
      } else if (encoder[slot] == 0) {
        fed[slot] = width - std::count(row, row + width, int64_t{-1});
      }
    }
  });
}

PD_BUILD_OP(draft_model_postprocess)
    .Inputs({"base_model_draft_tokens", "base_model_seq_lens_this_time", "base_model_seq_lens_encoder",
             "base_model_stop_flags"})
    .Outputs({"base_model_seq_lens_this_time_out"})
    .SetInplaceMap({{"base_model_seq_lens_this_time", "base_model_seq_lens_this_time_out"}})
    .SetKernelFn(PD_KERNEL(CountDraftTokens));
