// Ports of speculate_clear_accept_nums that give the right values. Only a sanitizer can fault them.
#include "paddle/extension.h"

enum Fault { kNone, kReadsPast, kOverflows };

template <Fault kFault>
void Clear(paddle::Tensor& accept_num, const paddle::Tensor& seq_lens_decoder) {
  const int64_t slots = accept_num.numel();
  const int32_t* lengths = seq_lens_decoder.data<int32_t>();
  for (int64_t slot = 0; slot < slots; ++slot) {
    int32_t next = kFault == kReadsPast ? lengths[slot + 1] : 0;
    if (kFault == kOverflows) next = INT32_MAX - 1 + static_cast<int32_t>(slots);
    if (lengths[slot] == 0) accept_num.data<int32_t>()[slot] = 0;
  }
}

#define PORT(name, fault)                                 \
  PD_BUILD_OP(name)                                       \
      .Inputs({"accept_num", "seq_lens_decoder"})         \
      .Outputs({"accept_num_out"})                        \
      .SetInplaceMap({{"accept_num", "accept_num_out"}}) \
      .SetKernelFn(PD_KERNEL(Clear<fault>))

PORT(correct, kNone);
PORT(reads_past, kReadsPast);
PORT(overflows, kOverflows);
