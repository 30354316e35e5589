#include <vector>

#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

std::vector<Tensor> CountOutputPositions(const Tensor& seq_lens_this_time, const Tensor& seq_lens_encoder,
                                         const Tensor& /*seq_lens_decoder*/) {
  const int64_t in_use = seq_lens_this_time.numel();
  Tensor seq_lens_output = paddle::empty({in_use}, paddle::DataType::INT32, seq_lens_this_time.place());
  const int32_t* fed = seq_lens_this_time.data<int32_t>();
  const int32_t* encoder = seq_lens_encoder.data<int32_t>();
  int32_t* positions = seq_lens_output.data<int32_t>();

  conformance::Launch(seq_lens_this_time, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) {
      positions[slot] = encoder[slot] != 0 && fed[slot] != 0 ? 1 : fed[slot];
    }
  });
  return {seq_lens_output};
}

PD_BUILD_OP(speculate_get_seq_lens_output)
    .Inputs({"seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder"})
    .Outputs({"seq_lens_output"})
    .SetKernelFn(PD_KERNEL(CountOutputPositions));
