#include <paddle/phi/backends/xpu/xpu_context.h>

#include "paddle/extension.h"
#include "plugin/row_sums.h"

#define PD_BUILD_STATIC_OP(name) PD_BUILD_OP(static_op_##name)

void RowSums(const paddle::Tensor& x, const paddle::Tensor& out, const std::string& way) {
  phi::XPUPlace place(phi::backends::xpu::GetXPUCurrentDeviceId());
  auto* device = static_cast<const phi::XPUContext*>(paddle::experimental::DeviceContextPool::Instance().Get(place));
  float* sums = const_cast<float*>(out.data<float>());
  const int status = row_sums(device->x_context(), x.data<float>(), sums, x.shape()[0], x.shape()[1], way);
  PADDLE_ENFORCE_XDNN_SUCCESS(status, "row_sums");
}

PD_BUILD_STATIC_OP(row_sums)
    .Inputs({"x", "out"})
    .Attrs({"way: std::string"})
    .Outputs({"sums"})
    .SetInplaceMap({{"out", "sums"}})
    .SetKernelFn(PD_KERNEL(RowSums));
