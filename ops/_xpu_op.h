// What the catalogue's XPU ops share.
#pragma once

#include <paddle/phi/backends/xpu/xpu_context.h>

#include "paddle/extension.h"

inline baidu::xpu::api::Context* XpuContext() {
  const phi::XPUPlace place(phi::backends::xpu::GetXPUCurrentDeviceId());
  return static_cast<const phi::XPUContext*>(paddle::experimental::DeviceContextPool::Instance().Get(place))
      ->x_context();
}
