#include "../_decode_loop.h"
#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void FlagEndTokens(Tensor& topk_ids, Tensor& stop_flags, const Tensor& seq_lens, const Tensor& end_ids,
                   Tensor& next_tokens, bool beam_search) {
  const int64_t in_use = topk_ids.numel(), end_count = end_ids.numel();
  const bool one_step = InOneStepMode();
  int64_t* sampled = topk_ids.data<int64_t>();
  bool* stopped = stop_flags.data<bool>();
  const int32_t* lengths = seq_lens.data<int32_t>();
  const int64_t* ends = end_ids.data<int64_t>();
  int64_t* next = next_tokens.data<int64_t>();

  conformance::Launch(topk_ids, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (one_step) {
        if (lengths[slot] == 0) sampled[slot] = -1;
        next[slot] = sampled[slot];
        stopped[slot] = true;
      } else if (!stopped[slot]) {
        next[slot] = sampled[slot];
        stopped[slot] = !beam_search && Contains(ends, end_count, sampled[slot]);
      } else if (lengths[slot] == 0) {
        sampled[slot] = -1;
      } else {
        next[slot] = sampled[slot] = ends[0];
      }
    }
  });
}

PD_BUILD_OP(set_stop_value_multi_ends)
    .Inputs({"topk_ids", "stop_flags", "seq_lens", "end_ids", "next_tokens"})
    .Attrs({"beam_search: bool"})
    .Outputs({"topk_ids_out", "stop_flags_out", "next_tokens_out"})
    .SetInplaceMap({{"topk_ids", "topk_ids_out"}, {"stop_flags", "stop_flags_out"}, {"next_tokens", "next_tokens_out"}})
    .SetKernelFn(PD_KERNEL(FlagEndTokens));
