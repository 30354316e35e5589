#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void RecordAcceptedTokens(Tensor& pre_ids_all, const Tensor& accept_tokens, const Tensor& accept_num,
                          const Tensor& stop_flags, const Tensor& seq_lens_this_time, const Tensor& seq_lens_encoder,
                          const Tensor& seq_lens_decoder, const Tensor& step_idx) {
  const int64_t in_use = seq_lens_this_time.numel();
  const int64_t history_width = pre_ids_all.shape()[1], token_width = accept_tokens.shape()[1];
  int64_t* history = pre_ids_all.data<int64_t>();
  const int64_t* tokens = accept_tokens.data<int64_t>();
  const int32_t* accepted = accept_num.data<int32_t>();
  const bool* stopped = stop_flags.data<bool>();
  const int32_t* encoder = seq_lens_encoder.data<int32_t>();
  const int32_t* decoder = seq_lens_decoder.data<int32_t>();
  const int64_t* steps = step_idx.data<int64_t>();

  conformance::Launch(pre_ids_all, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (stopped[slot] || steps[slot] < 0 || (encoder[slot] == 0 && decoder[slot] == 0)) continue;
      for (int64_t back = 0; back < accepted[slot]; ++back) {
        history[slot * history_width + steps[slot] - back] = tokens[slot * token_width + accepted[slot] - 1 - back];
      }
    }
  });
}

PD_BUILD_OP(speculate_set_value_by_flags_and_idx)
    .Inputs({"pre_ids_all", "accept_tokens", "accept_num", "stop_flags", "seq_lens_this_time", "seq_lens_encoder",
             "seq_lens_decoder", "step_idx"})
    .Outputs({"pre_ids_all_out"})
    .SetInplaceMap({{"pre_ids_all", "pre_ids_all_out"}})
    .SetKernelFn(PD_KERNEL(RecordAcceptedTokens));

void RecordAndClearStopped(Tensor& pre_ids_all, const Tensor& accept_tokens, Tensor& accept_num,
                           const Tensor& stop_flags, const Tensor& seq_lens_this_time, const Tensor& seq_lens_encoder,
                           Tensor& seq_lens_decoder, const Tensor& step_idx) {
  RecordAcceptedTokens(pre_ids_all, accept_tokens, accept_num, stop_flags, seq_lens_this_time, seq_lens_encoder,
                       seq_lens_decoder, step_idx);
  const int64_t in_use = seq_lens_this_time.numel();
  int32_t* accepted = accept_num.data<int32_t>();
  const bool* stopped = stop_flags.data<bool>();
  int32_t* decoder = seq_lens_decoder.data<int32_t>();

  conformance::Launch(pre_ids_all, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (stopped[slot]) accepted[slot] = decoder[slot] = 0;
    }
  });
}

PD_BUILD_OP(speculate_set_value_by_flags_and_idx_clears_stopped)
    .Inputs({"pre_ids_all", "accept_tokens", "accept_num", "stop_flags", "seq_lens_this_time", "seq_lens_encoder",
             "seq_lens_decoder", "step_idx"})
    .Outputs({"pre_ids_all_out", "accept_num_out", "seq_lens_decoder_out"})
    .SetInplaceMap({{"pre_ids_all", "pre_ids_all_out"},
                    {"accept_num", "accept_num_out"},
                    {"seq_lens_decoder", "seq_lens_decoder_out"}})
    .SetKernelFn(PD_KERNEL(RecordAndClearStopped));
