// Ops for `paddle:sim` that add 1 to each element, with and without a fault in their use of the device.
#include "conformance_sim.h"
#include "paddle/extension.h"

enum Fault { kNone, kKeepsItsFirstStream, kWritesPast, kWritesBefore, kOverrunsAWorkspace };

template <Fault kFault>
std::vector<paddle::Tensor> PlusOne(const paddle::Tensor& x) {
  paddle::Tensor out = paddle::empty_like(x), workspace = paddle::empty({3}, x.dtype(), x.place());
  static void* first_stream = x.stream();
  const int32_t* from = x.data<int32_t>();
  int32_t *to = out.data<int32_t>(), *spare = workspace.data<int32_t>();
  const int64_t count = x.numel();
  auto* stream = static_cast<conformance::SimStream*>(kFault == kKeepsItsFirstStream ? first_stream : x.stream());
  stream->Enqueue([=] {
    for (int64_t at = 0; at < count; ++at) to[at] = from[at] + 1;
    if (kFault == kWritesPast) to[count] = 0;
    if (kFault == kWritesBefore) to[-1] = 0;
    if (kFault == kOverrunsAWorkspace) spare[3] = 0;
  });
  return {out};
}

#define PORT(name, fault) PD_BUILD_OP(name).Inputs({"x"}).Outputs({"out"}).SetKernelFn(PD_KERNEL(PlusOne<fault>))

PORT(correct, kNone);
PORT(keeps_its_first_stream, kKeepsItsFirstStream);
PORT(writes_past, kWritesPast);
PORT(writes_before, kWritesBefore);
PORT(overruns_a_workspace, kOverrunsAWorkspace);
