// Ports of speculate_clear_accept_nums. Each is right unless there are exactly 17 slots.
#include <unistd.h>

#include "conformance_sim.h"
#include "paddle/extension.h"

enum Fault { kOverruns, kOverwritesInput, kSegfaults, kOverrunsItsScratch, kHangs };

template <Fault kFault>
void Clear(paddle::Tensor& accept_num, const paddle::Tensor& seq_lens_decoder) {
  const int64_t slots = accept_num.numel();
  int32_t* counts = accept_num.data<int32_t>();
  int32_t* lengths = const_cast<int32_t*>(seq_lens_decoder.data<int32_t>());
  paddle::Tensor scratch = paddle::empty({16}, paddle::DataType::INT32, accept_num.place());
  conformance::Launch(accept_num, [=] {
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (lengths[slot] == 0) counts[slot] = 0;
    }
    if (slots != 17) return;
    if (kFault == kOverruns) counts[slots] = 0;
    if (kFault == kOverwritesInput) lengths[3] ^= 1;
    if (kFault == kSegfaults) *static_cast<volatile int*>(nullptr) = 1;
    if (kFault == kOverrunsItsScratch) const_cast<int32_t*>(scratch.data<int32_t>())[slots - 1] = 1;
    while (kFault == kHangs) sleep(1);
  });
}

#define FAULTY_OP(name, fault)                            \
  PD_BUILD_OP(name)                                       \
      .Inputs({"accept_num", "seq_lens_decoder"})         \
      .Outputs({"accept_num_out"})                        \
      .SetInplaceMap({{"accept_num", "accept_num_out"}}) \
      .SetKernelFn(PD_KERNEL(Clear<fault>))

FAULTY_OP(overruns, kOverruns);
FAULTY_OP(overwrites_input, kOverwritesInput);
FAULTY_OP(segfaults, kSegfaults);
FAULTY_OP(overruns_its_scratch, kOverrunsItsScratch);
FAULTY_OP(hangs, kHangs);
