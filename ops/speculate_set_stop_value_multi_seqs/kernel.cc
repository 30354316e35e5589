#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

// The text is the first `earlier` of `history`, and then the first `cut` of `tokens`.
static bool TextEndsWith(const int64_t* history, int64_t earlier, const int64_t* tokens, int64_t cut,
                         const int64_t* sequence, int64_t length) {
  if (length <= 0 || length > earlier + cut) return false;
  for (int64_t back = 1; back <= length; ++back) {
    const int64_t token = back <= cut ? tokens[cut - back] : history[earlier + cut - back];
    if (token != sequence[length - back]) return false;
  }
  return true;
}

void StopAtSequences(Tensor& accept_tokens, Tensor& accept_num, const Tensor& pre_ids, const Tensor& step_idx,
                     Tensor& stop_flags, const Tensor& /*seq_lens*/, const Tensor& stop_seqs,
                     const Tensor& stop_seqs_len, const Tensor& end_ids) {
  const int64_t slots = accept_tokens.shape()[0], token_width = accept_tokens.shape()[1];
  const int64_t history_width = pre_ids.shape()[1], rows = stop_seqs.shape()[0], table_width = stop_seqs.shape()[1];
  int64_t* all_tokens = accept_tokens.data<int64_t>();
  int32_t* accepted = accept_num.data<int32_t>();
  const int64_t* histories = pre_ids.data<int64_t>();
  const int64_t* steps = step_idx.data<int64_t>();
  bool* stopped = stop_flags.data<bool>();
  const int64_t* table = stop_seqs.data<int64_t>();
  const int32_t* lengths = stop_seqs_len.data<int32_t>();
  const int64_t* ends = end_ids.data<int64_t>();

  conformance::Launch(accept_tokens, [=] {
    for (int64_t slot = 0; slot < slots; ++slot) {
      int64_t* tokens = all_tokens + slot * token_width;
      const int64_t* history = histories + slot * history_width + 1;  // column 0 is no part of the text
      for (int64_t row = 0; row < rows && !stopped[slot]; ++row) {
        const int64_t earlier = steps[slot] - accepted[slot];
        for (int32_t cut = 0; cut < accepted[slot]; ++cut) {
          if (!TextEndsWith(history, earlier, tokens, cut, table + row * table_width, lengths[row])) continue;
          tokens[cut] = ends[0];
          accepted[slot] = cut + 1;
          stopped[slot] = true;
          break;
        }
      }
    }
  });
}

PD_BUILD_OP(speculate_set_stop_value_multi_seqs)
    .Inputs({"accept_tokens", "accept_num", "pre_ids", "step_idx", "stop_flags", "seq_lens", "stop_seqs",
             "stop_seqs_len", "end_ids"})
    .Outputs({"accept_tokens_out", "accept_num_out", "stop_flags_out"})
    .SetInplaceMap(
        {{"accept_tokens", "accept_tokens_out"}, {"accept_num", "accept_num_out"}, {"stop_flags", "stop_flags_out"}})
    .SetKernelFn(PD_KERNEL(StopAtSequences));

void CutAtOwnSequences(Tensor& accept_tokens, Tensor& accept_num, const Tensor& token_ids_all,
                       const Tensor& prompt_lens, const Tensor& step_idx, const Tensor& stop_flags,
                       const Tensor& /*seq_lens*/, const Tensor& stop_seqs, const Tensor& stop_seqs_len,
                       const Tensor& end_ids, const Tensor& min_tokens) {
  const int64_t slots = accept_tokens.shape()[0], token_width = accept_tokens.shape()[1];
  const int64_t history_width = token_ids_all.shape()[1];
  const int64_t rows = stop_seqs.shape()[1], table_width = stop_seqs.shape()[2];
  int64_t* all_tokens = accept_tokens.data<int64_t>();
  int32_t* accepted = accept_num.data<int32_t>();
  const int64_t* histories = token_ids_all.data<int64_t>();
  const int64_t* prompts = prompt_lens.data<int64_t>();
  const int64_t* steps = step_idx.data<int64_t>();
  const bool* stopped = stop_flags.data<bool>();
  const int64_t* tables = stop_seqs.data<int64_t>();
  const int32_t* lengths = stop_seqs_len.data<int32_t>();
  const int64_t* ends = end_ids.data<int64_t>();
  const int64_t* least = min_tokens.data<int64_t>();

  conformance::Launch(accept_tokens, [=] {
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (stopped[slot] || steps[slot] + accepted[slot] < least[slot]) continue;
      int64_t* tokens = all_tokens + slot * token_width;
      const int64_t* history = histories + slot * history_width + prompts[slot];
      const int32_t cuts = accepted[slot] == 0 ? 1 : accepted[slot];
      for (int64_t row = slot * rows; row < (slot + 1) * rows; ++row) {
        for (int32_t cut = 0; cut < cuts; ++cut) {
          if (!TextEndsWith(history, steps[slot], tokens, cut, tables + row * table_width, lengths[row])) continue;
          tokens[cut] = ends[0];
          accepted[slot] = cut + 1;
          break;
        }
      }
    }
  });
}

PD_BUILD_OP(speculate_set_stop_value_multi_seqs_per_slot)
    .Inputs({"accept_tokens", "accept_num", "token_ids_all", "prompt_lens", "step_idx", "stop_flags", "seq_lens",
             "stop_seqs", "stop_seqs_len", "end_ids", "min_tokens"})
    .Outputs({"accept_tokens_out", "accept_num_out"})
    .SetInplaceMap({{"accept_tokens", "accept_tokens_out"}, {"accept_num", "accept_num_out"}})
    .SetKernelFn(PD_KERNEL(CutAtOwnSequences));
