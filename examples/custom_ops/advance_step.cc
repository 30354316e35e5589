// An op in FastDeploy's style: one registration, with a branch for the CPU and a launch for the XPU.
#include <paddle/phi/backends/xpu/xpu_context.h>

#include "paddle/extension.h"

__attribute__((global)) void advance_slots(int* step_idx, bool* stop_flags, const int* max_dec_len, int slots);

void AdvanceStep(paddle::Tensor& step_idx, paddle::Tensor& stop_flags, const paddle::Tensor& max_dec_len) {
  const int slots = step_idx.shape()[0];
  int* steps = step_idx.data<int>();
  bool* stopped = stop_flags.data<bool>();
  const int* limits = max_dec_len.data<int>();
  if (step_idx.is_cpu()) {
    for (int slot = 0; slot < slots; ++slot) {
      if (!stopped[slot]) stopped[slot] = ++steps[slot] >= limits[slot];
    }
    return;
  }
  const phi::XPUPlace place(phi::backends::xpu::GetXPUCurrentDeviceId());
  const auto* device = static_cast<const phi::XPUContext*>(paddle::experimental::DeviceContextPool::Instance().Get(place));
  advance_slots<<<1, 64, device->x_context()->xpu_stream>>>(steps, stopped, limits, slots);
}

PD_BUILD_OP(advance_step)
    .Inputs({"step_idx", "stop_flags", "max_dec_len"})
    .Outputs({"step_idx_out", "stop_flags_out"})
    .SetInplaceMap({{"step_idx", "step_idx_out"}, {"stop_flags", "stop_flags_out"}})
    .SetKernelFn(PD_KERNEL(AdvanceStep));
