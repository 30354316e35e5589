#include "paddle/extension.h"

using paddle::Tensor;

constexpr int kWarpsInBlock = 4;

// A warp for each slot.
__global__ void count_drafts(const int64_t* drafts, int* fed, const int* encoder, const bool* stopped,
                             int64_t slots, int64_t width) {
  const int64_t slot = int64_t{blockIdx.x} * kWarpsInBlock + threadIdx.y;
  if (slot >= slots) return;
  int count = 0;
  for (int64_t at = threadIdx.x; at < width; at += warpSize) count += drafts[slot * width + at] != -1;
  for (int step = warpSize / 2; step; step /= 2) count += __shfl_down_sync(0xFFFFFFFF, count, step);
  if (threadIdx.x == 0 && (stopped[slot] || encoder[slot] == 0)) fed[slot] = stopped[slot] ? 0 : count;
}

void CountDraftTokens(const Tensor& base_model_draft_tokens, Tensor& base_model_seq_lens_this_time,
                      const Tensor& base_model_seq_lens_encoder, const Tensor& base_model_stop_flags) {
  const int64_t slots = base_model_draft_tokens.shape()[0], width = base_model_draft_tokens.shape()[1];
  const int blocks = (slots + kWarpsInBlock - 1) / kWarpsInBlock;
  count_drafts<<<blocks, dim3(32, kWarpsInBlock), 0, base_model_draft_tokens.stream()>>>(
      base_model_draft_tokens.data<int64_t>(), base_model_seq_lens_this_time.data<int>(),
      base_model_seq_lens_encoder.data<int>(), base_model_stop_flags.data<bool>(), slots, width);
}

PD_BUILD_OP(draft_model_postprocess)
    .Inputs({"base_model_draft_tokens", "base_model_seq_lens_this_time", "base_model_seq_lens_encoder",
             "base_model_stop_flags"})
    .Outputs({"base_model_seq_lens_this_time_out"})
    .SetInplaceMap({{"base_model_seq_lens_this_time", "base_model_seq_lens_this_time_out"}})
    .SetKernelFn(PD_KERNEL(CountDraftTokens));
