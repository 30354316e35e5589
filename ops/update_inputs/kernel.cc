#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

// With no `stop_at`, generation stops when every slot has finished.
static void Update(const Tensor& stop_flags, Tensor& not_need_stop, Tensor& seq_lens_this_time,
                   Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& input_ids, const int64_t* stop_at,
                   const Tensor& next_tokens, const Tensor& is_block_step) {
  PD_CHECK(not_need_stop.is_cpu(), "not_need_stop must be on the host");
  const int64_t capacity = stop_flags.numel(), in_use = seq_lens_this_time.numel(), width = input_ids.shape()[1];
  const bool* stopped = stop_flags.data<bool>();
  bool* go_on = not_need_stop.data<bool>();
  int32_t* fed = seq_lens_this_time.data<int32_t>();
  int32_t* encoder = seq_lens_encoder.data<int32_t>();
  int32_t* decoder = seq_lens_decoder.data<int32_t>();
  int64_t* inputs = input_ids.data<int64_t>();
  const int64_t* next = next_tokens.data<int64_t>();
  const bool* blocked = is_block_step.data<bool>();

  conformance::Launch(input_ids, [=] {
    int64_t finished = capacity - in_use;
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (stopped[slot]) {
        fed[slot] = decoder[slot] = 0;
        if (!blocked[slot]) ++finished;
      } else {
        fed[slot] = 1;
        decoder[slot] += decoder[slot] == 0 ? encoder[slot] : 1;
      }
      encoder[slot] = 0;
      inputs[slot * width] = next[slot];
    }
    *go_on = finished < (stop_at ? *stop_at : capacity);
  });
}

void UpdateInputs(const Tensor& stop_flags, Tensor& not_need_stop, Tensor& seq_lens_this_time, Tensor& seq_lens_encoder,
                  Tensor& seq_lens_decoder, Tensor& input_ids, const Tensor& stop_nums, const Tensor& next_tokens,
                  const Tensor& is_block_step) {
  Update(stop_flags, not_need_stop, seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, input_ids,
         stop_nums.data<int64_t>(), next_tokens, is_block_step);
}

void UpdateInputsWithoutStopNums(const Tensor& stop_flags, Tensor& not_need_stop, Tensor& seq_lens_this_time,
                                 Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& input_ids,
                                 const Tensor& next_tokens, const Tensor& is_block_step) {
  Update(stop_flags, not_need_stop, seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, input_ids, nullptr,
         next_tokens, is_block_step);
}

PD_BUILD_OP(update_inputs)
    .Inputs({"stop_flags", "not_need_stop", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder", "input_ids",
             "stop_nums", "next_tokens", "is_block_step"})
    .Outputs({"not_need_stop_out", "seq_lens_this_time_out", "seq_lens_encoder_out", "seq_lens_decoder_out",
              "input_ids_out"})
    .SetInplaceMap({{"not_need_stop", "not_need_stop_out"},
                    {"seq_lens_this_time", "seq_lens_this_time_out"},
                    {"seq_lens_encoder", "seq_lens_encoder_out"},
                    {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"input_ids", "input_ids_out"}})
    .SetKernelFn(PD_KERNEL(UpdateInputs));

PD_BUILD_OP(update_inputs_no_stop_nums)
    .Inputs({"stop_flags", "not_need_stop", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder", "input_ids",
             "next_tokens", "is_block_step"})
    .Outputs({"not_need_stop_out", "seq_lens_this_time_out", "seq_lens_encoder_out", "seq_lens_decoder_out",
              "input_ids_out"})
    .SetInplaceMap({{"not_need_stop", "not_need_stop_out"},
                    {"seq_lens_this_time", "seq_lens_this_time_out"},
                    {"seq_lens_encoder", "seq_lens_encoder_out"},
                    {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"input_ids", "input_ids_out"}})
    .SetKernelFn(PD_KERNEL(UpdateInputsWithoutStopNums));
