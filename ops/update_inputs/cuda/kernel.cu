#include "paddle/extension.h"

using paddle::Tensor;

// One block, whose threads take the slots in turn.
__global__ void advance_slots(const bool* stopped, bool* go_on, int* fed, int* encoder, int* decoder,
                              int64_t* inputs, const int64_t* stop_at, const int64_t* next,
                              const bool* blocked, int capacity, int in_use, int64_t width) {
  __shared__ int finished;
  if (threadIdx.x == 0) finished = capacity - in_use;
  __syncthreads();
  for (int slot = threadIdx.x; slot < in_use; slot += blockDim.x) {
    const bool is_stopped = stopped[slot];
    if (is_stopped && !blocked[slot]) atomicAdd(&finished, 1);
    fed[slot] = !is_stopped;
    decoder[slot] = is_stopped ? 0 : decoder[slot] ? decoder[slot] + 1 : encoder[slot];
    encoder[slot] = 0;
    inputs[slot * width] = next[slot];
  }
  __syncthreads();
  if (threadIdx.x == 0) *go_on = finished < *stop_at;
}

void UpdateInputs(const Tensor& stop_flags, Tensor& not_need_stop, Tensor& seq_lens_this_time, Tensor& seq_lens_encoder,
                  Tensor& seq_lens_decoder, Tensor& input_ids, const Tensor& stop_nums, const Tensor& next_tokens,
                  const Tensor& is_block_step) {
  Tensor go_on = paddle::empty({1}, paddle::DataType::BOOL, stop_flags.place());
  advance_slots<<<1, 256, 0, stop_flags.stream()>>>(
      stop_flags.data<bool>(), go_on.data<bool>(), seq_lens_this_time.data<int>(), seq_lens_encoder.data<int>(),
      seq_lens_decoder.data<int>(), input_ids.data<int64_t>(), stop_nums.data<int64_t>(), next_tokens.data<int64_t>(),
      is_block_step.data<bool>(), stop_flags.numel(), seq_lens_this_time.numel(), input_ids.shape()[1]);
  *not_need_stop.data<bool>() = *go_on.copy_to(paddle::CPUPlace(), true).data<bool>();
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
