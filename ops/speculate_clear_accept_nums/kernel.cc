#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void ClearAcceptNums(Tensor& accept_num, const Tensor& seq_lens_decoder) {
  const int64_t slots = seq_lens_decoder.numel();
  int32_t* accepted = accept_num.data<int32_t>();
  const int32_t* decoder = seq_lens_decoder.data<int32_t>();

  conformance::Launch(accept_num, [=] {
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (decoder[slot] == 0) accepted[slot] = 0;
    }
  });
}

PD_BUILD_OP(speculate_clear_accept_nums)
    .Inputs({"accept_num", "seq_lens_decoder"})
    .Outputs({"accept_num_out"})
    .SetInplaceMap({{"accept_num", "accept_num_out"}})
    .SetKernelFn(PD_KERNEL(ClearAcceptNums));
