// What Paddle's headers for the XPU declare.
#pragma once

// Ops rely on the real headers to bring these in.
#include <numeric>
#include <random>

#include "emulator/xpu_host.h"
#include "paddle/extension.h"

namespace xpu = baidu::xpu::api;

namespace phi {

struct XpuTypes {
  static ::xpu::Context* context() {
    static ::xpu::Context context(::xpu::kXPU3);
    return &context;
  }
};

namespace backends::xpu {
inline int GetXPUCurrentDeviceId() { return emu::DeviceNumber(); }
}  // namespace backends::xpu

}  // namespace phi

template <typename T>
struct XPUTypeTrait {
  using Type = T;
};
template <>
struct XPUTypeTrait<phi::dtype::float16> {
  using Type = float16;
};
template <>
struct XPUTypeTrait<phi::dtype::bfloat16> {
  using Type = bfloat16;
};
using XPUTypeFP16 = float16;
using XPUTypeBF16 = bfloat16;

#define PADDLE_ENFORCE_XDNN_SUCCESS(status, name) PD_CHECK((status) == 0, name, " failed")
#define PADDLE_ENFORCE_XPU_SUCCESS(status) PD_CHECK((status) == 0, #status " failed")
