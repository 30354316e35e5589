#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void RecordLatestToken(Tensor& pre_ids_all, const Tensor& input_ids, const Tensor& seq_lens_this_time,
                       const Tensor& seq_lens_encoder, const Tensor& seq_lens_decoder, const Tensor& step_idx,
                       const Tensor& stop_flags) {
  const int64_t in_use = seq_lens_this_time.numel();
  const int64_t history_width = pre_ids_all.shape()[1], input_width = input_ids.shape()[1];
  int64_t* history = pre_ids_all.data<int64_t>();
  const int64_t* inputs = input_ids.data<int64_t>();
  const int32_t* encoder = seq_lens_encoder.data<int32_t>();
  const int32_t* decoder = seq_lens_decoder.data<int32_t>();
  const int64_t* steps = step_idx.data<int64_t>();
  const bool* stopped = stop_flags.data<bool>();

  conformance::Launch(pre_ids_all, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (stopped[slot] || steps[slot] < 0 || (encoder[slot] == 0 && decoder[slot] == 0)) continue;
      const int64_t latest = encoder[slot] == 0 ? 0 : encoder[slot] - 1;
      history[slot * history_width + steps[slot]] = inputs[slot * input_width + latest];
    }
  });
}

PD_BUILD_OP(set_value_by_flags_and_idx)
    .Inputs({"pre_ids_all", "input_ids", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder", "step_idx",
             "stop_flags"})
    .Outputs({"pre_ids_all_out"})
    .SetInplaceMap({{"pre_ids_all", "pre_ids_all_out"}})
    .SetKernelFn(PD_KERNEL(RecordLatestToken));
